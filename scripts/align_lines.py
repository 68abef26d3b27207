"""Locates the characters of transcribed lines: python scripts/align_lines.py DIRECTORY [MODEL]

DIRECTORY is an output of `scripts/extract_lines.py`. It gets `centers.json`: for each image, the x coordinate of each
character of its text, or null where the recognizer read fewer or more characters.
"""

import json
import sys
from itertools import batched
from pathlib import Path

import cv2
from rapidfuzz.distance import Levenshtein

import grcnn
from grcnn.read.typography import fold_typography


def main() -> None:
    directory, predictor = Path(sys.argv[1]), grcnn.load(sys.argv[2] if len(sys.argv) > 2 else "words")
    rows = [row.split("\t") for row in (directory / "gt.txt").read_text("utf-8").splitlines()]
    centers = {}
    for batch in batched(rows, 1024, strict=False):
        crops = [cv2.imread(str(directory / name), cv2.IMREAD_GRAYSCALE) for name, _ in batch]
        for (name, text), line in zip(batch, predictor.recognize_lines(crops, refine=False), strict=True):
            label = fold_typography(text)
            centers[name] = [None] * len(label)
            for tag, start, stop, source_start, source_stop in Levenshtein.opcodes(label, line.text):
                if tag in ("equal", "replace"):
                    centers[name][start:stop] = line.character_spans[source_start:source_stop].mean(1).round().tolist()
    (directory / "centers.json").write_text(json.dumps(centers))


if __name__ == "__main__":
    main()
