"""Crops the fields of a scanned form: deskewed, without ruled lines, and with the gaps between comb cells removed."""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
from PIL import Image
from scipy import ndimage

from grcnn.errors import InputError
from grcnn.io.annotations.boxes import Box
from grcnn.read.forms.foreground import select_foreground
from grcnn.read.forms.line_removal import find_long_runs, remove_lines, restore_touching_strokes
from grcnn.read.forms.schema import Form
from grcnn.transforms.deskew import estimate_skew, extract_deskewed_region, map_box_to_scan
from grcnn.transforms.ink import MAX_ASPECT_RATIO, compute_black_tophat, is_light_on_dark, stretch_contrast

_SKEW_SIDE = 1000
# In pixels of a field that is scaled to `_HEIGHT`. A higher field is processed at up to `_MAX_ZOOM` times that size.
_HEIGHT, _PADDING, _BACKGROUND_RADIUS, _MIN_LINE_WIDTH, _MIN_TICK_HEIGHT = 64, 24, 9, 30, 10
_MIN_CONTRAST, _MIN_TEXT_HEIGHT = 36, 8  # gray levels, and pixels of height, under which a field is blank
_MAX_LINE_THICKNESS = 18
_MAX_ZOOM, _MIN_CELL_SIDE_COUNT = 4, 4


class FieldCrop(NamedTuple):
    image: Image.Image  # dark on white; all white, if the field is blank
    box: Box  # on the scan
    columns: np.ndarray  # the scan's x for each column of `image`
    overflows: bool


