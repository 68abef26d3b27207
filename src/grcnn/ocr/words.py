"""From a recognized line to its words: spaces, boxes and confidences."""

from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from grcnn.ocr.document import Word
from grcnn.ocr.geometry import slice_quad, to_polygon

if TYPE_CHECKING:
    from grcnn.read.results import LineResult

_TEXT_FRACTION = 0.75  # of a crop's height, roughly
_MAX_PLAIN_CLUTTER = 0.1
_MIN_PRINT_SCORE = 0.9  # below it, a line is handwritten or degraded, and its gaps are unreliable
# Fitted by maximum likelihood on 43,000 pairs of characters of rendered PDF pages and scanned receipts.
_SPACE_WEIGHTS, _SPACE_BIAS = np.array([0.76, 0.78, 3.4, 5.4]), -1.5


class WordFrames(NamedTuple):
    """The recognizer's output for a word, which field grammars decode again."""

    log_probabilities: np.ndarray  # [frames, labels]
    boundaries: np.ndarray  # [characters + 1] frame indices


class RecognizedLine(NamedTuple):
    words: list[Word]
    frames: list[WordFrames]


class LineCrop(NamedTuple):
    quad: np.ndarray
    pixels: np.ndarray
    margin: float  # at each end, as a fraction of the width of `quad`
    result: LineResult

    @property
    def score(self) -> float:
        """The text's probability per character, discounted by the probability that the crop is no upright line."""
        result = self.result
        return result.confidence ** (1 / len(result.text)) * (1 - result.unreadable_probability) if result.text else 0.0

    @property
    def has_plain_background(self) -> bool:
        return measure_clutter(self.pixels) <= _MAX_PLAIN_CLUTTER


def measure_clutter(pixels: np.ndarray) -> float:
    """The spread of the lighter half of uint8 `pixels`, relative to their contrast. It is near 0 for ink on paper."""
    ink, median, light = np.bincount(pixels.ravel()).cumsum().searchsorted(pixels.size * np.array([0.02, 0.5, 0.9]))
    return float((light - median) / max(light - ink, 1))


def split_words(crop: LineCrop, space_label: int | None) -> RecognizedLine:
    result, width = crop.result, crop.pixels.shape[1]
    indices = np.flatnonzero([not character.isspace() for character in result.text])
    is_space = np.diff(indices) > 1
    if space_label and len(is_space) and crop.score >= _MIN_PRINT_SCORE and crop.has_plain_background:
        is_space = _revise_spaces(crop, indices, space_label)
    groups = np.split(indices, np.flatnonzero(is_space) + 1)
    spans = [result.character_spans[group] for group in groups]
    fractions = (_locate_words(crop.pixels, spans) / width * (1 + 2 * crop.margin) - crop.margin).clip(0, 1)
    frame_count = len(result.log_probabilities)
    line = RecognizedLine([], [])
    starts, ends = np.array([(span.min(), span.max()) for span in spans]).T
    # The line's calibrated probability is factored over its words, by the uncertainty of their characters.
    doubts = np.array([-np.log(result.character_confidences[group].clip(1e-3, 0.999)).sum() for group in groups])
    confidences = (result.confidence ** (doubts / doubts.sum())).round(4).tolist()
    for group, span, (left, right), confidence in zip(groups, spans, fractions, confidences, strict=True):
        text = "".join(result.text[index] for index in group)
        line.words.append(Word(text, confidence, to_polygon(slice_quad(crop.quad, left, right))))
        # A word takes the frames up to the middle of each space beside it.
        first = (span.min() + ends[ends <= span.min()].max(initial=-span.min())) / 2
        last = (span.max() + starts[starts >= span.max()].min(initial=2 * width - span.max())) / 2
        boundaries = np.rint(np.array([first, *np.sort(span[:, 0])[1:], last]) / width * frame_count).astype(int)
        line.frames.append(WordFrames(result.log_probabilities, boundaries.clip(0, frame_count)))
    return line


