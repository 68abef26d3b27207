"""The horizontal rules of a page, which delimit the rows of tables."""

import math

import cv2
import numpy as np

from grcnn.ocr.geometry import box_to_quad, rotate_points

_TEXT_HEIGHT = 12  # pixels, at the scale of the search
_MIN_LENGTH = 10 * _TEXT_HEIGHT + 1
_MAX_THICKNESS = 6
_MIN_CONTRAST = 20  # gray levels
_MAX_SIDE = 4000


def find_rules(gray: np.ndarray, page_size: tuple[int, int], angle: float, text_height: float) -> np.ndarray:
    """The [N, 2, 2] end points of the long dark lines that are parallel to the text, whose direction is `angle`.

    `gray` shows the page at any resolution. `text_height` and the result are in the pixels of `page_size`.
    """
    scale = min(_TEXT_HEIGHT / max(text_height, 1), _MAX_SIDE / math.hypot(*page_size), 2)
    size = [max(round(side * scale), 1) for side in page_size]
    corners = rotate_points(box_to_quad(0, 0, *size), -angle)
    origin, upright_size = corners.min(0), np.ceil(np.ptp(corners, axis=0)).astype(int).tolist()
    matrix = np.column_stack([rotate_points(np.eye(2), -angle).T, -origin])
    resized = cv2.resize(gray, size, interpolation=cv2.INTER_AREA)
    upright = cv2.warpAffine(resized, matrix, upright_size, borderMode=cv2.BORDER_REPLICATE)
    # The erosion thickens dark lines, to tolerate a residual skew. The closing erases the text, even where it touches.
    strokes = cv2.erode(upright, np.ones((2, 1), np.uint8))
    strokes = cv2.morphologyEx(strokes, cv2.MORPH_CLOSE, np.ones((1, 3 * _TEXT_HEIGHT + 1), np.uint8))
    ridges = cv2.morphologyEx(strokes, cv2.MORPH_BLACKHAT, np.ones((_MAX_THICKNESS + 1, 1), np.uint8))
    mask: np.ndarray = (ridges > _MIN_CONTRAST).astype(np.uint8)
    for operation, length in ((cv2.MORPH_CLOSE, _TEXT_HEIGHT + 1), (cv2.MORPH_OPEN, _MIN_LENGTH)):
        mask = cv2.morphologyEx(mask, operation, np.ones((1, length), np.uint8))
    _, _, statistics, centroids = cv2.connectedComponentsWithStats(mask)
    left, width, y = statistics[1:, cv2.CC_STAT_LEFT], statistics[1:, cv2.CC_STAT_WIDTH], centroids[1:, 1]
    ends = np.stack([left, y, left + width, y], 1).reshape(-1, 2, 2)
    return rotate_points(ends + origin, angle) / scale
