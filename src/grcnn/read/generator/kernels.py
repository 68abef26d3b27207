"""The loops over pixels. They draw no random numbers. Images are float32 [channels, height, width], from 0 to 1."""

import math

import numpy as np

from grcnn.utils.jit import inline_kernel, kernel

f32, u64 = np.float32, np.uint64


@kernel
def measure_side_gaps(ink: np.ndarray, top: int, band: int) -> np.ndarray:
    """The distance from the left edge to the ink in four bands above the baseline, then from the right edge."""
    height, width = ink.shape
    gaps = np.empty(8, np.uint8)
    for side in range(8):
        gaps[side] = min(width, 255)
    for y in range(height):
        level = min(max(-(top + y) // band, 0), 3)
        for x in range(width):
            if ink[y, x] > 64:
                gaps[level] = min(gaps[level], x)
                gaps[4 + level] = min(gaps[4 + level], width - 1 - x)
    return gaps


@kernel
def downsample_glyph(ink: np.ndarray, size: int) -> np.ndarray:
    """The mean ink in each of `size` by `size` overlapping cells."""
    height, width = ink.shape
    cells = np.zeros((size, size), f32)
    for row in range(size if ink.size else 0):
        y0, y1 = max(int((row - 0.3) * height / size), 0), min(int((row + 1.3) * height / size) + 1, height)
        for column in range(size):
            x0, x1 = max(int((column - 0.3) * width / size), 0), min(int((column + 1.3) * width / size) + 1, width)
            for y in range(y0, y1):
                for x in range(x0, x1):
                    cells[row, column] += ink[y, x] / (255 * (y1 - y0) * (x1 - x0))
    return cells


@kernel
def estimate_stroke_width(ink: np.ndarray) -> float:
    """Twice the area over the perimeter."""
    area, edge = 0.0, 1e-6
    height, width = ink.shape
    for y in range(height + 1):
        for x in range(width + 1):
            here = float(ink[y, x]) if y < height and x < width else 0.0
            above = float(ink[y - 1, x]) if y > 0 and x < width else 0.0
            before = float(ink[y, x - 1]) if x > 0 and y < height else 0.0
            area += here
            edge += math.sqrt((here - above) ** 2 + (here - before) ** 2)
    return 2 * area / edge


@inline_kernel
def _sample_bilinear(values: np.ndarray, x: float, y: float) -> np.float32:
    """Bilinear, for 0 <= x < width - 1 and 0 <= y < height - 1."""
    column, row = np.int32(x), np.int32(y)
    dx, dy = f32(x) - f32(column), f32(y) - f32(row)
    x0, y0, x1, y1 = u64(column), u64(row), u64(column + 1), u64(row + 1)
    upper = f32(values[y0, x0]) + dx * (f32(values[y0, x1]) - f32(values[y0, x0]))
    lower = f32(values[y1, x0]) + dx * (f32(values[y1, x1]) - f32(values[y1, x0]))
    return upper + dy * (lower - upper)


@kernel
def blit_scaled_glyph(canvas: np.ndarray, ink: np.ndarray, left: int, top: int, scale: float) -> None:
    """Put a glyph on a canvas, as far as it fits."""
    height, width = ink.shape
    if scale != 1:
        padded = np.zeros((height + 3, width + 3), np.uint8)
        blit_glyph(padded, ink, 1, 1)
        ink = np.empty((int(height * scale + 0.5), int(width * scale + 0.5)), np.uint8)
        for y in range(ink.shape[0]):
            for x in range(ink.shape[1]):
                ink[y, x] = _sample_bilinear(padded, (x + 0.5) / scale + 0.5, (y + 0.5) / scale + 0.5)
    blit_glyph(canvas, ink, left, top)


@inline_kernel
def blit_glyph(canvas: np.ndarray, ink: np.ndarray, left: int, top: int) -> None:
    for y in range(max(0, -top), min(ink.shape[0], canvas.shape[0] - top)):
        for x in range(max(0, -left), min(ink.shape[1], canvas.shape[1] - left)):
            row, column = u64(top + y), u64(left + x)
            canvas[row, column] = min(canvas[row, column] + ink[u64(y), u64(x)], 255)


@kernel
def warp_layer(canvas: np.ndarray, view: tuple[float, ...], height: int, width: int, samples: int) -> np.ndarray:
    """Resamples `canvas` to [1, height, width]. `view` comes from `Crop.compute_inverse_map`."""
    a, b, c, d, e, f, g, h, i, curvature, bow, wave, center_x, center_y = view
    out = np.zeros((1, height, width), f32)
    us, vs = np.empty(width, f32), np.empty(width, f32)
    right, bottom, fraction = f32(canvas.shape[1] - 1), f32(canvas.shape[0] - 1), f32(1 / (255 * samples))
    for row in range(height):
        for sample in range(samples):
            x, y = (sample + 0.5) / samples, row + (sample + 0.5) / samples
            u0, v0, w0 = f32(a * x + b * y + c), f32(d * x + e * y + f), f32(g * x + h * y + i)
            for column in range(width):
                inverse_depth = f32(1) / (w0 + f32(g) * f32(column))
                u = (u0 + f32(a) * f32(column)) * inverse_depth
                us[column] = u
                vs[column] = (v0 + f32(d) * f32(column)) * inverse_depth - (f32(bow) + f32(wave) * u) * u * u
            if curvature != 0:
                for column in range(width):
                    along, up = f32(curvature) * us[column], f32(1) - f32(curvature) * vs[column]
                    us[column] = math.atan2(along, up) / f32(curvature)
                    vs[column] = (f32(1) - math.sqrt(along * along + up * up)) / f32(curvature)
            for column in range(width):
                u, v = us[column] + f32(center_x - 0.5), vs[column] + f32(center_y - 0.5)
                if 0 <= u < right and 0 <= v < bottom:
                    out[0, row, column] += fraction * _sample_bilinear(canvas, u, v)
    return out


@kernel
def sample_texture(tile: np.ndarray, view: tuple[float, ...], height: int, width: int) -> np.ndarray:
    """A view of a uint8 [channels, 257, 257] tile, mirrored without end, from -1 to 1."""
    a, b, c, d, e, f = view
    out = np.empty((len(tile), height, width), f32)
    us, vs = np.empty(width, f32), np.empty(width, f32)
    for row in range(height):
        u0, v0 = f32(b * row + c), f32(e * row + f)
        for column in range(width):
            u, v = (u0 + f32(a) * f32(column)) * f32(1 / 512), (v0 + f32(d) * f32(column)) * f32(1 / 512)
            us[column], vs[column] = abs(u - np.rint(u)) * f32(511.9), abs(v - np.rint(v)) * f32(511.9)
        for channel in range(len(tile)):
            values = tile[channel]
            for column in range(width):
                out[channel, row, column] = _sample_bilinear(values, us[column], vs[column]) * f32(2 / 255) - f32(1)
    return out


@kernel
def make_gradient(dx: float, dy: float, offset: float, height: int, width: int) -> np.ndarray:
    """A slope that is `offset` at the center, held between -1 and 1."""
    out = np.empty((1, height, width), f32)
    for row in range(height):
        start = f32(offset + dy * (row - height / 2) - dx * width / 2)
        for column in range(width):
            out[0, row, column] = min(max(start + f32(dx) * f32(column), f32(-1)), f32(1))
    return out


@kernel
def composite_color(
    image: np.ndarray, mask: np.ndarray, color: tuple[float, ...], field: np.ndarray, amplitude: tuple[float, ...]
) -> None:
    """Where `mask` is, cover the image with `color + amplitude * field`."""
    cover = mask.ravel()
    for channel in range(len(image)):
        values, change = image[channel].ravel(), field[min(channel, len(field) - 1)].ravel()
        middle, scale = f32(color[channel]), f32(amplitude[channel])
        for index in range(len(values)):
            values[index] += cover[index] * (middle + scale * change[index] - values[index])


@kernel
def combine_shifted_copies(image: np.ndarray, taps: np.ndarray, use_maximum: bool) -> np.ndarray:
    """The sum or maximum of shifted copies. `taps` is float32 [n, 3]: dx, dy and weight."""
    channels, height, width = image.shape
    pad_x = pad_y = 0
    for tap in range(len(taps)):
        pad_x, pad_y = max(pad_x, abs(int(taps[tap, 0]))), max(pad_y, abs(int(taps[tap, 1])))
    stride = width + 2 * pad_x
    padded, out = np.empty((height + 2 * pad_y) * stride, f32), np.empty_like(image)
    for channel in range(channels):
        for row in range(height + 2 * pad_y):
            y, start = u64(min(max(row - pad_y, 0), height - 1)), row * stride
            for x in range(width):
                padded[u64(start + pad_x + x)] = image[channel, y, x]
            for x in range(pad_x):
                padded[start + x] = image[channel, y, 0]
                padded[start + pad_x + width + x] = image[channel, y, width - 1]
        total = np.zeros(height * stride - 2 * pad_x, f32)
        for tap in range(len(taps)):
            moved, weight = padded[(pad_y - int(taps[tap, 1])) * stride + pad_x - int(taps[tap, 0]) :], taps[tap, 2]
            if use_maximum:
                for index in range(len(total)):
                    total[index] = max(total[index], weight * moved[index])
            else:
                for index in range(len(total)):
                    total[index] += weight * moved[index]
        for row in range(height):
            for x in range(width):
                out[channel, row, x] = total[u64(row * stride + x)]
    return out


@kernel
def resize_bilinear(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Bilinear."""
    channels, old_height, old_width = image.shape
    out, line = np.empty((channels, height, width), f32), np.empty(old_width + 1, f32)
    before, dx = np.empty(width, np.uint32), np.empty(width, f32)
    for column in range(width):
        x = max((column + 0.5) * old_width / width - 0.5, 0.0)
        before[column], dx[column] = int(x), x - int(x)
    for channel in range(channels):
        for row in range(height):
            y = max((row + 0.5) * old_height / height - 0.5, 0.0)
            upper, lower, dy = image[channel, int(y)], image[channel, min(int(y) + 1, old_height - 1)], f32(y % 1)
            for column in range(old_width):
                line[column] = upper[column] + dy * (lower[column] - upper[column])
            line[old_width] = line[old_width - 1]
            for column in range(width):
                index = before[column]
                out[channel, row, column] = line[index] + dx[column] * (line[index + u64(1)] - line[index])
    return out


@kernel
def apply_exposure(
    image: np.ndarray, gain: tuple[float, ...], haze: float, light: np.ndarray, unevenness: float
) -> None:
    field = light.ravel()
    for channel in range(len(image)):
        values, factor = image[channel].ravel(), f32(gain[channel])
        for index in range(len(values)):
            values[index] = values[index] * factor * (f32(1) + f32(unevenness) * field[index]) + f32(haze)


@kernel
def add_noise(image: np.ndarray, noise: np.ndarray, strength: float) -> None:
    """Mostly the same in every channel, as it is after a camera has smoothed the colors."""
    for channel in range(len(image)):
        values, channel_noise = image[channel].ravel(), noise[1009 * (channel + 1) :]
        for index in range(len(values)):
            values[index] += f32(strength) * (noise[index] + f32(0.3) * channel_noise[index])


@kernel
def write_bytes(image: np.ndarray, out: np.ndarray) -> None:
    """Into uint8 [height, width, channels]."""
    channels, flat = len(image), out.ravel()
    for channel in range(channels):
        values = image[channel].ravel()
        for index in range(len(values)):
            flat[u64(index * channels + channel)] = min(max(values[index] * f32(255) + f32(0.5), f32(0)), f32(255))
