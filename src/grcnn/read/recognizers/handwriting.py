"""The recognizer for LeCun et al.'s networks: handwriting and pen strokes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from grcnn.errors import InputError
from grcnn.io.images import ImageSource
from grcnn.models.configs.recognition import FRAME_PIXELS
from grcnn.read.decoding.candidates import LOW_CONFIDENCE, Candidate
from grcnn.read.decoding.grammars import Grammar
from grcnn.read.decoding.rejection import NOT_A_LINE
from grcnn.read.decoding.tta import create_handwriting_views
from grcnn.read.framing import has_several_lines
from grcnn.read.recognizers.base import DecodingOptions, Line, LineRecognizer
from grcnn.read.results import Recognition, Trace

_MIN_INK_LEVEL = 25  # of 255
_NO_INK_PENALTY = 20


class HandwritingRecognizer(LineRecognizer):
    _interpreted_seconds = 0.0006

    def _recognize(
        self, images: Sequence[ImageSource], grammars: Sequence[Grammar | None], options: DecodingOptions
    ) -> list[Recognition | InputError]:
        results = super()._recognize(images, grammars, options)
        for index, result in enumerate(results if options.check_framing and not self.config.takes_strokes else ()):
            if isinstance(result, InputError) or result.confidence >= LOW_CONFIDENCE:
                continue
            if has_several_lines(images[index].decode()):
                results[index] = result.reject(NOT_A_LINE)
        return results

    def _create_views(self, image: ImageSource, line: Line, best: Candidate) -> list[np.ndarray]:
        return [] if self.config.takes_strokes else create_handwriting_views(line.pixels)

    def _create_trace(self, line: Line, ranked: list[Candidate]) -> Trace:
        return Trace(line.pixels, line.output, self.symbols, ranked[:1])

    def _adjust_output(self, pixels: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Penalize all labels but spaces where there is no ink; an SDNN would otherwise emit digits in wide gaps."""
        network = self.runner.network_config
        if network.reader == "sdnn":
            ink = pixels[..., -network.in_channels :]
            has_ink = ink.max(0).reshape(ink.shape[1] // FRAME_PIXELS, -1).max(1) > _MIN_INK_LEVEL
            output[np.ix_(~np.convolve(has_ink, [True] * 3, "same"), self._visible_labels)] -= _NO_INK_PENALTY
        return output

    @cached_property
    def _visible_labels(self) -> np.ndarray:
        return np.array([label for label, name in self.symbols.items() if not name.isspace()], int)
