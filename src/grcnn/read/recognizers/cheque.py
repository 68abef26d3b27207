"""Reads the amount of a whole cheque: each region proposal's lattice follows that proposal's arc in one graph.

Proposals share no arcs, so the graph is evaluated one proposal at a time. One more arc, of penalty 0, means no amount.
"""

from collections.abc import Sequence

import numpy as np

from grcnn.errors import InputError
from grcnn.io.annotations.boxes import Box
from grcnn.io.images import ImageSource
from grcnn.io.parallel import map_images
from grcnn.models.configs.recognition import REGION_SIZE
from grcnn.read.decoding.candidates import Candidate, normalize_penalties
from grcnn.read.decoding.grammars import Grammar
from grcnn.read.decoding.rejection import merge_equal_values, reject_below_floor
from grcnn.read.decoding.tta import create_handwriting_views
from grcnn.read.forms.region_proposals import RegionProposals, propose_regions
from grcnn.read.recognizers.base import DecodingOptions, Line, has_low_confidence
from grcnn.read.recognizers.handwriting import HandwritingRecognizer
from grcnn.read.results import Recognition, Trace

_MAX_DECODED_COUNT, _MIN_DECODED_PROBABILITY, _MIN_TTA_PROBABILITY = 5, 0.002, 0.05  # of a page's proposals


class ChequeRecognizer(HandwritingRecognizer):
    _max_batch_size = 16

    def _recognize(
        self, images: Sequence[ImageSource], grammars: Sequence[Grammar | None], options: DecodingOptions
    ) -> list[Recognition | InputError]:
        return [
            proposals if isinstance(proposals, InputError) else self._recognize_page(proposals, grammar, options)
            for proposals, grammar in zip(map_images(self._propose_regions, images), grammars, strict=True)
        ]

    def _adjust_output(self, pixels: np.ndarray, output: np.ndarray) -> np.ndarray:
        return super()._adjust_output(pixels, output)[..., :-1]  # the last class holds the proposal's logit

    def _propose_regions(self, image: ImageSource) -> RegionProposals:
        page, (_, _, width, height) = self.preprocessing.transform_input(image)
        proposals, scale = propose_regions(np.array(page[..., 0])), (width / page.shape[1], height / len(page)) * 2

        def scale_boxes(boxes: list[Box]) -> list[Box]:
            return list(map(tuple, (np.reshape(boxes, (-1, 4)) * scale).tolist()))

        return RegionProposals(proposals.views, scale_boxes(proposals.boxes), scale_boxes(proposals.view_boxes))

    def _decode_region(
        self, line: Line, grammar: Grammar | None, options: DecodingOptions, probability: float
    ) -> list[Candidate]:
        ranked = self._decode_views([line], grammar, options)
        if probability >= _MIN_TTA_PROBABILITY and has_low_confidence(ranked):
            context, ink = line.pixels[..., :1], line.pixels[..., 1:]
            views = (np.dstack([context, view]) for view in create_handwriting_views(ink, REGION_SIZE[1]))
            ranked = self._decode_views([line, *self._compute_lines(dict(enumerate(views))).values()], grammar, options)
        return [item._replace(confidence=probability * item.confidence) for item in ranked if item.labels]

    def _recognize_page(
        self, proposals: RegionProposals, grammar: Grammar | None, options: DecodingOptions
    ) -> Recognition:
        lines = self._compute_lines(dict(enumerate(proposals.views)))
        penalties = [-float(line.output.flat[-1]) for line in lines.values()]
        probabilities = dict(zip(lines, normalize_penalties([*penalties, 0.0]), strict=False))
        candidates = [
            (candidate, index)
            for index in sorted(lines, key=lambda index: -probabilities[index])[:_MAX_DECODED_COUNT]
            if probabilities[index] > _MIN_DECODED_PROBABILITY
            for candidate in self._decode_region(lines[index], grammar, options, probabilities[index])
        ]
        if not candidates:
            return Recognition([], (0, 0, 1, 1))
        ranked = reject_below_floor(merge_equal_values([candidate for candidate, _ in candidates]))[: options.top]
        best = next(index for candidate, index in candidates if candidate.spans is ranked[0].spans)
        scored_boxes = [(proposals.boxes[index], probability) for index, probability in probabilities.items()]
        trace = Trace(lines[best].pixels[..., 1:], lines[best].output[..., :-1], self.symbols, ranked[:1], scored_boxes)
        return Recognition(ranked, proposals.view_boxes[best], trace, proposals.boxes[best])
