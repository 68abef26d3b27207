"""Numba kernels that rasterize strokes, bitmaps and paper. A canvas is float32, [H, W], from 0 for no ink to 1."""

import math

import numpy as np

from grcnn.utils.jit import kernel

_POINTS_PER_SPAN = 5  # interpolated between two control points


@kernel
def interpolate_spline(control_points: np.ndarray, jitter: float, seed: int) -> np.ndarray:
    """A Catmull-Rom spline through the jittered points. A doubled point is a corner."""
    np.random.seed(seed)
    jittered = control_points.copy()
    for i in range(len(control_points)):
        doubled = (
            i > 0
            and control_points[i, 0] == control_points[i - 1, 0]
            and control_points[i, 1] == control_points[i - 1, 1]
        )
        for axis in range(2):
            jittered[i, axis] = (
                jittered[i - 1, axis] if doubled else control_points[i, axis] + jitter * np.random.randn()
            )
    out, count = np.ones((_POINTS_PER_SPAN * len(control_points), 3)), 0
    for i in range(len(control_points)):
        if not control_points[i, 2]:
            out[count, 0], out[count, 1], out[count, 2] = jittered[i, 0], jittered[i, 1], 0
            count += 1
        elif jittered[i, 0] != jittered[i - 1, 0] or jittered[i, 1] != jittered[i - 1, 1]:
            before, after = (
                i - 1 - int(control_points[i - 1, 2]),
                i + int(i + 1 < len(control_points) and control_points[i + 1, 2] > 0),
            )
            for step in range(1, _POINTS_PER_SPAN + 1):
                t = step / _POINTS_PER_SPAN
                for axis in range(2):
                    a, b, c, d = jittered[before, axis], jittered[i - 1, axis], jittered[i, axis], jittered[after, axis]
                    out[count, axis] = b + t * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a))) / 2
                count += 1
    return out[:count]


