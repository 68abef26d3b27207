"""The recognizer for the CRNN and ASTER networks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np
from PIL import Image

from grcnn.errors import InputError
from grcnn.io.annotations.boxes import Box
from grcnn.io.images import ImageSource, InMemoryImage
from grcnn.models.configs.recognition import AsterConfig
from grcnn.read.decoding.candidates import LOW_CONFIDENCE, Candidate
from grcnn.read.decoding.ctc import compute_mean_emission_probability
from grcnn.read.decoding.grammars import Grammar
from grcnn.read.decoding.rejection import NOT_A_LINE
from grcnn.read.decoding.tta import compute_best_probability, create_print_views
from grcnn.read.framing import find_box_between_side_strips, find_content_box, has_several_lines
from grcnn.read.recognizers.base import DecodingOptions, Line, LineRecognizer, has_low_confidence
from grcnn.read.results import Recognition
from grcnn.transforms.preprocessing import Fit

_SIDEWAYS_ASPECT_RATIO = 1.5  # height over width, from which a crop may hold vertical text
_MIN_PAGE_SIDE = 256  # pixels; an implausible reading of an image this large is attributed to a page
_PLAUSIBLE_CONFIDENCE = 0.5
# Below both, for the text and for its average character, a crop is rotated even if the network does not flag it.
_UPSIDE_DOWN_CONFIDENCE, _UPSIDE_DOWN_CHARACTER_CONFIDENCE = 0.8, 0.95
# A longer text is rarely certain. From this mean probability of the frames that emit a label, its framing is kept.
_SHORT_TEXT_LENGTH, _LEGIBLE_FRAME_PROBABILITY = 16, 0.7
_MAX_TTA_LENGTH = 24  # characters; the views of longer lines rarely agree on one text
_MIN_SPLIT_HEIGHT, _MAX_SPLIT_ASPECT_RATIO, _MAX_SPLIT_CONFIDENCE = 48, 4, 0.97  # of a crop that may hold two lines
_MIN_MARGINS_HEIGHT = 96  # pixels
_MIN_HALF_CONFIDENCE = 0.3
_MIN_ROTATED_LENGTH = 3  # a rotated character often resembles another, as with 1 and -, or 6 and 9


class PrintedRecognizer(LineRecognizer):
    _tta_confidence = _PLAUSIBLE_CONFIDENCE  # on real validation crops, TTA gains nothing above it

    def _recognize(
        self, images: Sequence[ImageSource], grammars: Sequence[Grammar | None], options: DecodingOptions
    ) -> list[Recognition | InputError]:
        """A low-confidence crop is also read without wide margins, and rotated if it seems not to be upright."""
        results = super()._recognize(images, grammars, options)
        if options.check_framing:
            self._reject_two_lines(images, results)
        retries, large_indices = [], set()
        for index, result in enumerate(results if options.check_framing else ()):
            if isinstance(result, InputError) or result.output is None:
                continue
            _, _, width, height = result.span_box
            if _may_have_wide_margins(result) or height > _SIDEWAYS_ASPECT_RATIO * width:
                image = images[index].decode()
                if result.confidence < LOW_CONFIDENCE and has_several_lines(image):
                    results[index] = result.reject(NOT_A_LINE)
                if min(image.size) >= _MIN_PAGE_SIDE:
                    large_indices.add(index)
                if not self._is_legible_long_line(result, result.output):
                    retries += [(index, *retry) for retry in _iter_framings(image, result)]
        crops = [InMemoryImage(crop, images[index].name) for index, crop, _, _ in retries]
        retried = super()._recognize(crops, [grammars[index] for index, *_ in retries], options._replace(augment=False))
        alternatives = defaultdict(list)
        for (index, _, box, rotation), result in zip(retries, retried, strict=True):
            if isinstance(result, Recognition) and result.confidence:
                alternatives[index].append(result._replace(span_box=box, rotation=rotation))
        for index, result in enumerate(results):
            if isinstance(result, Recognition):
                result = _select_framing(result, alternatives[index])
                is_page = index in large_indices and result.confidence < _PLAUSIBLE_CONFIDENCE
                results[index] = result.reject(NOT_A_LINE) if is_page else result
        return results

    def _is_legible_long_line(self, result: Recognition, output: np.ndarray) -> bool:
        if result.rejection_reason or isinstance(self.runner.network_config, AsterConfig):  # its output is no logits
            return False
        is_long = len(result.candidates[0].labels) > _SHORT_TEXT_LENGTH
        return is_long and compute_mean_emission_probability(output) >= _LEGIBLE_FRAME_PROBABILITY

    def _reject_two_lines(self, images: Sequence[ImageSource], results: list[Recognition | InputError]) -> None:
        """Reject, in place, each uncertain crop whose upper and lower halves read as different plausible texts."""
        uncertain, halves = [], []
        for index, result in enumerate(results):
            if isinstance(result, Recognition) and 0 < result.confidence < _MAX_SPLIT_CONFIDENCE:
                _, _, width, height = map(int, result.span_box)
                if height >= _MIN_SPLIT_HEIGHT and width < _MAX_SPLIT_ASPECT_RATIO * height:
                    image, middle = images[index].decode(), height // 2
                    boxes = (0, 0, width, middle), (0, middle, width, height)
                    halves += [InMemoryImage(image.crop(box), images[index].name) for box in boxes]
                    uncertain.append((index, result))
        readings = super()._recognize(halves, [None] * len(halves), DecodingOptions(refine=False))
        for (index, result), pair in zip(uncertain, batched(readings, 2, strict=True), strict=True):
            texts = {
                half.candidates[0].labels
                for half in pair
                if isinstance(half, Recognition) and half.confidence >= _MIN_HALF_CONFIDENCE
            }
            if len(texts) == 2 and min(map(len, texts)) > 1:
                results[index] = result.reject(NOT_A_LINE)

    def _create_views(self, image: ImageSource, line: Line, best: Candidate) -> list[np.ndarray]:
        if self.preprocessing.fit != Fit.LINE or len(best.labels) > _MAX_TTA_LENGTH:
            return []
        saw_generated_colors = bool(self.config.language_model or self.config.spelling)
        return create_print_views(image.decode(), len(best.labels), self.preprocessing, saw_generated_colors)


def _may_have_wide_margins(result: Recognition) -> bool:
    """Scaled to the network's height, a word within wide margins can look like one certain mark."""
    is_tall = result.span_box[3] >= _MIN_MARGINS_HEIGHT
    return result.confidence < LOW_CONFIDENCE or (is_tall and len(result.candidates[0].labels) < _MIN_ROTATED_LENGTH)


