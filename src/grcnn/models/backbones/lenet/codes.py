"""The 7x12 target bitmaps of LeNet-5's RBF output layer, one for each class."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

ROWS, COLUMNS = 12, 7
PRINTABLE = "".join(map(chr, range(32, 127)))  # in the order of codes.txt


def get_output_codes(labels: Iterable[str]) -> np.ndarray:
    """Return [labels, 84] of -1 and 1. A label that is not a printable ASCII character gets the bits of its hash."""
    bitmaps = _load_bitmaps()
    return (
        np.array([bitmaps[label] if label in bitmaps else _hash_label(label) for label in labels], np.float32) * 2 - 1
    )


@cache
def _load_bitmaps() -> dict[str, np.ndarray]:
    blocks = Path(__file__).with_name("codes.txt").read_text("ascii").split("\n\n")
    glyphs = [rows for block in blocks for rows in zip(*map(str.split, block.splitlines()), strict=True)]
    return {name: np.array(list("".join(rows))) == "#" for name, rows in zip(PRINTABLE, glyphs, strict=True)}


def _hash_label(label: str) -> np.ndarray:
    digest = hashlib.sha256(label.encode("utf-8", "surrogatepass")).digest()
    return np.unpackbits(np.frombuffer(digest, np.uint8))[: ROWS * COLUMNS]
