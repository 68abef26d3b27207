"""Region proposals for a cheque's amount: groups of connected components, each with its network input."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from grcnn.io.annotations.boxes import Box
from grcnn.models.configs.recognition import REGION_SIZE
from grcnn.read.forms.line_removal import find_long_runs, remove_lines
from grcnn.transforms.deskew import estimate_skew, extract_deskewed_region, map_box_to_scan
from grcnn.transforms.ink import compute_black_tophat, ensure_dark_on_light, extract_ink, stretch_contrast
from grcnn.utils.jit import kernel

MAX_PROPOSAL_COUNT = 40
# In pixels of a page that is 960 wide.
_BACKGROUND_RADIUS, _MIN_LINE_WIDTH, _MIN_LINE_HEIGHT, _MIN_HEIGHT, _MAX_HEIGHT = 5, 64, 20, 11, 100
_WEAK_THRESHOLD, _STRONG_THRESHOLD = 55, 100  # for hysteresis thresholding, of 255
_GAPS = (0.35, 0.9, 1.8)  # in heights: between the characters of a word, of widely spaced writing, and of a line
_MAX_COMPONENT_COUNT, _MAX_ASPECT_RATIO = 3000, 14
_CONTEXT_COLUMNS, _CONTEXT_WIDTH = 56, 156  # of the context on each side of a region: in the view, and on the page


class RegionProposals(NamedTuple):
    views: np.ndarray  # uint8 [R, 32, 160, 2]: the context, and the ink alone
    boxes: list[Box]  # on the page
    view_boxes: list[Box]  # what the views of the ink span


def propose_regions(page: np.ndarray) -> RegionProposals:
    """`page` is uint8 [H, 960]."""
    ink, size = (
        stretch_contrast(compute_black_tophat(ensure_dark_on_light(page), _BACKGROUND_RADIUS)),
        (page.shape[1], len(page)),
    )
    skew = estimate_skew(ink > _STRONG_THRESHOLD)
    if abs(skew) * size[0] > 3:
        ink = extract_deskewed_region(Image.fromarray(ink), (0, 0, *size), skew, size, 0)
    else:
        skew = 0.0
    dark = ink > _WEAK_THRESHOLD
    writing, _ = remove_lines(ink, dark, find_long_runs(dark, _MIN_LINE_WIDTH), _MIN_LINE_HEIGHT)
    boxes = _group_components(_find_components(writing))
    ink_image, writing_image = Image.fromarray(ink), Image.fromarray(writing)
    views, view_boxes = np.zeros((len(boxes), *REGION_SIZE, 2), np.uint8), []
    for view, box in zip(views, boxes, strict=True):
        view[..., 0] = _crop_context(ink_image, box)
        view_boxes.append(_paste_ink(writing_image, box, view[..., 1]))
    return RegionProposals(
        views, *([map_box_to_scan(box, skew, size) for box in group] for group in (boxes, view_boxes))
    )


def _find_components(writing: np.ndarray) -> np.ndarray:
    """Return the components' boxes, [N, 4], sorted by their left edges."""
    component_map, count = ndimage.label(writing > _WEAK_THRESHOLD, np.ones((3, 3)))
    strong_counts = np.bincount(component_map[writing > _STRONG_THRESHOLD], minlength=count + 1)[1:]
    spans = ndimage.find_objects(component_map)
    strongest = [
        spans[index]
        for index in np.argsort(-strong_counts, kind="stable")[:_MAX_COMPONENT_COUNT]
        if strong_counts[index] >= 2
    ]
    boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in strongest], np.int64).reshape(-1, 4)
    boxes = boxes[boxes[:, 3] - boxes[:, 1] <= _MAX_HEIGHT]
    return boxes[np.argsort(boxes[:, 0], kind="stable")]


