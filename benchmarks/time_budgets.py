"""Measures on the real clock how closely `grcnn train` keeps `--minutes`, and how soon it exits after SIGTERM.

    python benchmarks/time_budgets.py --minutes 1 --signal-after 5 20 -- --model retinanet --data bccd/

It runs the command once to its end, and once for each delay, after which SIGTERM goes to the process group.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure_run(train_arguments: list[str], signal_delay: float | None) -> str:
    with tempfile.TemporaryDirectory() as directory:
        run, start_time = Path(directory, "run"), time.monotonic()
        command = [sys.executable, "-m", "grcnn", "train", *train_arguments, "--out", str(run)]
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0)
        try:
            log, event = process.communicate(timeout=signal_delay)[1], "the start"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGTERM)
            start_time = time.monotonic()
            log, event = process.communicate()[1], f"SIGTERM at {signal_delay:g} s"
        seconds, files = time.monotonic() - start_time, sorted(path.name for path in run.glob("*"))
    return f"{log}Exit status {process.returncode}, {seconds:.1f} s after {event}; saved: {', '.join(files)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", default="1")
    parser.add_argument("--signal-after", type=float, nargs="+", default=[], metavar="SECONDS")
    parser.add_argument("train_arguments", nargs="+")
    arguments = parser.parse_args()
    for delay in [None, *arguments.signal_after]:
        print(measure_run([*arguments.train_arguments, "--minutes", arguments.minutes], delay), flush=True)


if __name__ == "__main__":
    main()
