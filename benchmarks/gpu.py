"""The paper's networks on a GPU, tuned against stock. All compile at once, which needs a core for each.

python benchmarks/gpu.py grcnn56:64 grcnn55:16 skgrcnn55:16    # each with its batch in training
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from grcnn.bench import variants
from grcnn.bench.timing import time_variants
from grcnn.bench.variants import Scenario
from grcnn.bench.workloads import create_workload
from grcnn.runtime.device import describe_machine, select_device


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="+", metavar="ARCH:BATCH")
    parser.add_argument("--paths", nargs="+", default=["stock", "tuned"], choices=["plain", "stock", "tuned"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    device, entries = select_device(arguments.device), {}
    print(describe_machine(device))
    with tempfile.TemporaryDirectory() as scratch:
        for name, batch in (network.split(":") for network in arguments.networks):
            workload = create_workload(name, None, Path(scratch))
            for is_training, count in ((True, int(batch)), (False, 1), (False, 64)):
                for path in arguments.paths:
                    title = f"{name}, {'training' if is_training else 'inference'}, batch {count}, {path}"
                    entries[title] = partial(
                        getattr(variants, f"prepare_{path}"), workload, Scenario(is_training, count, str(device))
                    )
        for title, measurements in time_variants(entries, arguments.rounds, start_together=True).items():
            print(f"{title:<44}{measurements['milliseconds']:9.2f} ms")


if __name__ == "__main__":
    main()