@kernel
def transform_points(points: np.ndarray, pose: tuple[float, ...], distortion: float, seed: int) -> np.ndarray:
    """Distort `points` smoothly, then apply `pose`: left, baseline, x and y scale, slant and tilt."""
    np.random.seed(seed)
    left, baseline, x_scale, y_scale, slant, tilt = pose
    waves = np.random.rand(4, 3)
    out = points.copy()
    for i in range(len(points)):
        x, y = points[i, 0], points[i, 1]
        for wave in range(4):
            coordinate = points[i, wave // 2]
            displacement = (
                distortion * waves[wave, 0] * math.sin((2 + 4 * waves[wave, 1]) * coordinate + 6.3 * waves[wave, 2])
            )
            x, y = x + displacement * (wave % 2), y + displacement * (1 - wave % 2)
        x, y = x * x_scale, (y - 1) * y_scale
        out[i, 0], out[i, 1] = left + x - slant * y, baseline + y + tilt * x
    return out


@kernel
def draw_strokes(canvas: np.ndarray, points: np.ndarray, radius: float, unevenness: float, seed: int) -> None:
    """`points` are in pixels. Their third column is the pen's pressure on its way there; at 0 it is up."""
    np.random.seed(seed)
    fading = 0.0
    for i in range(len(points)):
        x1, y1 = points[i, 0], points[i, 1]
        x0, y0 = (points[i - 1, 0], points[i - 1, 1]) if points[i, 2] else (x1, y1)
        squared = (x1 - x0) ** 2 + (y1 - y0) ** 2
        fading += (np.random.rand() ** 2 * 1.5 - fading) * min(1.0, math.sqrt(squared) / (10 * radius))
        fading *= points[i, 2] > 0
        pressure = (points[i, 2] or 1.0) * max(1 - unevenness * fading, 0.2)
        # A dot is pressed harder than a line.
        is_dot = i < 2 or not points[i - 2, 2]
        extent = radius * (0.6 + 0.4 * pressure + 0.2 * is_dot) + 0.5
        for y in range(max(int(min(y0, y1) - extent), 0), min(int(max(y0, y1) + extent) + 1, canvas.shape[0])):
            for x in range(max(int(min(x0, x1) - extent), 0), min(int(max(x0, x1) + extent) + 1, canvas.shape[1])):
                u, v = x + 0.5 - x0, y + 0.5 - y0
                t = min(max((u * (x1 - x0) + v * (y1 - y0)) / (squared + 1e-9), 0.0), 1.0)
                coverage = extent - math.sqrt((u - t * (x1 - x0)) ** 2 + (v - t * (y1 - y0)) ** 2)
                canvas[y, x] = max(canvas[y, x], min(coverage, 1.0) * pressure)


@kernel
def draw_bitmap(canvas: np.ndarray, bitmap: np.ndarray, box: tuple[float, ...], thinning: float, bend: float) -> None:
    """`box` is left, bottom, width, height, slant and tilt, in pixels."""
    left, bottom, width, height, slant, tilt = box
    rows, columns = bitmap.shape
    x_margin, y_margin = abs(slant * height) + abs(bend) * width + 1, abs(tilt * width) + 1
    samples = 2 if rows > 1.3 * height else 1
    for y in range(max(int(bottom - height - y_margin), 0), min(int(bottom + y_margin) + 1, canvas.shape[0])):
        for x in range(max(int(left - x_margin), 0), min(int(left + width + x_margin) + 1, canvas.shape[1])):
            total = 0.0
            for sample in range(samples**2):
                up = bottom - y - (sample // samples + 0.5) / samples
                x_offset = x + (sample % samples + 0.5) / samples - left - slant * up
                v = 1 - (up + tilt * x_offset) / height
                u, v = (x_offset / width + bend * 4 * v * (1 - v)) * columns - 0.5, v * rows - 0.5
                column, row = math.floor(u), math.floor(v)
                for j in range(max(row, 0), min(row + 2, rows)):
                    for i in range(max(column, 0), min(column + 2, columns)):
                        total += bitmap[j, i] * (1 - abs(u - i)) * (1 - abs(v - j))
            canvas[y, x] = max(canvas[y, x], (total / samples**2 / 255 - thinning) / (1 - thinning))


@kernel
def draw_dots(canvas: np.ndarray, dots: np.ndarray, margin: int, x_pitch: float, y_pitch: float, radius: float) -> None:
    """Add a disk for each cell of `dots`, [rows, columns], with that cell's opacity. `margin` must exceed `radius`."""
    for row in range(dots.shape[0]):
        for column in range(dots.shape[1]):
            if not dots[row, column]:
                continue
            center_x, center_y = margin + (column + 0.5) * x_pitch, margin + (row + 0.5) * y_pitch
            for y in range(int(center_y - radius - 0.5), int(center_y + radius + 1.5)):
                for x in range(int(center_x - radius - 0.5), int(center_x + radius + 1.5)):
                    coverage = radius + 0.5 - math.hypot(x + 0.5 - center_x, y + 0.5 - center_y)
                    canvas[y, x] = min(canvas[y, x] + min(max(coverage, 0.0), 1.0) * dots[row, column], 1.0)


@kernel
def add_guilloche(canvas: np.ndarray, strength: float, period: float, angle: float, seed: int) -> None:
    """The fine wavy lines of security paper."""
    np.random.seed(seed)
    height, width = canvas.shape
    x_frequency, y_frequency = math.cos(angle) / period, math.sin(angle) / period
    amplitude, frequency, phase = (
        3 * np.random.rand(),
        (0.03 + 0.25 * np.random.rand()) / period,
        6.3 * np.random.rand(),
    )
    columns = np.arange(width) * x_frequency + amplitude * np.sin(np.arange(width) * frequency + phase) + 1e4
    fan = 0.4 * np.random.randn() * y_frequency / max(width, 40 * period)
    for y in range(height):
        row = y * y_frequency + amplitude * x_frequency * period * math.sin(y * frequency)
        for x in range(width):
            position = columns[x] + row + fan * x * y
            line = abs(2 * (position - math.floor(position)) - 1)
            canvas[y, x] += strength * line * line


@kernel
def add_grain(canvas: np.ndarray, strength: float, seed: int) -> None:
    state = np.uint32(seed)
    for y in range(canvas.shape[0]):
        for x in range(canvas.shape[1]):
            state = np.uint32(state * np.uint32(1664525) + np.uint32(1013904223))
            canvas[y, x] += strength * (int(state >> 24) - int((state >> 16) & 255)) / 104
