"""Signs and clutter composited onto a photograph, in perspective."""

import math
from dataclasses import replace

import cv2
import numpy as np

from grcnn.detect_text.generator import graphics
from grcnn.detect_text.generator.backgrounds import Backgrounds
from grcnn.detect_text.generator.degradations import apply_gaussian_blur, convert_to_uint8
from grcnn.detect_text.generator.sampling import Sampler
from grcnn.detect_text.generator.sheet import Sheet
from grcnn.detect_text.generator.texts import TextSource, sample_case
from grcnn.detect_text.generator.typesetting import Typesetter, get_box_corners

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_SIGN_SIZE = 1024


def sample_contrasting_color(rng: Sampler, background: np.ndarray, min_contrast: float) -> np.ndarray:
    """A color whose luma differs from that of `background` by `min_contrast` of 255, or else black or white."""
    luma = float(background @ _LUMA)
    for _ in range(6):
        color = rng.choice((rng.sample_color(), rng.sample_color(0.85), rng.sample_color(0, 0.25)))
        if abs(color @ _LUMA - luma) > min_contrast:
            return color
    return np.full(3, 250 if luma < 135 else 10, np.float32)


def _blend(image: np.ndarray, color: np.ndarray, alpha: np.ndarray) -> None:
    image += (color - image) * alpha[..., None]