def _revise_spaces(crop: LineCrop, indices: np.ndarray, space_label: int) -> np.ndarray:
    """For each two consecutive characters at `indices` of the text, whether a space separates them.

    The language model knows little of the spaces in code and numbers. A logistic model weighs its decision against
    the network's probability of a space, and the gap in the ink.
    """
    result, is_decoded = crop.result, np.diff(indices) > 1
    height, width = _TEXT_FRACTION * len(crop.pixels), crop.pixels.shape[1]
    centers = result.character_spans[indices].mean(1)
    if (np.diff(centers) < 0).any() or is_decoded.all():  # right-to-left text, or letters with nothing to compare
        return is_decoded
    runs, gaps = _find_blank_runs(crop.pixels, 0.45, 0.5), np.zeros(len(indices) + 1)
    positions = np.searchsorted(centers, runs.mean(1) + _estimate_lag(crop.pixels, result.character_spans))
    np.maximum.at(gaps, positions, (runs[:, 1] - runs[:, 0]) / height)
    is_underscore = np.array([result.text[index] == "_" for index in indices])  # whose ink is below the runs
    gaps = np.where(is_underscore[:-1] | is_underscore[1:], 0, gaps[1:-1])
    spaces = np.exp(result.log_probabilities[:, space_label])
    frames = (centers / width * len(spaces)).astype(int).clip(0, len(spaces) - 1)
    absent = np.concatenate([[0], np.log1p(-spaces.clip(0, 0.999)).cumsum()])
    probabilities = (-np.expm1(absent[frames[1:] + 1] - absent[frames[:-1]])).clip(1e-4, 0.999)
    excess = (gaps - np.quantile(gaps[~is_decoded], 0.9)).clip(-0.3, 0.7)
    features = np.log(probabilities / (1 - probabilities)), is_decoded, gaps.clip(0, 1), excess
    return _SPACE_WEIGHTS @ np.array(features) + _SPACE_BIAS > 0


def _estimate_lag(pixels: np.ndarray, spans: np.ndarray) -> float:
    """The text is centered in the crop, which shows how far the CTC marks lag behind it."""
    max_lag = 0.3 * _TEXT_FRACTION * len(pixels)
    return float(np.clip((spans.min() + spans.max() - pixels.shape[1]) / 2, -max_lag, max_lag))


def _find_blank_runs(pixels: np.ndarray, above: float, below: float) -> np.ndarray:
    """The [N, 2] ranges of columns without ink, from `above` to `below` the center line, in text heights."""
    top, bottom = (round(len(pixels) * (0.5 + _TEXT_FRACTION * offset)) for offset in (-above, below))
    contrast = np.abs(pixels[top:bottom].astype(np.int16) - np.median(pixels)).max(0)
    is_blank = contrast < 0.4 * np.quantile(contrast, 0.9)
    return np.flatnonzero(np.diff(is_blank, prepend=False, append=False)).reshape(-1, 2)


def _locate_words(pixels: np.ndarray, spans: list[np.ndarray]) -> np.ndarray:
    """The [words, 2] left and right edges in `pixels`, given the [characters, 2] spans of each word.

    CTC marks one frame somewhere in each character, so each space moves to the widest run of blank columns nearby.
    """
    (crop_height, width), edges = pixels.shape, np.array([(span.min(), span.max()) for span in spans])
    height, runs = _TEXT_FRACTION * crop_height, _find_blank_runs(pixels, 0.35, 0.35)
    edges -= _estimate_lag(pixels, edges)
    order = np.argsort(edges[:, 0], kind="stable")  # right-to-left text comes in logical order
    for previous, following in pairwise(order):
        center = (edges[previous, 1] + edges[following, 0]) / 2
        distances = np.maximum(np.maximum(runs[:, 0] - center, center - runs[:, 1]), 0)
        is_between = (edges[previous, 0] < runs[:, 0]) & (runs[:, 1] < edges[following, 1])
        scores = np.where(is_between, runs[:, 1] - runs[:, 0] - 0.3 * distances - distances**2 / height, -np.inf)
        if scores.max(initial=-np.inf) > 0.08 * height:
            edges[previous, 1], edges[following, 0] = runs[scores.argmax()]
    # The line ends at the first clear gap beyond its outer characters, even if the detection goes on.
    gaps = runs[(runs[:, 1] - runs[:, 0] > 0.25 * height) | (runs[:, 0] == 0) | (runs[:, 1] == width)]
    start, end = edges[order[0], 0], edges[order[-1], 1]
    gap_ends, gap_starts = gaps[gaps[:, 0] < start, 1], gaps[gaps[:, 1] > end, 0]
    max_start = min(start + 0.3 * height, edges[order[0]].mean())
    min_end = max(end - 0.3 * height, edges[order[-1]].mean())
    edges[order[0], 0] = np.clip(gap_ends.max(initial=0) - 1, max(start - height, 0), max(max_start, 0))
    edges[order[-1], 1] = np.clip(gap_starts.min(initial=width) + 1, min(min_end, width), min(end + height, width))
    return edges
