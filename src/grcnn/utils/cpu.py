"""The number of CPUs that this process may use."""

import os


def get_cpu_count() -> int:
    return os.process_cpu_count() or 1
