"""The peak memory of this process."""

import re
from pathlib import Path


def read_peak_megabytes() -> float | None:
    """Linux only. `getrusage` would include the parent's peak."""
    status = Path("/proc/self/status")
    match = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(match[1]) * 1024 / 1e6 if match else None