def _iter_framings(image: Image.Image, result: Recognition) -> Iterator[tuple[Image.Image, Box, int]]:
    """Yield further crops of `image` to read, each with its box and its counterclockwise rotation in degrees."""
    content_box = None
    if _may_have_wide_margins(result):
        content_box = find_content_box(image) or find_box_between_side_strips(image)
    crop, box = (image.crop(content_box), content_box) if content_box else (image, (0, 0, *image.size))
    if content_box:
        yield crop, box, 0
    length = len(result.candidates[0].labels) if result.candidates else 0
    threshold = min(_UPSIDE_DOWN_CONFIDENCE, _UPSIDE_DOWN_CHARACTER_CONFIDENCE**length)
    is_suspect = result.rejection_reason == NOT_A_LINE or result.confidence < threshold
    is_tall, is_wide = (a > _SIDEWAYS_ASPECT_RATIO * b for a, b in (crop.size[::-1], crop.size))
    if is_suspect and not is_tall:
        yield crop.rotate(180), box, 180
    if is_tall or (is_suspect and not is_wide):
        yield from ((crop.rotate(angle, expand=True), box, angle) for angle in (90, 270))


def _select_framing(original: Recognition, alternatives: Sequence[Recognition]) -> Recognition:
    """Return the best reading. A rotated one is accepted only if it is confident and has no rival."""
    upright = max([original, *(item for item in alternatives if not item.rotation)], key=_get_probability)
    rotated = sorted((item for item in alternatives if item.rotation), key=_get_probability)
    if not rotated:
        return upright
    best = rotated.pop()
    labels = best.candidates[0].labels
    is_plausible = best.confidence >= _PLAUSIBLE_CONFIDENCE and len(labels) >= _MIN_ROTATED_LENGTH
    is_better = _get_probability(best) > _get_probability(upright)
    # Sideways text looks like one or two upright characters, so that reading is no rival.
    if not (is_plausible and (is_better or best.rotation != 180)) and not (
        is_better and upright.rejection_reason == NOT_A_LINE
    ):
        return upright
    rivals = [item for item in [*rotated, *[upright] * (best.rotation == 180)] if item.confidence]
    total = best.confidence + sum(item.confidence for item in rivals if item.candidates[0].labels != labels)
    candidates = [item._replace(confidence=item.confidence * best.confidence / total) for item in best.candidates]
    best = best._replace(candidates=candidates)
    return best.reject(NOT_A_LINE) if has_low_confidence(candidates) else best


def _get_probability(result: Recognition) -> float:
    """Return the network's probability of the best text, or 0 if that is empty."""
    return compute_best_probability(result.candidates) if result.confidence else 0.0
