"""Selects the connected components, in and around a field, that are its writing."""

import numpy as np
from scipy import ndimage

# In heights of the field.
_MAX_DOT_HEIGHT, _MAX_CAPTION_HEIGHT, _MAX_CAPTION_GAP, _BORDER_WIDTH = 0.1, 0.3, 0.25, 0.2
_MIN_DOT_COUNT = 8
_MIN_DOT_SOLIDITY = 0.7  # the fraction of its box that a dot fills; letters fill less
_MIN_STRONG_AREA = 3 / 64**2  # of a component that is writing by itself, in squared heights of the field
_MIN_MARK_SIZE, _MAX_MARK_GAP = 0.07, 0.6  # of a smaller or fainter one, such as a point, in heights of the text


def select_foreground(writing: np.ndarray, padding: int, min_contrast: int) -> tuple[np.ndarray, bool]:
    """`writing` extends `padding` pixels past the field. Return the field's mask, and whether its text overflows."""
    peak = int(writing[padding:-padding, padding:-padding].max(initial=0))
    component_map, count = ndimage.label(writing > max(min_contrast / 2, 0.25 * peak), np.ones((3, 3)))
    boxes = [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(component_map)]
    field_height = len(writing) - 2 * padding
    width = (writing.shape[1] - 2 * padding) / field_height
    left, top, right, bottom = (np.reshape(boxes, (-1, 4)).T - padding) / field_height
    heights, center_x, center_y = bottom - top, (left + right) / 2, (top + bottom) / 2
    areas, strong_areas = (
        np.bincount(labels.ravel(), minlength=count + 1)[1:] / field_height**2
        for labels in (component_map, component_map[writing > max(min_contrast, 0.45 * peak)])
    )

    def measure_gaps(selected: np.ndarray) -> np.ndarray:
        """Return each component's horizontal distance to the nearest `selected` one."""
        return np.maximum(left[:, None] - right[selected], left[selected] - right[:, None]).min(1, initial=np.inf)

    is_side = (
        (heights > 0.85) & (right - left < 0.35) & (np.minimum(abs(center_x), abs(center_x - width)) < _BORDER_WIDTH)
    )
    is_dot_like = (areas >= _MIN_DOT_SOLIDITY * heights * (right - left)) | (abs(center_y - 0.5) > 0.4)
    is_dotted_line = _find_dotted_lines(left, heights, center_y, is_dot_like, width)
    is_in_row = ~is_side & ~is_dotted_line & (center_y >= 0) & ((center_y <= 1) | (top < 1))
    is_strong, is_inside = strong_areas >= _MIN_STRONG_AREA, (center_x >= 0) & (center_x <= width)
    is_text = is_in_row & is_strong & is_inside
    if (is_text & (center_y <= 1) & (heights >= _MAX_CAPTION_HEIGHT)).any():
        is_text &= center_y <= 1  # the others may be the next line
    is_large = is_text & (heights >= _MAX_CAPTION_HEIGHT)
    # Small print along the top or the bottom is a caption, unless it is next to large writing.
    touches_edge = (heights < _MAX_CAPTION_HEIGHT) & ((center_y < 0.25) | (center_y > 1))
    is_text &= ~(touches_edge & (measure_gaps(is_large) > _MAX_CAPTION_GAP))
    if not is_text.any():
        return np.zeros(writing.shape, bool), False

    text_height = np.median(heights[is_large]) if is_large.any() else np.quantile(heights[is_text], 0.75)
    baseline = np.median(bottom[is_large if is_large.any() else is_text])
    is_in_band = (bottom > top[is_text].min() - 0.3 * text_height) & (top < baseline + 0.1 * text_height)
    is_mark = is_in_row & is_inside & is_in_band & (areas >= (_MIN_MARK_SIZE * text_height) ** 2) & (strong_areas > 0)
    gaps = measure_gaps(is_text)
    is_similar = is_in_row & is_strong & (abs(heights / text_height - 1) < 0.35)
    overflows = is_similar & ~is_inside & (gaps < 0.45 * text_height)
    is_foreground = is_text | (is_mark & ((gaps < _MAX_MARK_GAP * text_height) | (is_similar & ~touches_edge)))
    return np.concatenate([[False], is_foreground])[component_map], bool(overflows.any())


def _find_dotted_lines(
    left: np.ndarray, heights: np.ndarray, center_y: np.ndarray, is_dot_like: np.ndarray, width: float
) -> np.ndarray:
    """Select thin components of one size in a row across the field. A written point is larger, or off that row."""
    is_line = np.zeros(len(heights), bool)
    for _ in range(2):  # above and below
        is_thin = (heights <= _MAX_DOT_HEIGHT) & ~is_line
        if is_thin.sum() < _MIN_DOT_COUNT:
            break
        levels, counts = np.unique(np.round(center_y[is_thin] / 0.05), return_counts=True)
        row = is_thin & (abs(center_y - 0.05 * levels[counts.argmax()]) < 0.07)
        if row.sum() < _MIN_DOT_COUNT or np.ptp(left[row]) < 0.6 * width or is_dot_like[row].mean() < 0.7:
            break
        is_line |= row & (heights <= 1.4 * np.median(heights[row]))
    return is_line