class Scene:
    """`image` is uint8 [size, size, 3]; `polygons` are the lines of the signs added so far."""

    def __init__(
        self, rng: Sampler, typesetter: Typesetter, texts: TextSource, backgrounds: Backgrounds, size: int
    ) -> None:
        self.rng, self.typesetter, self.texts, self.backgrounds, self.size = rng, typesetter, texts, backgrounds, size
        self.image = backgrounds.sample_image(rng, size, size)
        if rng.bernoulli(0.45):  # a mosaic has the fine clutter of a distant street
            x, y = (int(size * rng.uniform(0.35, 0.65)) for _ in range(2))
            for tile in (self.image[:y, :x], self.image[:y, x:], self.image[y:, :x], self.image[y:, x:]):
                tile[:] = backgrounds.sample_image(rng, *tile.shape[:2])
        self.polygons: list[np.ndarray] = []
        self._occupied = np.zeros((size, size), np.uint8)
        self._roll = rng.gauss(0, 0.08)

    def _sample_homography(self, width: int, height: int) -> np.ndarray:
        """From a frontal patch into the image. Yaw tilts the baseline and leaves vertical strokes vertical."""
        rng = self.rng
        corners = get_box_corners(0, 0, width, height)
        points = corners - corners.mean(0)
        if rng.bernoulli(0.65):
            depth = 1 + np.clip(rng.gauss(0, 0.1), -0.25, 0.25) * points[:, :1] / (width / 2)
            points[:, 0] *= rng.uniform(0.55, 1)
            points[:, 1] += np.clip(rng.gauss(0, 0.25), -0.65, 0.65) * points[:, 0]
            points[:, 0] += rng.gauss(0, 0.06) * points[:, 1]
            points /= depth
        angle = rng.choose_weighted({rng.gauss(0, 0.03): 25, rng.gauss(0, 0.5): 2, rng.choice((-1.57, 1.57)): 1})
        cosine, sine = math.cos(angle + self._roll), math.sin(angle + self._roll)
        points = points @ np.array([[cosine, sine], [-sine, cosine]])
        center = [self.size * rng.uniform(0.06, 0.94) for _ in range(2)]
        return cv2.getPerspectiveTransform(corners, (points + center).astype(np.float32))

    def _find_placement(self, width: int, height: int) -> tuple[np.ndarray, tuple[slice, slice]] | None:
        """A free region of the image, and the homography from the patch into that region."""
        for _ in range(8):
            homography = self._sample_homography(width, height)
            outline = cv2.perspectiveTransform(get_box_corners(0, 0, width, height)[None], homography)[0]
            left, top = np.maximum(outline.min(0), 0).astype(int)
            right, bottom = np.minimum(outline.max(0) + 1, self.size).astype(int)
            region = slice(top, bottom), slice(left, right)
            if min(right - left, bottom - top) > 2 and not self._occupied[region].any():
                return np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]]) @ homography, region
        return None

    def _warp(self, patch: np.ndarray, homography: np.ndarray, region: tuple[slice, slice]) -> np.ndarray:
        # OpenCV puts pixel centers at integers, and the polygons put them at halves.
        shift = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
        return cv2.warpPerspective(patch, np.linalg.inv(shift) @ homography @ shift, self.image[region].shape[1::-1])

    def add_clutter(self) -> None:
        """An object without text. Call before `add_sign`."""
        rng, kind = self.rng, self.rng.choose_weighted({"lattice": 5, "icon": 2, "panel": 2, "barcode": 0.4})
        height = int(rng.log_uniform(10, 200 if kind == "lattice" else 90))
        width = height if kind == "icon" else int(min(height * rng.log_uniform(1.2, 10), self.size))
        if placement := self._find_placement(width, height):
            draw = {"lattice": graphics.draw_lattice, "icon": graphics.draw_icon, "barcode": graphics.draw_barcode}
            panel = np.ones((height, width), np.float32)
            view = self.image[placement[1]].astype(np.float32)
            if kind == "panel" or rng.bernoulli(0.4):
                _blend(view, rng.sample_color(), self._warp(panel, *placement))
            if kind in draw:
                alpha = self._warp(draw[kind](rng, height, width) * np.float32(rng.uniform(0.5, 1) / 255), *placement)
                _blend(view, sample_contrasting_color(rng, view.mean((0, 1)), 40), alpha)
            self.image[placement[1]] = convert_to_uint8(view)

    def _lay_out_sign(self, height: float) -> tuple[np.ndarray, np.ndarray] | None:
        """The frontal coverage mask of a sign, float32 in [0, 1], and its lines [N, 4, 2]."""
        rng, sheet = self.rng, Sheet(self.rng, self.typesetter, _SIGN_SIZE)
        group = rng.choose_weighted({"any": 7, "office": 3, "handwriting": 0.4, "monospace": 0.2})
        style = self.typesetter.sample_style(rng, group, height)
        style = replace(style, stroke_change=rng.choice((0, 0, 1, 2)), dot_rows=12 * rng.bernoulli(0.03))
        if rng.bernoulli(0.2):
            style = replace(style, tracking=rng.log_uniform(0.08, 0.55), word_spacing=0)
        line_count = rng.choose_weighted({1: 10, 2: 5, 3: 3, 5: 1.2 * (height < 40), 8: 0.7 * (height < 25)})
        case, align = rng.choice((sample_case(rng),) * 8 + ("lower",)), rng.choice((0, 0.5, 0.5))
        left, right, top = 2 * height, _SIGN_SIZE - 2 * height, height
        for index in range(line_count):
            if index and rng.bernoulli(0.4):
                other = self.typesetter.sample_style(rng, group, height) if rng.bernoulli(0.4) else style
                style = replace(other, height=max(height * rng.uniform(0.45, 1.3), 9))
            if top + style.height > _SIGN_SIZE - height:
                break
            text = self.texts.sample_phrase(rng, rng.choice((1, 1, 2, 3, 4)), case)
            text = self.texts.sample_value(rng, 1) if rng.bernoulli(0.22) else text
            start, _ = sheet.write_text(text, style, left, right, top, align=align, join=False)
            if rng.bernoulli(0.15) and start > 1.5 * style.height:
                side = int(style.height * rng.uniform(0.8, 1.05))
                sheet.paste_mask(graphics.draw_icon(rng, side, side), start - side * rng.uniform(1.15, 1.4), top)
            top += style.height * (rng.uniform(0.85, 1.05) if case == "upper" else rng.uniform(1, 1.15))
            top += style.height * rng.choice((0, 0, rng.uniform(0, 0.8)))
        x, y, width, rows = cv2.boundingRect(sheet.ink)
        if not sheet.polygons or not width:
            return None
        margins = [[int(height * rng.log_uniform(0.2, limit)) for _ in range(2)] for limit in (1.2, 2)]
        mask = np.pad(sheet.ink[y : y + rows, x : x + width], margins) / np.float32(255)
        return mask, np.array(sheet.polygons) + np.array([margins[1][0] - x, margins[0][0] - y], np.float32)

    def _draw_panel(self, height: int, width: int, thickness: int) -> tuple[np.ndarray, np.ndarray]:
        """Coverage masks of a sign's board and of its border."""
        panel, border = np.ones((height, width), np.float32), np.zeros((height, width), np.float32)
        if self.rng.bernoulli(0.25):
            radius = 2 * thickness
            inner = np.pad(panel, radius)
            panel = np.clip(6 * cv2.blur(inner, (2 * radius + 1,) * 2) - 2.5, 0, 1)[radius:-radius, radius:-radius]
        if self.rng.bernoulli(0.3):
            cv2.rectangle(border, (0, 0), (width - 1, height - 1), 1, thickness)
        return panel, border * panel

    def add_sign(self, height: float) -> None:
        """Up to eight lines about `height` pixels high, on a board or straight on the photograph."""
        rng = self.rng
        if not (sign := self._lay_out_sign(height)) or not (placement := self._find_placement(*sign[0].shape[::-1])):
            return
        (mask, polygons), (homography, region) = sign, placement
        view = self.image[region].astype(np.float32)
        panel, border = self._draw_panel(len(mask), mask.shape[1], max(int(height * rng.uniform(0.08, 0.25)), 1))
        panel, shape = self._warp(panel, *placement), view.shape[:2]
        clutter = float(cv2.meanStdDev(view)[1].max())
        if rng.bernoulli(0.2 if clutter < 22 else 0.75):
            board = np.broadcast_to(rng.sample_color(), view.shape)
            if rng.bernoulli(0.25):  # a poster, or glass with reflections
                board = board + rng.uniform(0.15, 0.5) * (self.backgrounds.sample_image(rng, *shape) - board)
            _blend(view, board, panel * rng.uniform(0.85, 1))
            _blend(view, rng.sample_color(), self._warp(border, *placement))
        elif clutter > 45:
            _blend(view, view.mean((0, 1)), apply_gaussian_blur(panel, 0.2 * height) * rng.uniform(0.3, 0.8))
        alpha = self._warp(mask, *placement)
        mean, deviation = cv2.meanStdDev(view, mask=(alpha > 0.3).view(np.uint8))
        contrast = rng.uniform(35, 110) + float(deviation.max())
        color = sample_contrasting_color(rng, mean.ravel().astype(np.float32), contrast)
        self._paint_letters(view, alpha, color, height)
        if rng.bernoulli(0.5):
            view *= np.exp(rng.uniform(0.03, 0.2) * rng.sample_noise(shape[0], shape[1], 3 * height) * panel)[..., None]
        if rng.bernoulli(0.06):  # a pole or a cable in front
            start, end = ((rng.randrange(shape[1]), y) for y in (0, shape[0]))
            cv2.line(view, start, end, rng.sample_color().tolist(), max(int(height * rng.uniform(0.05, 0.25)), 1))
        self.image[region] = convert_to_uint8(view)
        self._occupied[region] |= panel > 0
        offset = np.array([region[1].start, region[0].start], np.float32)
        self.polygons += list(cv2.perspectiveTransform(polygons, homography) + offset)

    def _paint_letters(self, view: np.ndarray, alpha: np.ndarray, color: np.ndarray, height: float) -> None:
        rng = self.rng
        effect = rng.choose_weighted({"none": 10, "shadow": 1.5, "relief": 2, "outline": 1.5, "glow": 2})
        if effect in ("shadow", "relief"):
            shift, side = np.array([rng.uniform(-0.1, 0.1), rng.uniform(-0.04, 0.1)]) * height, alpha
            for fraction in (0.35, 0.7, 1):
                matrix = np.column_stack([np.eye(2), fraction * shift])
                side = np.maximum(side, cv2.warpAffine(alpha, matrix, alpha.shape[::-1]))
            side = apply_gaussian_blur(side, 0.05 * height) * 0.7 if effect == "shadow" else side
            _blend(view, color * (rng.uniform(0.2, 0.6) if effect == "relief" else 0), side)
        elif effect == "outline":
            outline = np.minimum(4 * apply_gaussian_blur(alpha, height * rng.uniform(0.025, 0.06)), 1)
            _blend(view, sample_contrasting_color(rng, color, 80), outline)
        elif effect == "glow" and color @ _LUMA > 140:
            halo = apply_gaussian_blur(alpha, min(height * rng.uniform(0.06, 0.25), 10))
            view += halo[..., None] * rng.sample_color(0.7) * rng.uniform(0.5, 1.2)
        if rng.bernoulli(0.25):
            color = (
                color
                + rng.uniform(5, 25)
                * rng.sample_noise(len(alpha), alpha.shape[1], height * rng.uniform(0.2, 2))[..., None]
            )
        _blend(view, color, alpha)

    def add_page(self, page: np.ndarray, polygons: np.ndarray) -> None:
        """Lay `page`, uint8 [size, size, 3], on the photograph as a handheld camera sees it."""
        rng, corners = self.rng, get_box_corners(0, 0, self.size, self.size)
        inset = np.array([[rng.uniform(-0.03, 0.13) for _ in range(2)] for _ in range(4)]) * self.size
        outline = corners - np.sign(corners - self.size / 2) * inset
        placement = cv2.getPerspectiveTransform(corners, outline.astype(np.float32)), (slice(None), slice(None))
        view = self.image.astype(np.float32)
        alpha = self._warp(np.ones(page.shape[:2], np.float32), *placement)
        self.image = convert_to_uint8(view * (1 - alpha[..., None]) + self._warp(page, *placement))
        if len(polygons):
            self.polygons += list(cv2.perspectiveTransform(polygons, placement[0]))
