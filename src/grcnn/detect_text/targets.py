"""Annotations as fixed-size arrays, from which the loss derives its dense targets on the device."""

from typing import NamedTuple

import cv2
import numpy as np

MAX_LINE_COUNT = 1024
_IGNORED_INDEX = 1
_FRACTION_BITS = 4


class EncodedLines(NamedTuple):
    """Row 0 of `polygons` is the background, and row 1 is all ignored regions."""

    line_indices: np.ndarray  # int16 [height, width]: the row of the line that covers each pixel
    polygons: np.ndarray  # float32 [MAX_LINE_COUNT, 4, 2], zeros in unused rows


def encode_lines(polygons: np.ndarray, ignored: np.ndarray, height: int, width: int) -> EncodedLines:
    """Lines beyond `MAX_LINE_COUNT` become ignored regions."""
    line_indices = np.zeros((height, width), np.int16)
    kept = polygons[~ignored][: MAX_LINE_COUNT - 2]
    table = np.zeros((MAX_LINE_COUNT, 4, 2), np.float32)
    table[2 : 2 + len(kept)] = kept

    def fill_polygon(polygon: np.ndarray, index: int) -> None:
        points = np.round((polygon - 0.5) * (1 << _FRACTION_BITS)).astype(np.int32)
        cv2.fillConvexPoly(line_indices, points, index, shift=_FRACTION_BITS)

    for polygon in (*polygons[ignored], *polygons[~ignored][len(kept) :]):
        fill_polygon(polygon, _IGNORED_INDEX)
    # Where tightly spaced lines overlap, the second pass gives each line its own middle.
    for layer in (kept, kept + 0.2 * (kept[:, ::-1] - kept)):
        for index, polygon in enumerate(layer, 2):
            fill_polygon(polygon, index)
    return EncodedLines(line_indices, table)
