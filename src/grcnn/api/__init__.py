"""The public functions. Each imports its dependencies when called, so that `import grcnn` is instant."""

import os

type PathLike = str | os.PathLike[str]
type DeviceLike = str | int | None


def normalize_device(device: DeviceLike) -> str | None:
    """Return a torch device string. A bare index, such as 0 or "0", is that CUDA device."""
    if device is None:
        return None
    return f"cuda:{device}" if str(device).isdecimal() else str(device)
