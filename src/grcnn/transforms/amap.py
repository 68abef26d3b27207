"""Word normalization and the annotated image, AMAP, of LeCun et al. (1998), section IX.

Nothing here depends on the order, direction or speed of the strokes.
"""

import math

import numpy as np

from grcnn.io.strokes.types import compute_reference_height
from grcnn.utils.jit import inline_kernel, kernel

PEN_CHANNELS = 5  # four orientations, then curvature
_INK_HEIGHT_FRACTION = 0.78
_STEP = 0.6  # pixels between resampled points
_DOT_SIZE = 3.5  # pixels; the weight of a stroke as a dot falls to 0 at twice this size
_MAX_RESAMPLED_POINTS = 2_000_000
# Priors of the four guide lines, relative to the height of the handwriting.
_POINT_STD, _OFFSET_STD, _SKEW_STD, _CURVATURE_STD = 0.08, 0.15, 0.06, 0.008


def normalize_strokes(points: np.ndarray, height: int) -> np.ndarray:
    """[N, 3], as in `Strokes` -> [M, 3], deskewed and evenly spaced, in AMAP pixels, starting at x = 0."""
    if not len(points):
        return points
    size = _INK_HEIGHT_FRACTION * height
    points = remove_skew_and_curvature(_resample_points(scale_points(_remove_stray_dots(points), 1.0), _STEP / size))
    points = scale_points(points, size)
    points[:, 0] -= points[:, 0].min()
    points[:, 1] += height / 2
    return _resample_points(points, _STEP)


def _remove_stray_dots(points: np.ndarray) -> np.ndarray:
    """Dots far above or below the rest would shrink it."""
    starts = np.flatnonzero(points[:, 2] == 0)
    lows, highs = (side.reduceat(points[:, :2], starts) for side in (np.minimum, np.maximum))
    sizes = (highs - lows).max(1)
    is_line = sizes >= 0.1 * sizes.max()
    top, bottom = lows[is_line, 1].min(), highs[is_line, 1].max()
    stray = ~is_line & (np.maximum(top - highs[:, 1], lows[:, 1] - bottom) > 0.8 * max(bottom - top, sizes.max() / 2))
    return points[~stray.repeat(np.diff(starts, append=len(points)))]


def scale_points(points: np.ndarray, size: float) -> np.ndarray:
    """Center on 0, and scale to the height `size`."""
    low, high = points[:, :2].min(0), points[:, :2].max(0)
    scaled = points.copy()
    scaled[:, :2] = (points[:, :2] - (low + high) / 2) / compute_reference_height(points[:, :2]) * size
    return scaled


@kernel
def _resample_points(points: np.ndarray, step: float) -> np.ndarray:
    arc_length = np.zeros(len(points))
    for i in range(1, len(points)):
        arc_length[i] = arc_length[i - 1] + points[i, 2] * math.hypot(
            points[i, 0] - points[i - 1, 0], points[i, 1] - points[i - 1, 1]
        )
    step = max(step, arc_length[-1] / _MAX_RESAMPLED_POINTS)
    out, count, first = np.empty((int(arc_length[-1] / step) + 3 * len(points), 3)), 0, 0
    for last in range(len(points)):
        if last + 1 < len(points) and points[last + 1, 2]:
            continue
        length = arc_length[last] - arc_length[first]
        steps, index = math.ceil(length / step), first
        for number in range(steps + 1):
            position = arc_length[first] + length * number / max(steps, 1)
            while index + 1 < last and arc_length[index + 1] < position:
                index += 1
            after = min(index + 1, last)
            fraction = (position - arc_length[index]) / max(arc_length[after] - arc_length[index], 1e-30)
            for axis in range(2):
                out[count, axis] = points[index, axis] + min(fraction, 1.0) * (
                    points[after, axis] - points[index, axis]
                )
            out[count, 2] = number > 0
            count += 1
        first = last + 1
    return out[:count]


