"""The predictor of text recognizers: from images and strokes to texts."""

from __future__ import annotations  # `nn` is imported only for type checking

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, islice, repeat
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from grcnn import gtn
from grcnn.errors import InputError, UsageError
from grcnn.io.images import ImageSource, InMemoryImage
from grcnn.models.configs.recognition import AsterConfig, ChequeConfig, InkConfig, PenConfig
from grcnn.models.model_config import Calibration, ModelConfig
from grcnn.read.decoding.constraints import Constraints, GrammarCache, create_cache_key
from grcnn.read.decoding.grammar_files import PathLike, read_lexicons
from grcnn.read.decoding.grammars import Grammar, Words
from grcnn.read.recognizers.base import DEFAULT_LM_WEIGHT, DecodingOptions, LineRecognizer
from grcnn.read.recognizers.handwriting import HandwritingRecognizer
from grcnn.read.recognizers.printed import PrintedRecognizer
from grcnn.read.results import LineResult, Reading, build_line_result, build_reading
from grcnn.runtime.predictor import BasePredictor, Failure, Runner, batch_images

if TYPE_CHECKING:
    from torch import nn

_MAX_TOP = 100


class TextPredictor(BasePredictor[Reading]):
    def __init__(self, config: ModelConfig, network: nn.Module | None, runner: Runner) -> None:
        super().__init__(config, network, runner)
        self.symbols = gtn.Symbols(config.labels, first=1)
        self.default_min_confidence = (config.calibration or Calibration()).min_confidence
        self._recognizer = _get_recognizer_type(runner.network_config)(config, runner, self.symbols)
        self._grammars = GrammarCache(self.symbols, skips_code_spaces=True)

    def recognize_lines(
        self, crops: Sequence[np.ndarray], *, refine: bool = True, augment: bool = True
    ) -> list[LineResult]:
        """Read uint8 [H, W] or [H, W, 3] `crops` as they are framed, without a grammar. For CTC networks only.

        With `refine`, low-confidence lines get the language model, and with `augment` also TTA. Without `refine`,
        the best path is returned.
        """
        if isinstance(self.runner.network_config, AsterConfig | InkConfig):
            raise UsageError(f"recognize_lines needs a CTC recognizer of print, got {self.config.architecture}")
        options, results = DecodingOptions(refine=refine, augment=augment, check_framing=False), []
        for batch in batched(enumerate(crops), self._recognizer.batch_size, strict=False):
            images = [InMemoryImage(Image.fromarray(crop), f"crops[{index}]") for index, crop in batch]
            for recognition in self._recognizer.recognize_batch(images, [None] * len(images), options):
                if isinstance(recognition, InputError):
                    raise recognition
                results.append(build_line_result(recognition, self.symbols))
        return results

    def _predict_images(
        self,
        images: Iterator[ImageSource],
        top: int,
        min_confidence: float,
        lexicon: PathLike | Words | None = None,
        lexicons: PathLike | Iterable[Words] | None = None,
        pattern: str | None = None,
        lm: PathLike | None = None,
        lm_weight: float = DEFAULT_LM_WEIGHT,
        amounts: str | None = None,
        decimals: int = 2,
        fields: Any = None,
        batch_size: int | None = None,
    ) -> Iterator[tuple[ImageSource, Reading | Failure]]:
        if top > _MAX_TOP:
            raise UsageError(f"`top` is limited to {_MAX_TOP} for a text recognizer, got {top}")
        if not 0 <= lm_weight < math.inf:
            raise UsageError(f"`lm_weight` must be a finite number from 0, got {lm_weight}")
        reads_line_images = not isinstance(self.runner.network_config, ChequeConfig | PenConfig)
        if fields is not None and (lexicons is not None or not reads_line_images):
            raise UsageError("`fields` needs a model that reads images of lines, and excludes `lexicons`")
        if all(constraint is None for constraint in (lexicon, lexicons, pattern, lm, amounts)):
            amounts = self.config.amounts
        constraints = Constraints(
            lm_weight, decimals, create_cache_key(lexicon), pattern, amounts, create_cache_key(lm)
        )
        options = DecodingOptions(top, lm_weight)
        if fields is None:
            results = self._recognize_images(images, constraints, lexicons, options, min_confidence, batch_size)
        else:
            from grcnn.read.recognizers.form import FormRecognizer  # which imports SciPy

            form = FormRecognizer(self._recognizer, fields, self._grammars, constraints)
            results = (
                (page, result) for page in images for result in form.recognize_fields(page, options, min_confidence)
            )
        for image, result in results:
            yield image, Failure(image.name, str(result)) if isinstance(result, InputError) else result

    def _recognize_images(
        self,
        images: Iterator[ImageSource],
        constraints: Constraints,
        lexicons: PathLike | Iterable[Words] | None,
        options: DecodingOptions,
        min_confidence: float,
        batch_size: int | None,
    ) -> Iterator[tuple[ImageSource, Reading | InputError]]:
        grammars: Iterator[Grammar | None]
        if lexicons is None:
            grammars = repeat(self._grammars.get_grammar(constraints))
        else:
            all_images = list(images)
            images = iter(all_images)
            grammars = self._grammars.build_per_image(read_lexicons(lexicons), len(all_images), constraints)
        for batch in batch_images(images, self._recognizer.batch_size if batch_size is None else batch_size):
            recognitions = self._recognizer.recognize_batch(batch, list(islice(grammars, len(batch))), options)
            for image, recognition in zip(batch, recognitions, strict=True):
                if isinstance(recognition, InputError):
                    yield image, recognition
                else:
                    yield image, build_reading(image.name, recognition, self.symbols, min_confidence)


def _get_recognizer_type(network_config: object) -> type[LineRecognizer]:
    if isinstance(network_config, ChequeConfig):
        from grcnn.read.recognizers.cheque import ChequeRecognizer  # which imports SciPy

        return ChequeRecognizer
    return HandwritingRecognizer if isinstance(network_config, InkConfig) else PrintedRecognizer
