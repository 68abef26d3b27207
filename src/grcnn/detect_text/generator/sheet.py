"""A sheet of paper as two ink layers, with the quadrilateral of every line written on it."""

import math

import cv2
import numpy as np

from grcnn.detect_text.generator.sampling import Sampler
from grcnn.detect_text.generator.typesetting import RenderedLine, TextStyle, Typesetter, get_box_corners

MAX_WORD_GAP = 1.3  # in line heights; a wider gap starts a new line


class Sheet:
    """`ink` is the print and `pen` the handwriting and stamps, both uint8 coverage. Coordinates are in pixels."""

    def __init__(self, rng: Sampler, typesetter: Typesetter, size: int) -> None:
        self.rng, self.typesetter, self.size = rng, typesetter, size
        self.ink, self.pen = np.zeros((2, size, size), np.uint8)
        self.polygons: list[np.ndarray] = []

    def paste_mask(self, mask: np.ndarray, x: float, y: float, mode: str = "ink") -> None:
        """`mode` is "ink", "pen", or "erase" for light text on a dark fill."""
        left, top = round(x), round(y)
        layer = self.pen if mode == "pen" else self.ink
        region = layer[max(top, 0) : max(top + len(mask), 0), max(left, 0) : max(left + mask.shape[1], 0)]
        if region.size:
            mask = mask[max(-top, 0) :, max(-left, 0) :][: len(region), : region.shape[1]]
            region[:] = np.minimum(region, 255 - mask) if mode == "erase" else np.maximum(region, mask)

    def write_text(
        self,
        text: str,
        style: TextStyle,
        left: float,
        right: float,
        top: float,
        *,
        align: float = 0.0,
        join: bool = True,
        mode: str = "ink",
    ) -> tuple[float, float]:
        """Write within [left, right], where `align` 0 is flush left and 1 flush right; return the span used.

        With `join`, the text extends the previous line if it follows that within `MAX_WORD_GAP`.
        """
        line = self.typesetter.render_line(self.rng, text, style, right - left) if top < self.size else None
        if line is None:
            return left, left
        left += align * (right - left - line.width)
        x, y = round(left - line.box[0]), round(top - line.box[1])
        self.paste_mask(line.mask, x, y, mode)
        corners = line.corners + np.array([x, y], np.float32)
        if join and self.polygons and _is_continuation(self.polygons[-1], corners):
            self.polygons[-1][1:3] = corners[1:3]
        else:
            self.polygons.append(corners)
        return left, left + line.width

    def paste_rotated(self, line: RenderedLine, x: float, y: float, degrees: float, mode: str) -> None:
        """Rotate `line` about its top left corner, which goes to (x, y). It is skipped if it would overlap a line."""
        matrix = cv2.getRotationMatrix2D(line.box[:2], degrees, 1)
        matrix[:, 2] += np.subtract((x, y), line.box[:2])
        corners = cv2.transform(line.corners[None], matrix)[0]
        if self.intersects_text(corners):
            return
        extent = cv2.transform(get_box_corners(0, 0, *line.mask.shape[::-1])[None], matrix)[0]
        left, top, width, height = cv2.boundingRect(extent)
        matrix[:, 2] -= (left, top)
        self.paste_mask(cv2.warpAffine(line.mask, matrix, (width, height)), left, top, mode)
        self.polygons.append(corners)

    def intersects_text(self, corners: np.ndarray) -> bool:
        """Whether the bounding box of `corners` reaches the middle half of any line's bounding box."""
        if not self.polygons:
            return False
        polygons = np.array(self.polygons)
        low, high = polygons.min(1), polygons.max(1)
        inset = 0.25 * (high - low).min(1, keepdims=True)
        return bool(((low + inset < corners.max(0)) & (high - inset > corners.min(0))).all(1).any())

    def write_by_hand(self, text: str, style: TextStyle, left: float, right: float, top: float) -> None:
        if line := self.typesetter.render_line(self.rng, text, style, right - left):
            height, width = line.mask.shape
            rows, columns = (
                coordinates + 0.045 * style.height * self.rng.sample_noise(height, width, 0.7 * style.height)
                for coordinates in np.mgrid[:height, :width].astype(np.float32)
            )
            distorted = line._replace(
                mask=cv2.remap(line.mask, columns.astype(np.float32), rows.astype(np.float32), cv2.INTER_LINEAR)
            )
            degrees = self.rng.gauss(0, min(math.degrees(0.25 * style.height / line.width), 5))
            self.paste_rotated(distorted, left, top, degrees, "pen")

    def draw_rule(self, left: float, right: float, y: float, thickness: int, dash: int = 0) -> None:
        if right - left >= 1:
            row = np.full(int(right - left), 255, np.uint8)
            if dash:
                row[np.arange(len(row)) % dash >= 0.6 * dash] = 0
            self.paste_mask(np.broadcast_to(row, (thickness, len(row))), left, y)

    def draw_box(self, left: float, top: float, right: float, bottom: float, thickness: int, value: int = 255) -> None:
        """A `thickness` of -1 fills the box."""
        cv2.rectangle(self.ink, (round(left), round(top)), (round(right), round(bottom)), value, thickness)


def _is_continuation(previous: np.ndarray, corners: np.ndarray) -> bool:
    height, previous_height = corners[3, 1] - corners[0, 1], previous[2, 1] - previous[1, 1]
    return bool(
        previous[0, 1] == previous[1, 1]
        and previous[0, 0] < previous[1, 0]
        and abs(previous[2, 1] - corners[3, 1]) < 0.25 * height
        and 0.75 < height / previous_height < 1.33
        and -0.5 * height < corners[0, 0] - previous[1, 0] < MAX_WORD_GAP * height
    )
