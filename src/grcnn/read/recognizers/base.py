"""Recognition of a batch of line crops: preprocessing, the network, decoding, TTA and calibration."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from grcnn import gtn
from grcnn.errors import InputError
from grcnn.io.images import ImageSource
from grcnn.io.parallel import map_images
from grcnn.models.configs.recognition import AsterConfig
from grcnn.models.model_config import ModelConfig
from grcnn.read.batching import run_network
from grcnn.read.decoding.attention_search import AttentionSearch
from grcnn.read.decoding.candidates import LOW_CONFIDENCE, MIN_CANDIDATE_COUNT, Candidate, Decoder, Search
from grcnn.read.decoding.char_ngram import build_prior, get_language_model
from grcnn.read.decoding.grammars import Grammar
from grcnn.read.decoding.graph_search import GraphDecoder
from grcnn.read.decoding.rejection import RejectingSearch, calibrate_confidences
from grcnn.read.decoding.tta import merge_views
from grcnn.read.results import Recognition, Trace
from grcnn.runtime.predictor import Runner
from grcnn.transforms.preprocessing import Preprocessing

DEFAULT_LM_WEIGHT = 0.5
_MAX_BATCH_LABELS = 200_000  # inputs times labels, since all of a batch's outputs are held
_MIN_CONTRAST = 3  # gray levels; a crop with a smaller range is blank


class DecodingOptions(NamedTuple):
    top: int = 1
    lm_weight: float = DEFAULT_LM_WEIGHT
    refine: bool = True  # give low-confidence lines a search, the language model and TTA
    augment: bool = True  # if false, `refine` omits TTA
    check_framing: bool = True  # handle low-confidence crops that are rotated, have wide margins or several lines


class Line(NamedTuple):
    pixels: np.ndarray  # uint8 [H, W, C]
    output: np.ndarray
    search: Search


class LineRecognizer(ABC):
    _max_batch_size = 1024
    _tta_confidence = LOW_CONFIDENCE  # below it, a line gets TTA
    _interpreted_seconds = 0.0  # of preprocessing for each image, which threads cannot share

    def __init__(self, config: ModelConfig, runner: Runner, symbols: gtn.Symbols) -> None:
        self.config, self.runner, self.symbols = config, runner, symbols
        self.preprocessing = cast(Preprocessing, config.preprocessing)
        has_attention = isinstance(runner.network_config, AsterConfig)
        self._decoder: Decoder = AttentionSearch(runner, symbols) if has_attention else GraphDecoder(symbols)
        self._get_prior = lru_cache(4)(self._build_prior)
        self.batch_size = min(self._max_batch_size, _MAX_BATCH_LABELS // len(symbols) + 1)

    def recognize_batch(
        self, images: Sequence[ImageSource], grammars: Sequence[Grammar | None], options: DecodingOptions
    ) -> list[Recognition | InputError]:
        """An image whose search exceeds a graph limit fails alone."""
        try:
            results = self._recognize(images, grammars, options)
        except gtn.GraphError as error:
            if len(images) == 1:
                limit = str(error).partition(";")[0]
                return [InputError(f"{images[0].name}: {limit}; split the image, or use a smaller grammar")]
            halves = slice(len(images) // 2), slice(len(images) // 2, None)
            return [result for half in halves for result in self.recognize_batch(images[half], grammars[half], options)]
        for index, result in enumerate(results):
            if isinstance(result, Recognition) and self.config.calibration:
                results[index] = result._replace(
                    candidates=calibrate_confidences(result.candidates, self.config.calibration)
                )
        return results

    def _recognize(
        self, images: Sequence[ImageSource], grammars: Sequence[Grammar | None], options: DecodingOptions
    ) -> list[Recognition | InputError]:
        crops = map_images(self.preprocessing.transform_input, images, self._interpreted_seconds)
        lines = self._compute_lines(
            {
                index: crop.pixels
                for index, crop in enumerate(crops)
                if not isinstance(crop, InputError) and np.ptp(crop.pixels, (0, 1)).max() >= _MIN_CONTRAST
            }
        )
        ranked = {index: self._decode_views([line], grammars[index], options) for index, line in lines.items()}
        views = {
            (index, number): view
            for index, line in lines.items()
            if options.refine and options.augment and has_low_confidence(ranked[index], self._tta_confidence)
            for number, view in enumerate(self._create_views(images[index], line, ranked[index][0]))
        }
        view_lines = defaultdict(list)
        for (index, _), line in sorted(self._compute_lines(views).items()):
            view_lines[index].append(line)
        for index, others in view_lines.items():
            ranked[index] = self._decode_views([lines[index], *others], grammars[index], options)

        results: list[Recognition | InputError] = []
        for index, crop in enumerate(crops):
            if isinstance(crop, InputError) or index not in lines:
                results.append(crop if isinstance(crop, InputError) else Recognition([], crop.box))
            else:
                candidates, line = ranked[index][: options.top], lines[index]
                results.append(
                    Recognition(candidates, crop.box, self._create_trace(line, candidates), output=line.output)
                )
        return results

    @abstractmethod
    def _create_views(self, image: ImageSource, line: Line, best: Candidate) -> list[np.ndarray]:
        """Return the TTA inputs for a low-confidence `line`."""

    def _create_trace(self, line: Line, ranked: list[Candidate]) -> Trace | None:
        return None

    def _adjust_output(self, pixels: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Return the part of one line's `output` that is decoded."""
        return output

    def _compute_lines[K](self, inputs: Mapping[K, np.ndarray]) -> dict[K, Line]:
        """Run the network. Lines with NaN or infinite outputs, as from a diverged run, are skipped."""
        lines = {}
        for keys, outputs in run_network(inputs, self.preprocessing, self.runner):
            finite = [(key, output) for key, output in zip(keys, outputs, strict=True) if output.max() < np.inf]
            if finite:
                adjusted = np.stack([self._adjust_output(inputs[key], output) for key, output in finite])
                searches = self._decoder.create_searches(adjusted, inputs[keys[0]].shape[1])
                for (key, output), search in zip(finite, searches, strict=True):
                    lines[key] = Line(inputs[key], output, search)
        return lines

    def _decode_views(
        self, views: Sequence[Line], grammar: Grammar | None, options: DecodingOptions
    ) -> list[Candidate]:
        search = views[0].search if len(views) == 1 else merge_views([view.search for view in views], self.symbols)
        early_exit = (LOW_CONFIDENCE if options.top == 1 else 1.0) * options.refine
        prior_weight = options.lm_weight * options.refine
        rejecting = RejectingSearch(
            search, self.symbols, views[0].pixels.shape[1], lambda: self._get_prior(prior_weight)
        )
        return rejecting(grammar, max(options.top, MIN_CANDIDATE_COUNT), early_exit)

    def _build_prior(self, weight: float) -> Grammar:
        if weight and (model := get_language_model(self.config)):
            return build_prior(model, self.symbols, weight)
        return Grammar(gtn.any_string(self.symbols), is_prior=True)


def has_low_confidence(ranked: Sequence[Candidate], threshold: float = LOW_CONFIDENCE) -> bool:
    return bool(ranked) and ranked[0].confidence < threshold