def _group_components(components: np.ndarray) -> list[Box]:
    """Return the tallest boxes of words, lines, and lines without an end word, which may be a caption."""
    words, *wider = (_link_components(components, gap) for gap in _GAPS)
    boxes = set()
    for group_ids in (words, *wider):
        for group_id in np.unique(group_ids):
            members = np.flatnonzero(group_ids == group_id)
            group, word_ids = components[members], words[members]
            for part in (group, group[word_ids != word_ids[0]], group[word_ids != word_ids[-1]])[
                : 1 + 2 * (word_ids[0] != word_ids[-1])
            ]:
                boxes.add((*part[:, :2].min(0).tolist(), *part[:, 2:].max(0).tolist()))
    sizes = {box: (box[2] - box[0], box[3] - box[1]) for box in sorted(boxes)}
    plausible = [
        box
        for box, (width, height) in sizes.items()
        if _MIN_HEIGHT <= height <= _MAX_HEIGHT and 0.2 < width / height < _MAX_ASPECT_RATIO
    ]
    return sorted(plausible, key=lambda box: -min(sizes[box][1], sizes[box][0] / 2))[:MAX_PROPOSAL_COUNT]


@kernel
def _link_components(components: np.ndarray, gap: float) -> np.ndarray:
    """Return each component's group id. Components on one line are linked if less than `gap` heights apart."""
    group_ids = np.arange(len(components))
    for i in range(len(components)):
        for j in range(i + 1, len(components)):
            if components[j, 0] - components[i, 2] > gap * _MAX_HEIGHT:
                break
            first, second = components[i, 3] - components[i, 1], components[j, 3] - components[j, 1]
            tall, short = max(first, second), min(first, second)
            intersection = min(components[i, 3], components[j, 3]) - max(components[i, 1], components[j, 1])
            is_same_line = intersection > 0.5 * short or (
                4 * short < tall and intersection > -0.15 * tall
            )  # a dot may lie just outside
            if is_same_line and components[j, 0] - components[i, 2] < gap * tall:
                kept, merged = min(group_ids[i], group_ids[j]), max(group_ids[i], group_ids[j])
                for k in range(merged, len(group_ids) if kept != merged else 0):
                    group_ids[k] = kept if group_ids[k] == merged else group_ids[k]
    return group_ids


def _crop_context(ink: Image.Image, box: Box) -> np.ndarray:
    """Return the context of `box`, which fills the middle columns whatever its width."""
    left, top, right, bottom = box
    unit = min(max(bottom - top, 20), 36)
    edges = [left - _CONTEXT_WIDTH, left, right, right + _CONTEXT_WIDTH]
    columns = zip(
        edges, edges[1:], (_CONTEXT_COLUMNS, REGION_SIZE[1] - 2 * _CONTEXT_COLUMNS, _CONTEXT_COLUMNS), strict=False
    )
    crops = [(ink.crop((a, top - 0.8 * unit, b, bottom + 0.5 * unit)), width) for a, b, width in columns]
    return np.hstack(
        [np.asarray(crop.resize((width, REGION_SIZE[0]), Image.Resampling.BILINEAR)) for crop, width in crops]
    )


def _paste_ink(ink: Image.Image, box: Box, out: np.ndarray) -> Box:
    """Center the ink of `box` in `out`, condensed by at most 25%. Return the box that `out` spans."""
    left, top, right, bottom = box
    margin = round(0.1 * (bottom - top)) + 1
    crop = ink.crop((left - margin, top - margin, right + margin, bottom + margin))
    height = max(4, min(REGION_SIZE[0] - 2, round(REGION_SIZE[1] / 0.75 * crop.height / crop.width)))
    width = max(1, min(REGION_SIZE[1], round(height * crop.width / crop.height)))
    y, x = (REGION_SIZE[0] - height) // 2, (REGION_SIZE[1] - width) // 2
    out[y : y + height, x : x + width] = crop.resize((width, height), Image.Resampling.BILINEAR)
    out[y : y + height, x : x + width] = extract_ink(255 - out[y : y + height, x : x + width])
    padding = x * crop.width / width + margin
    return left - padding, top, right + padding, bottom
