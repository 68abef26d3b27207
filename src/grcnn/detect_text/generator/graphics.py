"""Marks that resemble text and are not: barcodes, icons, grids, scribbles. Each is a uint8 coverage mask."""

import math

import cv2
import numpy as np

from grcnn.detect_text.generator.sampling import Sampler


def draw_barcode(rng: Sampler, height: int, width: int) -> np.ndarray:
    """Bars, or a matrix code where the area is nearly square."""
    module_count = rng.randint(21, 41)
    shape = (module_count, module_count) if width < 1.4 * height else (1, rng.randint(50, 140))
    modules = (rng.sample_noise(*shape) > 0).astype(np.uint8) * 255
    if len(modules) > 1:
        for top, left in ((0, 0), (0, module_count - 7), (module_count - 7, 0)):
            for inset, value in enumerate((255, 0, 255)):
                modules[top + inset : top + 7 - inset, left + inset : left + 7 - inset] = value
    enlarged = cv2.resize(modules, (2 * width, 2 * height), interpolation=cv2.INTER_NEAREST)
    return cv2.resize(enlarged, (width, height), interpolation=cv2.INTER_AREA)


def draw_icon(rng: Sampler, height: int, width: int) -> np.ndarray:
    """An arrow, a figure or an emblem."""
    mask: np.ndarray = np.zeros((96, 96), np.uint8)
    kind = rng.choose_weighted({"arrow": 2, "figure": 1, "emblem": 4})
    if kind == "arrow":
        cv2.arrowedLine(mask, (12, 48), (84, 48), 255, rng.randint(6, 15), tipLength=rng.uniform(0.35, 0.6))
        mask = cv2.warpAffine(mask, cv2.getRotationMatrix2D((48, 48), 45 * rng.randrange(8), 1), (96, 96))
    elif kind == "figure":
        cv2.circle(mask, (48, 14), 9, 255, -1)
        cv2.line(mask, (48, 34), (48, 54), 255, 18)
        for start, end_y in ((32, 55), (32, 55), (56, 90), (56, 90)):
            cv2.line(mask, (48, start), (rng.randint(20, 76), end_y), 255, 8)
    else:
        for index in range(rng.randint(2, 4)):
            point_count, radius, phase = rng.choice((3, 4, 5, 6, 10, 16, 40)), 46 * 0.72**index, rng.uniform(0, 6)
            angles = phase + np.arange(point_count) * math.tau / point_count
            radii = radius * np.where(np.arange(point_count) % 2, rng.choice((1, 1, 0.5, 0.8)), 1)
            center = 48 + index * rng.uniform(-5, 5)
            points = center + np.stack([radii * np.cos(angles), radii * np.sin(angles)], 1)
            cv2.fillPoly(mask, [points.astype(np.int32)], 0 if index % 2 else 255)
    if rng.bernoulli(0.2):
        mask = 255 - cv2.copyMakeBorder(mask, 8, 8, 8, 8, cv2.BORDER_CONSTANT)
    return cv2.resize(mask, (width, height), interpolation=cv2.INTER_AREA)


def draw_lattice(rng: Sampler, height: int, width: int) -> np.ndarray:
    """One cell repeated: windows, railings, tiles, rows of lamps or goods on shelves."""
    cell = np.zeros((32, 32), np.uint8)
    kind, margin = rng.choice(("window", "window", "lamp", "railing", "cross", "icon")), rng.randint(2, 10)
    if kind == "window":
        cv2.rectangle(cell, (margin, rng.randint(1, 9)), (31 - margin, 28), 255, rng.choice((-1, -1, 2, 4)))
    elif kind == "lamp":
        cv2.circle(cell, (16, 16), 16 - margin, 255, rng.choice((-1, -1, 3)))
    elif kind == "railing":
        cell[:, :margin], cell[: rng.randint(0, 4)] = 255, 255
    elif kind == "cross":
        cv2.polylines(cell, [np.array([[0, 0], [31, 31], [31, 0], [0, 31]], np.int32)], rng.bernoulli(0.5), 255, 3)
    else:
        cell = draw_icon(rng, 32, 32)
    row_count = rng.choice((1, 1, 1, 2, 3, 5, 8))
    column_count = min(max(round(width / height * row_count * rng.log_uniform(0.8, 3)), 4), 60)
    brightness = np.clip(0.8 + rng.uniform(0, 0.4) * rng.sample_noise(row_count, column_count), 0, 1)
    return cv2.resize(np.kron(brightness, cell).astype(np.uint8), (width, height), interpolation=cv2.INTER_AREA)


def draw_scribble(rng: Sampler, height: int, width: int, thickness: int) -> np.ndarray:
    """A pen stroke: a loop around the area, a tick or a random curve."""
    mask, kind = np.zeros((height, width), np.uint8), rng.choice(("loop", "tick", "curve"))
    if kind == "loop":
        angles = np.linspace(0, rng.uniform(5.5, 7.5), 50) + rng.uniform(0, 6)
        points = 0.5 + np.stack([np.cos(angles), np.sin(angles)], 1) * np.linspace(0.48, 0.4, 50)[:, None]
    elif kind == "tick":
        points = np.array([[0.05, rng.uniform(0.4, 0.7)], [rng.uniform(0.2, 0.4), 0.95], [0.95, 0.05]])
    else:
        points = 0.5 + 0.22 * np.stack([rng.sample_noise(1, 90, 14)[0], rng.sample_noise(1, 90, 14)[0]], 1)
    cv2.polylines(mask, [(points * (width, height)).astype(np.int32)], False, 255, thickness, cv2.LINE_AA)
    return mask


def draw_chart(rng: Sampler, height: int, width: int, thickness: int) -> np.ndarray:
    """Axes with bars or curves."""
    mask, count = np.zeros((height, width), np.uint8), rng.randint(4, 20)
    cv2.rectangle(mask, (0, -thickness * rng.randint(0, 2)), (width - 1, height - 1), 255, thickness)
    has_bars = rng.bernoulli(0.5)
    for _ in range(1 if has_bars else rng.randint(1, 3)):
        points = np.array([[(index + 0.3) * width / count, rng.uniform(0.1, 0.9) * height] for index in range(count)])
        for x, y in points.astype(int).tolist():
            if has_bars:
                cv2.rectangle(mask, (x, y), (x + width // (2 * count), height), rng.choice((90, 160, 255)), -1)
            else:
                cv2.circle(mask, (x, y), 3 * thickness, 255, rng.choice((-1, thickness)))
        if not has_bars:
            cv2.polylines(mask, [points.astype(np.int32)], False, 255, thickness, cv2.LINE_AA)
    return mask


def apply_halftone(rng: Sampler, coverage: np.ndarray) -> np.ndarray:
    """Binarize with a dot screen or with random dither."""
    height, width = coverage.shape
    if rng.bernoulli(0.5):
        screen = 128 + 70 * rng.sample_noise(height, width, rng.uniform(1, 2))
    else:
        frequency = math.tau / rng.uniform(3, 8)
        rows, columns = (np.sin(frequency * np.arange(side, dtype=np.float32)) for side in (height, width))
        screen = 128 + 127 * np.outer(rows, columns)
    return (coverage > screen).astype(np.uint8) * 255
