"""Cuts transcribed lines out of scanned pages: python scripts/extract_lines.py OUTPUT_DIRECTORY SOURCE_DIRECTORY...

A source has ALTO files and their images, or a `data.csv` of `file_name` and `text`. The output has a `gt.txt`.
"""

import csv
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from grcnn.errors import InputError
from grcnn.io.annotations.image_index import ImageIndex
from grcnn.io.annotations.page_transcriptions import is_page_transcription, read_page_transcription
from grcnn.io.directories import find_images

HEIGHT = 40
EDITORIAL_MARKUP = re.compile(r"[\^<>\[\]⟦⟧{}_¬⁋#]|xxx", re.IGNORECASE)


def read_lines(directory: Path) -> Iterator[tuple[np.ndarray, str]]:
    if (directory / "data.csv").exists():
        for row in csv.DictReader((directory / "data.csv").read_text("utf-8").splitlines()):
            yield cv2.imread(str(directory / row["file_name"]), cv2.IMREAD_GRAYSCALE), row["text"]
    index = ImageIndex(find_images(directory))
    for path in filter(is_page_transcription, sorted(directory.rglob("*.xml"))):
        try:
            lines = read_page_transcription(path, index)
            yield from ((np.asarray(region.decode().convert("L")), text) for region, text in lines if region)
        except InputError as error:
            print(f"Skipping {error}")


def trim_margins(crop: np.ndarray) -> np.ndarray:
    ink = 1 - cv2.threshold(crop, 0, 1, cv2.THRESH_OTSU)[1]
    x, y, width, height = cv2.boundingRect(ink)
    return crop[max(y - 2, 0) : y + height + 2, max(x - 2, 0) : x + width + 2]


def main() -> None:
    output_directory, *sources = map(Path, sys.argv[1:])
    output_directory.mkdir(parents=True)
    rows = []
    for source in sources:
        for crop, text in read_lines(source):
            crop, text = trim_margins(crop), text.strip()
            width = round(crop.shape[1] * HEIGHT / crop.shape[0])
            if len(text) > 2 and 5 < width / len(text) < 50 and not EDITORIAL_MARKUP.search(text):
                name = f"{len(rows)}.webp"
                crop = cv2.resize(crop, (width, HEIGHT), interpolation=cv2.INTER_AREA)
                crop = cv2.normalize(crop, crop, 0, 255, cv2.NORM_MINMAX)
                cv2.imwrite(str(output_directory / name), crop, [cv2.IMWRITE_WEBP_QUALITY, 40])
                rows.append(f"{name}\t{text}\n")
        print(f"{source}: {len(rows)} lines so far", flush=True)
    (output_directory / "gt.txt").write_text("".join(rows), "utf-8")


if __name__ == "__main__":
    main()
