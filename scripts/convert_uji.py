"""Converts UJI Pen Characters 2 into train.json and test.json, by its own split of the writers.

python scripts/convert_uji.py ujipenchars2.txt DIRECTORY
"""

import json
import re
import sys
from pathlib import Path

source, output_directory = map(Path, sys.argv[1:])
splits: dict[str, list] = {"trn": [], "tst": []}
for character, split, body in re.findall(
    r"WORD (\S+) (trn|tst)\S*((?:\s+(?:NUMSTROKES|POINTS).*)+)", source.read_text("utf-8")
):
    coordinates = [list(map(int, numbers.split())) for numbers in re.findall("#(.*)", body)]
    strokes = [list(zip(values[::2], values[1::2], strict=True)) for values in coordinates]
    splits[split].append({"text": character, "strokes": strokes})
output_directory.mkdir(parents=True, exist_ok=True)
for name, samples in zip(("train", "test"), splits.values(), strict=True):
    (output_directory / f"{name}.json").write_text(json.dumps(samples, separators=(",", ":")), "utf-8")
    print(f"{name}: {len(samples):,} characters")
