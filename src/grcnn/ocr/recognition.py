"""From detected quadrilaterals to text: orientation, cropping, line recognition and filtering."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np

from grcnn.ocr.geometry import (
    box_to_quad,
    estimate_text_angle,
    get_angles,
    get_heights,
    get_widths,
    slice_quad,
    wrap_angles,
)
from grcnn.ocr.words import LineCrop, RecognizedLine, measure_clutter, split_words

if TYPE_CHECKING:
    from grcnn.detect_text.postprocessing import TextLines
    from grcnn.read.predictor import TextPredictor
    from grcnn.read.results import LineResult

_MARGINS, _SCENE_MARGINS = (0.3, 0.03), (0.1, -0.04)  # x and y, in text heights
_MIN_SCENE_CLUTTER = 0.2  # from which the surroundings of a line, such as the edge of a sign, read as characters
_MARGIN_PIXELS = 1.4  # more above and below, for the blur and the detector's error on small print
_MAX_ASPECT_RATIO = 400
_MIN_CROP_HEIGHT, _MAX_CROP_HEIGHT = 32, 64  # pixels
_BATCH_SIZE = 256
_MAX_TTA_ASPECT_RATIO = 8  # of a crop; TTA of longer lines takes a third of a page's time and gains nothing
_MIN_DIRECTION_SCORE = 0.9  # below it, a line takes the direction of the page
_PROBE_LINE_COUNT, _MAX_PROBE_ASPECT_RATIO = 5, 16
_CERTAIN_SCORE, _MIN_CERTAIN_LENGTH = 0.9, 12  # probe lines that reach both are not tried upside down
_MIN_UPRIGHT_SCORE = 0.7  # below it, other rotations are tried
_STRONG_DETECTION_SCORE = 0.75
_MIN_LINE_SCORE = 0.68  # below it, a detection on a cluttered background is not text
_MIN_PAPER_SCORE = 0.1  # the limit of that threshold for a long line on a plain background
_MAX_MARK_LENGTH, _MIN_LONE_MARK_SCORE = 2, 0.75


def recognize_page_lines(recognizer: TextPredictor, gray: np.ndarray, detections: TextLines) -> list[RecognizedLine]:
    """Read the `detections` in the [H, W] image `gray`. Those that hold no text are dropped."""
    quads, direction_scores = detections.polygons.astype(np.float64), detections.direction_scores
    if not len(quads):
        return []
    page_angle = estimate_text_angle(quads)
    quads = _align_directions(quads, page_angle, direction_scores < _MIN_DIRECTION_SCORE)
    # The longest lines go first, since they show whether the whole page is upside down.
    is_parallel = np.abs(wrap_angles(get_angles(quads) - page_angle)) < math.pi / 4
    order = np.argsort(-_get_aspect_ratios(quads) * is_parallel, kind="stable")
    kept = []
    for start in range(0, len(order), _BATCH_SIZE):
        batch = order[start : start + _BATCH_SIZE]
        crops = recognize_quads(recognizer, gray, quads[batch])
        if start == 0 and _is_upside_down(recognizer, gray, crops[:_PROBE_LINE_COUNT]):
            quads = _align_directions(quads, page_angle + math.pi, np.ones(len(quads), bool))
            crops = recognize_quads(recognizer, gray, quads[batch])
        crops = _retry_rotated_lines(recognizer, gray, crops)
        kept += [pair for pair in zip(crops, detections.scores[batch], strict=True) if _is_text(*pair)]
    # Eyes, wheels and knots read as a character or two, which need strong evidence in an image without other text.
    if all(len(crop.result.text) <= _MAX_MARK_LENGTH for crop, _ in kept):
        kept = [(crop, score) for crop, score in kept if crop.score * score >= _MIN_LONE_MARK_SCORE]
    return [split_words(crop, recognizer.symbols.find(" ")) for crop, _ in kept]


def recognize_quads(
    recognizer: TextPredictor, gray: np.ndarray, quads: Sequence[np.ndarray] | np.ndarray, *, refine: bool = True
) -> list[LineCrop]:
    """With `refine`, low-confidence lines get the language model, and short ones also TTA."""
    crops = [_crop_line(gray, quad, _MARGINS) for quad in quads]
    for index, (pixels, _) in enumerate(crops):
        if all(measure_clutter(view) >= _MIN_SCENE_CLUTTER for view in (pixels, 255 - pixels)):
            crops[index] = _crop_line(gray, quads[index], _SCENE_MARGINS)
    is_short = np.array([pixels.shape[1] < _MAX_TTA_ASPECT_RATIO * len(pixels) for pixels, _ in crops])
    results: dict[int, LineResult] = {}
    for augment in (False, True):
        indices = np.flatnonzero(is_short == augment).tolist()
        group = recognizer.recognize_lines([crops[index][0] for index in indices], refine=refine, augment=augment)
        results.update(zip(indices, group, strict=True))
    return [LineCrop(quad, *crops[index], results[index]) for index, quad in enumerate(quads)]


def _get_aspect_ratios(quads: np.ndarray) -> np.ndarray:
    return get_widths(quads) / np.maximum(get_heights(quads), 1)


def _is_upside_down(recognizer: TextPredictor, gray: np.ndarray, probes: list[LineCrop]) -> bool:
    """Whether the page's longest lines, `probes`, read better when they are rotated by 180 degrees."""
    certain = [crop.score >= _CERTAIN_SCORE and len(crop.result.text) >= _MIN_CERTAIN_LENGTH for crop in probes]
    if np.mean(certain) > 0.5:
        return False
    quads = np.roll([crop.quad for crop in probes], 2, 1)
    ends = np.minimum(_MAX_PROBE_ASPECT_RATIO / _get_aspect_ratios(quads), 1)
    heads = [slice_quad(quad, 0, end) for quad, end in zip(quads, ends, strict=True)]
    flipped = recognize_quads(recognizer, gray, heads, refine=False)
    score, flipped_score = (np.mean([crop.score for crop in crops]) for crops in (probes, flipped))
    return bool(flipped_score > max((1 + score) / 2 - 0.01, score + 0.02, _MIN_UPRIGHT_SCORE))


