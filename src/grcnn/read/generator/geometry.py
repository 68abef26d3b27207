"""The geometric transform of a text line, and its crop."""

import math
from typing import NamedTuple

from grcnn.read.generator.glyphs import EM
from grcnn.read.generator.rng import Rng
from grcnn.read.generator.typesetting import Line


class Pose(NamedTuple):
    slant: float = 0.0  # x moves by this much of y
    vertical_shear: float = 0.0  # y moves by this much of x, as on a wall seen from the side
    rotation: float = 0.0  # radians
    yaw: float = 0.0  # how much farther the right end is than the middle
    pitch: float = 0.0
    arc: float = 0.0  # radians from end to end, with letters that follow the curve
    bow: float = 0.0  # how far the ends drop, in line heights, with letters that stay upright
    wave: float = 0.0
    margins: tuple[float, ...] = (0.1, 0.1, 0.1, 0.1)  # left, top, right and bottom, in line heights


def sample_pose(rng: Rng, curved_share: float) -> Pose:
    level = rng.difficulty
    slant, vertical_shear, rotation = rng.symmetric_noise(0.05 * level), 0.0, rng.symmetric_noise(0.035 * level)
    yaw = pitch = arc = bow = wave = 0.0
    if rng.should_degrade(0.06):
        slant -= rng.uniform(0.1, 0.3)
    if rng.should_degrade(0.2):
        vertical_shear, slant = rng.symmetric_noise(0.3 * level), slant + rng.symmetric_noise(0.25 * level)
        yaw, pitch = rng.symmetric_noise(0.3 * level), rng.symmetric_noise(0.06 * level)
    if rng.should_degrade(0.11):
        rotation = rng.random_sign() * rng.uniform_skewed_low(0.04, 0.5) * level
    if curved_share and rng.bernoulli(curved_share):
        arc = rng.random_sign() * rng.uniform(0.8, 2.0)
    elif rng.should_degrade(0.08):
        arc = (1 if rng.bernoulli(0.65) else -1) * rng.uniform_skewed_low(0.35, 2.3) * level
    elif rng.should_degrade(0.035):
        bow, wave = rng.symmetric_noise(0.9 * level), rng.symmetric_noise(0.5 * level)

    if rng.should_degrade(0.2):
        margins = [rng.uniform_skewed_low(0.05, limit) for limit in (0.6, 0.45, 0.6, 0.45)]
    elif rng.should_degrade(0.15):
        margins = [rng.uniform(-0.04, 0.07) for _ in range(4)]
    else:
        base_margin = rng.uniform(0.07, 0.22)
        margins = [base_margin * rng.uniform(0.2, limit) for limit in (2.0, 1.7, 2.0, 1.7)]
    return Pose(slant, vertical_shear, rotation, yaw, pitch, arc, bow, wave, tuple(margins))


class Crop:
    """A line in a pose, and the upright box around it.

    From the line's center, a point is bent, then sheared and rotated, then divided by its depth.
    """

    def __init__(self, line: Line, pose: Pose) -> None:
        self.line = line
        # A lone dash or full stop is not upscaled to fill the image.
        self.line_height = height = max(line.bottom - line.top, 0.45 * EM)
        half = max(line.right - line.left, height) / 2
        self.center = (line.left + line.right) / 2, (line.top + line.bottom) / 2
        # Long lines bend and rotate less, or their letters would be too small; short ones bend less too.
        tilt_scale, bend_scale = min(1.0, 2.4 * height / half), min(1.0, (half / height) ** 2 / 3)
        self._curvature = pose.arc * tilt_scale * bend_scale / (2 * half) if abs(pose.arc) > 0.01 else 0.0
        self._bow, self._wave = pose.bow * bend_scale * height / half**2, pose.wave * bend_scale * height / half**3
        cos = math.cos(pose.rotation * tilt_scale)
        sin = math.sin(pose.rotation * tilt_scale)
        vertical_shear = pose.vertical_shear * tilt_scale
        self._linear = (
            cos - sin * vertical_shear,
            cos * pose.slant - sin,
            sin + cos * vertical_shear,
            sin * pose.slant + cos,
        )
        self._depth = pose.yaw * bend_scale / half, pose.pitch / height

        xs, ys = self._project_corners()
        left, top, right, bottom = (margin * height for margin in pose.margins)
        padding = max(height - (line.bottom - line.top), 0) / 2
        # A crop that cut into a narrow end letter or mark would remove it.
        first, last = line.pieces[0], line.pieces[-1]
        left, right = max(left, 0.1 * (first.left - first.right)), max(right, 0.1 * (last.left - last.right))
        self.side_margins = left, right
        self.left, self.top = min(xs) - left, min(ys) - top - padding
        self.width, self.height = max(xs) + right - self.left, max(ys) + bottom + padding - self.top

    def _project_corners(self) -> tuple[list[float], list[float]]:
        (a, b, c, d), (g, h), (center_x, center_y) = self._linear, self._depth, self.center
        curvature, bow, wave = self._curvature, self._bow, self._wave
        xs, ys = [], []
        for _, _, left, top, right, bottom in self.line.pieces:
            # A shaped line is one piece, which bends between its ends.
            steps = 1 + int((right - left) / (1.5 * EM))
            for step in range(steps + 1):
                u = left + (right - left) * step / steps - center_x
                for v in (top - center_y, bottom - center_y):
                    if curvature:
                        radius = 1 / curvature - v
                        x, y = radius * math.sin(u * curvature), 1 / curvature - radius * math.cos(u * curvature)
                    else:
                        x, y = u, v + (bow + wave * u) * u * u
                    depth = 1 + g * x + h * y
                    xs.append((a * x + b * y) / depth)
                    ys.append((c * x + d * y) / depth)
        return xs, ys

    def widen(self, width: float, left_fraction: float) -> None:
        left, right = (width - self.width) * left_fraction, (width - self.width) * (1 - left_fraction)
        self.left -= left
        self.side_margins = self.side_margins[0] + left, self.side_margins[1] + right
        self.width = width

    def compute_inverse_map(self, height: int, width: int, origin: tuple[float, float]) -> tuple[float, ...]:
        """The map from an image's pixels back to a canvas on which the line starts at `origin`."""
        (a, b, c, d), (g, h) = self._linear, self._depth
        scale_x, scale_y, area = self.width / width, self.height / height, a * d - b * c
        u = d * scale_x / area, -b * scale_y / area, (d * self.left - b * self.top) / area
        v = -c * scale_x / area, a * scale_y / area, (a * self.top - c * self.left) / area
        w = -g * u[0] - h * v[0], -g * u[1] - h * v[1], 1 - g * u[2] - h * v[2]
        center = origin[0] + self.center[0], origin[1] + self.center[1]
        return (*u, *v, *w, self._curvature, self._bow, self._wave, *center)
