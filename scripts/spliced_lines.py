"""English lines in real handwriting, spliced from runs of characters of scanned lines in other languages.

The idea is StackMix (Shonenkov et al., 2021). Without it, a network learns that real handwriting is French.
"""

import json
from bisect import bisect
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from grcnn.read.generator.rng import Rng
from grcnn.read.typography import fold_typography
from grcnn.transforms.ink import convert_to_ink

HEIGHT = 56
INK_SPREAD = 4.2  # pixels; the mean distance of a normalized line's ink from its center line
MAX_RUN_LENGTH = 4
SAME_WRITER_LINES = 14  # lines this close in gt.txt are probably on one page
RELATIVE_WIDTHS = dict.fromkeys("mwMW", 1.6) | dict.fromkeys("ijl.,'", 0.6) | {" ": 0.3}
SHEARS = np.linspace(-0.3, 0.9, 7).tolist()


def normalize_line(ink: np.ndarray) -> tuple[np.ndarray, float]:
    """Straightens the center line, and removes size and slant. Returns the ink and the factor of its scaling."""
    rows, weights = np.arange(len(ink), dtype=np.float32)[:, None], ink**2
    moment, mass = cv2.GaussianBlur(np.stack([(weights * rows).sum(0), weights.sum(0)]), (161, 1), 40)
    center = (moment + 1e-3 * len(ink) / 2) / (mass + 1e-3)
    scale = float(np.clip(INK_SPREAD * weights.sum() / ((weights * abs(rows - center)).sum() + 1e-3), 0.6, 1.4))
    x = np.arange(round(ink.shape[1] * scale), dtype=np.float32) / scale
    y = (np.arange(HEIGHT, dtype=np.float32)[:, None] - HEIGHT / 2) / scale
    map_y = y + np.interp(x, np.arange(len(center)), center).astype(np.float32)

    def apply_shear(shear: float, region: tuple[slice, slice]) -> np.ndarray:
        return cv2.remap(ink, x[region[1]] - shear * y[region[0]], map_y[region].copy(), cv2.INTER_LINEAR)

    best_shear = max(SHEARS, key=lambda shear: (apply_shear(shear, np.s_[6:-6:3, :250]).sum(0) ** 2).sum())
    return apply_shear(best_shear, np.s_[:, :]), scale


class Splicer:
    """`directory` has the outputs of `scripts/extract_lines.py` and `scripts/align_lines.py`."""

    def __init__(self, directory: Path) -> None:
        centers = json.loads((directory / "centers.json").read_text())
        rows = [row.split("\t") for row in (directory / "gt.txt").read_text("utf-8").splitlines()]
        self._lines = [(directory / name, fold_typography(text), centers[name]) for name, text in rows]
        self._normalized: dict[int, tuple[np.ndarray, float]] = {}
        self._runs: dict[str, list[tuple[int, int]]] = defaultdict(list)  # line and character indices, ascending
        for index, (_, text, xs) in enumerate(self._lines):
            for start in range(len(text)):
                for stop in range(start + 1, min(start + MAX_RUN_LENGTH, len(text)) + 1):
                    if " " not in text[start:stop] and None not in xs[max(start - 1, 0) : stop + 1]:
                        self._runs[text[start:stop]].append((index, start))

    def splice_words(self, rng: Rng, words: list[str], max_aspect: float) -> tuple[np.ndarray, str]:
        """As many of `words` as fit, as float32 coverage cropped to its ink, and their text."""
        writer, gap = rng.randrange(len(self._lines)), rng.uniform(9, 26)
        pieces, written = [], []
        for word in (word for word in words if all(character in self._runs for character in word)):
            pieces += [np.zeros((HEIGHT, round(gap * rng.uniform(0.7, 1.4))), np.uint8)] * bool(written)
            pieces += self._splice_word(rng, word, writer)
            written.append(word)
            if sum(piece.shape[1] for piece in pieces) > 34 * max_aspect - 50:
                break
        ink = np.hstack([np.zeros((HEIGHT, 1), np.uint8), *pieces])
        x, y, width, height = cv2.boundingRect((ink > 70).view(np.uint8))
        return ink[max(y - 1, 0) : y + height + 1, max(x - 1, 0) : x + width + 1] / np.float32(255), " ".join(written)

    def _splice_word(self, rng: Rng, word: str, writer: int) -> list[np.ndarray]:
        """Takes the longest run that `writer` wrote; a character that the page lacks comes from the nearest page."""
        pieces = []
        while word:
            for length in range(min(MAX_RUN_LENGTH, len(word)), 0, -1):
                runs = self._runs.get(word[:length], [])
                start, stop = (bisect(runs, (writer + sign * SAME_WRITER_LINES, 0)) for sign in (-1, 1))
                if stop > start:
                    break
            else:
                start, stop = max(start - 2, 0), min(stop + 2, len(runs))
            pieces.append(self._cut_run(*runs[start + rng.randrange(stop - start)], length))
            pieces.append(np.zeros((HEIGHT, rng.randrange(2)), np.uint8))
            word = word[length:]
        return pieces

    def _cut_run(self, index: int, start: int, length: int) -> np.ndarray:
        path, text, centers = self._lines[index]
        if index not in self._normalized:
            ink, scale = normalize_line(convert_to_ink(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)))
            self._normalized[index] = (255 * ink).astype(np.uint8), scale
        ink, scale = self._normalized[index]

        def find_cut(position: int) -> int:
            """The column before character `position` with the least ink, near the expected boundary."""
            if position in (0, len(centers)):
                return ink.shape[1] if position else 0
            left, right = sorted(min(round(x * scale), ink.shape[1] - 1) for x in centers[position - 1 : position + 1])
            before, after = (RELATIVE_WIDTHS.get(character, 1) for character in text[position - 1 : position + 1])
            offsets = 2 * (np.linspace(0, 1, right + 1 - left) - before / (before + after))
            return left + int((ink[:, left : right + 1].sum(0) + 700 * offsets**2).argmin())

        piece = ink[:, find_cut(start) : find_cut(start + length)]
        columns = np.flatnonzero(piece.max(0) > 70)
        return piece[:, max(columns[0] - 1, 0) : columns[-1] + 2] if len(columns) else piece