def _align_directions(quads: np.ndarray, angle: float, is_uncertain: np.ndarray) -> np.ndarray:
    """Start each uncertain quadrilateral at the corner that brings its direction nearest to `angle`."""
    rotations = np.stack([np.roll(quads, -shift, 1) for shift in range(4)])
    differences = np.abs(wrap_angles(get_angles(rotations) - angle))
    is_long = get_widths(quads) > 3 * get_heights(quads)
    differences[1::2, is_long] = np.inf
    differences[0] -= 0.3  # a vertical line keeps its own direction
    return rotations[differences.argmin(0) * is_uncertain, np.arange(len(quads))]


def _crop_line(gray: np.ndarray, quad: np.ndarray, margins: tuple[float, float]) -> tuple[np.ndarray, float]:
    """The rectified crop with its margins, and the margin at each end as a fraction of the width of `quad`."""
    width, height = max(float(get_widths(quad)), 1), max(float(get_heights(quad)), 1)
    margin, margin_y = margins[0] * height / width, margins[1] + min(_MARGIN_PIXELS / height, 0.2)
    columns = slice_quad(quad, -margin, 1 + margin)
    corners = columns + margin_y * (columns - columns[::-1])
    # Small text is enlarged in this one resampling; large text is sampled in full, then averaged down.
    crop_height = min(max(round(height * (1 + 2 * margin_y)), _MIN_CROP_HEIGHT), 4 * _MAX_CROP_HEIGHT)
    aspect_ratio = min(width * (1 + 2 * margin) / (height * (1 + 2 * margin_y)), _MAX_ASPECT_RATIO)
    size = max(round(crop_height * aspect_ratio), 2), crop_height
    # OpenCV limits the source to 32,767 pixels a side, so it gets the surrounding window only.
    left, top = np.clip(corners.min(0) - 3, 0, np.array(gray.shape[::-1]) - 1).astype(int)
    right, bottom = np.maximum(corners.max(0) + 4, (left + 1, top + 1)).astype(int)
    source, target = corners - (left, top) - 0.5, box_to_quad(0, 0, *size) - 0.5  # pixel centers are at integers
    matrix = cv2.getPerspectiveTransform(target.astype(np.float32), source.astype(np.float32))
    flags = (cv2.INTER_CUBIC if height < _MIN_CROP_HEIGHT else cv2.INTER_LINEAR) | cv2.WARP_INVERSE_MAP
    pixels = cv2.warpPerspective(
        gray[top:bottom, left:right], matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
    if crop_height > _MAX_CROP_HEIGHT:
        size = max(round(_MAX_CROP_HEIGHT * aspect_ratio), 2), _MAX_CROP_HEIGHT
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return pixels, margin


def _retry_rotated_lines(recognizer: TextPredictor, gray: np.ndarray, crops: list[LineCrop]) -> list[LineCrop]:
    """Read each crop that the recognizer reports as rotated in the other directions that fit its shape."""
    retries = [
        (index, np.roll(crop.quad, -shift, 0))
        for index, crop in enumerate(crops)
        if crop.result.unreadable_probability > 1 - _MIN_UPRIGHT_SCORE
        for shift in ((2,) if _get_aspect_ratios(crop.quad) > 1.5 else (1, 2, 3))
    ]
    retried, crops = recognize_quads(recognizer, gray, [quad for _, quad in retries], refine=False), list(crops)
    for (index, _), retry in zip(retries, retried, strict=True):
        if retry.score > max(crops[index].score, _MIN_UPRIGHT_SCORE) and len(retry.result.text) > 1:
            crops[index] = retry
    return crops


def _is_text(crop: LineCrop, detection_score: float) -> bool:
    """A weak detection needs a more confident reading, above all a short one, which texture easily imitates.

    A row of marks on a plain background is text even if it reads poorly, as handwriting and faded print do.
    """
    if not (length := len(crop.result.text.strip())):
        return False
    score = crop.score - 2 * max(_STRONG_DETECTION_SCORE - detection_score, 0) / math.sqrt(length)
    min_paper_score = _MIN_PAPER_SCORE + (_MIN_LINE_SCORE - _MIN_PAPER_SCORE) / math.sqrt(length)
    return score >= _MIN_LINE_SCORE or (score >= min_paper_score and crop.has_plain_background)