def extract_fields(page: Image.Image, form: Form, name: str) -> Iterator[FieldCrop]:
    page = page.convert("L")
    small = np.array(page.reduce(max(1, max(page.size) // _SKEW_SIDE)))
    if is_light_on_dark(small):
        page, small = page.point(lambda level: 255 - level), 255 - small
    skew = estimate_skew(stretch_contrast(compute_black_tophat(small, 5)) > 100)
    scale, background = np.divide(page.size, form.size or page.size), int(np.median(small))
    for field in form.fields:
        left, top, right, bottom = (np.reshape(field.box, (2, 2)) * scale).ravel().tolist()
        if not (0 <= left + right <= 2 * page.width and 0 <= top + bottom <= 2 * page.height):
            raise InputError(
                f"{name}: the field {field.name} lies outside its {page.width}x{page.height} pixels; set `size`"
            )
        if bottom - top < 4 or right - left > MAX_ASPECT_RATIO * (bottom - top):
            raise InputError(
                f"{name}: the field {field.name} is too flat to read; give boxes in pixels, or set the form's size"
            )
        yield _extract_field(page, (left, top, right, bottom), skew, background)


def _extract_field(page: Image.Image, box: Box, skew: float, background: int) -> FieldCrop:
    """A margin around `box` is included, since scans shift and writing crosses lines."""
    scan_box, box_height = map_box_to_scan(box, skew, page.size), box[3] - box[1]
    zoom = min(math.ceil(box_height / _HEIGHT), _MAX_ZOOM)  # small print in a large box keeps its resolution
    unit, padding = box_height / (zoom * _HEIGHT), zoom * _PADDING
    padded_box = cast(Box, tuple(np.add(box, padding * unit * np.array([-1, -1, 1, 1])).tolist()))
    oversampling, width = min(math.ceil(unit), 2), round((padded_box[2] - padded_box[0]) / unit)
    size = oversampling * width, oversampling * (zoom * _HEIGHT + 2 * padding)
    gray = np.array(
        Image.fromarray(extract_deskewed_region(page, padded_box, skew, size, background)).reduce(oversampling)
    )
    interior = gray[padding:-padding, padding:-padding].copy()
    if interior.size and np.quantile(interior, 0.6) < background / 3 and is_light_on_dark(interior):
        gray = np.pad(255 - interior, padding, constant_values=255 - int(np.median(interior)))
    ink = compute_black_tophat(gray, zoom * _BACKGROUND_RADIUS)
    ink -= np.minimum(ink, np.median(ink).astype(np.uint8))
    dark = ink > max(_MIN_CONTRAST / 2, 0.15 * ink.max())
    lines = _find_ruled_lines(dark, zoom)
    writing, vertical_lines = remove_lines(ink, dark, lines, zoom * _MIN_TICK_HEIGHT)
    writing = restore_touching_strokes(ink, writing, lines, zoom * _MIN_LINE_WIDTH)
    foreground, overflows = select_foreground(writing, padding, _MIN_CONTRAST)
    rows, has_ink = np.flatnonzero(foreground.any(1)), foreground.max(0)
    if not len(rows) or np.ptp(rows) < max(_MIN_TEXT_HEIGHT, zoom * _MIN_TEXT_HEIGHT / 2):
        return FieldCrop(Image.new("L", (1, 1), 255), scan_box, np.array(scan_box[:1]), False)
    margin = max(2, len(rows) // 6)
    if len(vertical_lines) >= _MIN_CELL_SIDE_COUNT:
        columns = _compact_cells(has_ink, margin, len(rows))
    else:  # a divider between dollars and cents becomes a wide gap
        columns = _trim_columns(has_ink, margin)
        columns = columns.repeat(1 + 2 * len(rows) * (np.isin(columns, vertical_lines) & ~has_ink[columns]))
    cleaned = 255 - writing * ndimage.binary_dilation(foreground, iterations=2)
    image = Image.fromarray(cleaned[max(rows[0] - margin, 0) : rows[-1] + margin + 1, columns])
    shift = (scan_box[0] + scan_box[2] - box[0] - box[2]) / 2
    return FieldCrop(image, scan_box, padded_box[0] + shift + columns * unit, overflows)


def _find_ruled_lines(dark: np.ndarray, zoom: int) -> np.ndarray:
    """Return the long horizontal runs in rows that are ruled across most of the field.

    The bar of a 7 is as long as the top of a cell, but the rest of its row is empty. Letters that merge in a coarse
    scan fill their rows, but are thick, and do not cross the whole region.
    """
    runs = find_long_runs(dark, zoom * _MIN_LINE_WIDTH)
    thin_runs = runs & ~find_long_runs(dark.T.copy(), zoom * _MAX_LINE_THICKNESS).T
    coverage, thin_coverage = (
        ndimage.maximum_filter1d(mask, 2 * zoom + 1, 0).sum(1, keepdims=True) for mask in (runs, thin_runs)
    )
    field_width = dark.shape[1] - 2 * zoom * _PADDING
    is_thin_line = (coverage > 0.6 * field_width) & (thin_coverage > 0.5 * coverage)
    return runs & (is_thin_line | (runs.mean(1, keepdims=True) > 0.98))


def _trim_columns(has_ink: np.ndarray, margin: int) -> np.ndarray:
    first, last = np.flatnonzero(has_ink)[[0, -1]]
    return np.arange(max(first - margin, 0), min(last + margin + 1, len(has_ink)))


def _compact_cells(has_ink: np.ndarray, margin: int, height: int) -> np.ndarray:
    """Return the columns to keep, so that cells are not read as separate words. An empty cell becomes a space."""
    edges = np.flatnonzero(np.diff(has_ink, prepend=False, append=False)).reshape(-1, 2)
    pitches = np.diff(edges.mean(1), prepend=edges[0].mean())
    typical_pitch = np.quantile(pitches[1:], 0.4) if len(edges) > 1 else 0
    kept = []
    for number, (start, end) in enumerate(edges):
        before = margin if number == 0 else 3 * height // 2 if pitches[number] > 1.6 * typical_pitch else height // 4
        first = edges[number - 1][1] if number else 0
        kept += [np.arange(start - before, start).clip(first), np.arange(start, end)]
    return np.concatenate([*kept, np.arange(end, min(end + margin, len(has_ink)))])
