"""`python -m grcnn.cli.measured FILE ARGUMENT...` runs the command, and writes its peak memory to FILE, for `bench`."""

import json
import sys
from pathlib import Path

from grcnn.bench.memory import read_peak_megabytes
from grcnn.cli.main import main

if __name__ == "__main__":
    record_path = Path(sys.argv.pop(1))
    try:
        main()
    finally:
        record_path.write_text(json.dumps(read_peak_megabytes()))