@kernel
def remove_skew_and_curvature(points: np.ndarray) -> np.ndarray:
    """Fit y = curvature x^2 + skew x + offset to the extrema by EM, and remove the curvature and the skew.

    Tops lie on the ascender or the core line, and bottoms on the base or the descender line.
    """
    x, y = points[:, 0] - points[:, 0].mean(), points[:, 1] - points[:, 1].mean()
    skew = (x * y).mean() / ((x * x).mean() + 1)
    deskewed_y = y - skew * x
    top, height = deskewed_y.min(), max(deskewed_y.max() - deskewed_y.min(), 0.1)
    extrema = _find_extrema(points, deskewed_y, 0.1 * height)
    extremum_indices = np.nonzero(extrema)[0]
    u, v = x[extremum_indices] / height, (y[extremum_indices] - top) / height
    quadratic = u * u - (x * x).mean() / height**2
    expected = np.array([0.0, 0.35, 0.7, 1.0])
    offsets, expected_skew, curvature = expected.copy(), skew, 0.0
    responsibilities = np.zeros((len(u), 4))
    for _ in range(8):
        for i in range(len(u)):
            total = 0.05  # the outlier component
            for line in range(4):
                residual = (v[i] - curvature * quadratic[i] - skew * u[i] - offsets[line]) / _POINT_STD
                responsibilities[i, line] = math.exp(-0.5 * residual * residual) * (
                    (line < 2) == (extrema[extremum_indices[i]] < 0)
                )
                total += responsibilities[i, line]
            for line in range(4):
                responsibilities[i, line] /= total
        for line in range(4):
            offsets[line] = _estimate_coefficient(
                responsibilities[:, line], u**0, v - curvature * quadratic - skew * u, expected[line], _OFFSET_STD
            )
        weights = responsibilities.sum(1)
        residuals = v - (responsibilities * offsets).sum(1) / (weights + 1e-30)
        skew = _estimate_coefficient(weights, u, residuals - curvature * quadratic, expected_skew, _SKEW_STD)
        curvature = _estimate_coefficient(weights, quadratic, residuals - skew * u, 0.0, _CURVATURE_STD)
    y -= curvature * x * x / height
    straightened = points.copy()
    straightened[:, 0], straightened[:, 1] = x + skew * y, y - skew * x
    return straightened


@kernel
def _estimate_coefficient(
    weights: np.ndarray, basis: np.ndarray, values: np.ndarray, expected: float, prior_std: float
) -> float:
    """Return the MAP coefficient of `basis` under a Gaussian prior."""
    prior = (_POINT_STD / prior_std) ** 2
    numerator, denominator = prior * expected, prior
    for i in range(len(weights)):
        numerator += weights[i] * basis[i] * values[i]
        denominator += weights[i] * basis[i] ** 2
    return numerator / denominator


@kernel
def _find_extrema(points: np.ndarray, y: np.ndarray, prominence: float) -> np.ndarray:
    """Return -1 at each prominent top, 1 at each prominent bottom, and 0 elsewhere."""
    extrema = np.zeros(len(y), np.int64)
    top = bottom = direction = 0
    for i in range(len(y)):
        if not points[i, 2]:
            top, bottom, direction = i, i, 0
        top, bottom = i if y[i] < y[top] else top, i if y[i] > y[bottom] else bottom
        if direction <= 0 and y[i] - y[top] > prominence:
            extrema[top], direction, bottom = -1, 1, i
        elif direction >= 0 and y[bottom] - y[i] > prominence:
            extrema[bottom], direction, top = 1, -1, i
        if direction and (i + 1 == len(y) or not points[i + 1, 2]):
            extrema[bottom if direction > 0 else top] = direction
    return extrema


@kernel
def render_amap(points: np.ndarray, height: int, width: int, left: float) -> np.ndarray:
    """Normalized points, shifted right by `left` -> uint8, [height, width, PEN_CHANNELS]."""
    channels = np.zeros((height, width, PEN_CHANNELS), np.float32)
    first = 0
    for last in range(len(points)):
        if last + 1 < len(points) and points[last + 1, 2]:
            continue
        xs, ys = points[first : last + 1, 0], points[first : last + 1, 1]
        dot_weight = min(2 - math.hypot(xs.max() - xs.min(), ys.max() - ys.min()) / _DOT_SIZE, 1)
        for channel in range(PEN_CHANNELS if dot_weight > 0 else 0):  # a dot has every orientation
            _splat(channels, xs.mean() + left, ys.mean(), channel, 3 * dot_weight)
        for i in range(first, last + (last > first)):
            x, y = points[i, 0] + left, points[i, 1]
            before, after = points[max(i - 2, first)], points[min(i + 2, last)]
            orientation = math.atan2(after[1] - before[1], after[0] - before[0]) % math.pi * 4 / math.pi
            _splat(channels, x, y, int(orientation) % 4, _STEP * (1 - orientation % 1))
            _splat(channels, x, y, (int(orientation) + 1) % 4, _STEP * (orientation % 1))
            before, after = points[max(i - 4, first)], points[min(i + 4, last)]
            ax, ay, bx, by = points[i, 0] - before[0], y - before[1], after[0] - points[i, 0], after[1] - y
            if first < i < last:
                _splat(channels, x, y, 4, 0.4 * _STEP * abs(math.atan2(ax * by - ay * bx, ax * bx + ay * by)))
        first = last + 1
    return (np.minimum(channels, 1) * 255).astype(np.uint8)


@inline_kernel
def _splat(channels: np.ndarray, x: float, y: float, channel: int, amount: float) -> None:
    for row in range(max(int(y) - 1, 0), min(int(y) + 2, channels.shape[0])):
        for column in range(max(int(x) - 1, 0), min(int(x) + 2, channels.shape[1])):
            weight = max(1.5 - abs(row + 0.5 - y), 0) * max(1.5 - abs(column + 0.5 - x), 0)
            channels[row, column, channel] += 0.25 * amount * weight
