"""The results of text recognition."""

import dataclasses
import math
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from grcnn import gtn
from grcnn.io.annotations.boxes import Box
from grcnn.io.inputs import decode_input
from grcnn.models.configs.recognition import REJECT_CHARACTER
from grcnn.read.bidi import reorder_characters, reorder_text
from grcnn.read.decoding.candidates import Candidate
from grcnn.read.decoding.ctc import compute_label_only_probability, compute_softmax
from grcnn.read.plots import Trace, draw_reading
from grcnn.transforms.amap import PEN_CHANNELS
from grcnn.utils.drawing import save_image


class Recognition(NamedTuple):
    """A recognizer's result for one input, before it is converted to text and pixels."""

    candidates: list[Candidate]
    span_box: Box  # the region that the candidates' spans are fractions of
    trace: Trace | None = None
    page_box: Box | None = None  # the location on a cheque or form
    output: np.ndarray | None = None  # the network's; None for a blank input
    rotation: int = 0  # the counterclockwise degrees by which `span_box` was rotated to be read
    empty_reason: str = "no legal text"  # the rejection reason if there is no candidate

    @property
    def confidence(self) -> float:
        return self.candidates[0].confidence if self.candidates else 0.0

    @property
    def rejection_reason(self) -> str | None:
        return self.candidates[0].rejection_reason if self.candidates else self.empty_reason

    def reject(self, reason: str) -> Self:
        best = [candidate._replace(value=None, rejection_reason=reason) for candidate in self.candidates[:1]]
        return self._replace(candidates=best + self.candidates[1:], empty_reason=reason)


class LineResult(NamedTuple):
    """What `TextPredictor.recognize_lines` returns for one crop."""

    text: str  # in logical order; empty if there is none
    confidence: float
    character_confidences: np.ndarray  # [len(text)]
    character_spans: np.ndarray  # [len(text), 2]: left and right, in pixels of the crop
    unreadable_probability: float  # that the crop is upside down, sideways or has several lines
    log_probabilities: np.ndarray  # [frames, 1 + classes]; label 0 is the blank


@dataclass(frozen=True)
class Alternative:
    text: str
    confidence: float
    value: Decimal | None = None


@dataclass(frozen=True)
class Character:
    text: str
    left: float  # in pixels of the upright image, or the units of the strokes
    right: float


@dataclass(frozen=True)
class Reading:
    input: str
    text: str | None  # None if no text is legal
    confidence: float
    rejected: bool
    top: tuple[Alternative, ...]  # the most probable texts, `text` first
    characters: tuple[Character, ...]  # in the order of `text`
    value: Decimal | None = None  # of an amount
    box: Box | None = None  # the location on a cheque or form
    field: str | None = None  # the name of a form's field
    reason: str | None = None  # for `rejected`
    trace: Trace | None = dataclasses.field(default=None, compare=False, repr=False)

    def as_dict(self) -> dict[str, Any]:
        """Values become strings, which JSON keeps exact."""
        entries = _copy_fields(self)  # `dataclasses.asdict` is ten times slower
        del entries["trace"]
        return entries | {
            "top": tuple(map(_copy_fields, self.top)),
            "characters": tuple(dict(vars(character)) for character in self.characters),
        }

    def list_predictions(self) -> list[tuple[str, float]]:
        prefix = "" if self.field is None else f"{self.field}: "
        predictions = [
            (item.text if item.value is None else f"{item.text} = {item.value}", item.confidence) for item in self.top
        ]
        return [(prefix + text, confidence) for text, confidence in predictions or [("(no legal reading)", 0.0)]]

    def as_field(self, name: str, columns: np.ndarray, *, overflows: bool) -> Reading:
        """Map the reading of a field's crop to the page. `columns` holds the page's x for each column of the crop."""

        def map_x(x: float) -> float:
            return round(float(np.interp(x, range(len(columns)), columns)), 1)

        characters = tuple(Character(item.text, map_x(item.left), map_x(item.right)) for item in self.characters)
        reading = replace(self, field=name, characters=characters)
        return replace(reading, rejected=True, reason="it runs past its box", value=None) if overflows else reading

    def draw(self, image: Any, path: str | Path | None = None) -> Image.Image:
        """Return a plot of this result over `image`, the input that was read; save it to `path` if one is given."""
        pen = isinstance(image, list | tuple) or (self.trace is not None and self.trace.ink.shape[2] == PEN_CHANNELS)
        plot = draw_reading(
            decode_input(image, pen=pen),
            title=Path(self.input).name[-40:] + " (rejected)" * self.rejected,
            predictions=self.list_predictions(),
            characters=[dataclasses.astuple(character) for character in self.characters],
            box=self.box,
            zoom_to_box=self.field is not None,
            trace=self.trace,
        )
        return save_image(plot, path)


def _copy_fields(result: Reading | Alternative) -> dict[str, Any]:
    return vars(result) | {"value": None if result.value is None else str(result.value)}


def build_reading(name: str, recognition: Recognition, symbols: gtn.Symbols, min_confidence: float) -> Reading:
    box: Any = recognition.page_box and tuple(round(edge, 1) for edge in recognition.page_box)
    reason, trace = recognition.rejection_reason, recognition.trace
    if not recognition.candidates:
        return Reading(name, None, 0.0, True, (), (), box=box, reason=reason, trace=trace)
    best, alphabet = recognition.candidates[0], symbols.values()
    top = tuple(
        Alternative(reorder_text(symbols.decode(item.labels), alphabet, inverse=True), item.confidence, item.value)
        for item in recognition.candidates
    )
    left, _, right, _ = recognition.span_box
    digits = max(1, 2 - math.floor(math.log10(right - left)))
    edges = np.round(left + compute_extents(recognition) * (right - left), digits).tolist()
    ordered = reorder_characters(symbols.decode(best.labels), alphabet, inverse=True)
    characters = tuple(Character(character, *edges[index]) for index, character in ordered)
    if not reason and best.confidence < min_confidence:
        reason = "low confidence"
    return Reading(
        name, top[0].text, best.confidence, bool(reason), top, characters, best.value, box, None, reason, trace
    )


def build_line_result(recognition: Recognition, symbols: gtn.Symbols) -> LineResult:
    """A character's confidence is its label's highest probability among the frames that its extent overlaps."""
    logits = recognition.output
    if logits is None:
        logits = np.where(np.arange(1 + len(symbols)), -np.inf, 0).astype(np.float32)[None]
    probabilities = compute_softmax(logits)
    labels = recognition.candidates[0].labels if recognition.candidates else ()
    extents = compute_extents(recognition)
    frames = np.arange(len(logits))[:, None]
    is_inside = (frames + 1 >= extents[:, 0] * len(logits)) & (frames <= extents[:, 1] * len(logits))
    confidences = probabilities[:, labels].max(0, where=is_inside, initial=0)
    ordered = reorder_characters(symbols.decode(labels), symbols.values(), inverse=True)
    order, reject_label = [index for index, _ in ordered], symbols.find(REJECT_CHARACTER)
    return LineResult(
        "".join(character for _, character in ordered),
        recognition.confidence,
        confidences[order],
        (extents[order] * recognition.span_box[2]).astype(np.float32),
        compute_label_only_probability(probabilities, reject_label) if reject_label else 0.0,
        np.log(np.maximum(probabilities, np.finfo(probabilities.dtype).tiny)),
    )


def compute_extents(recognition: Recognition) -> np.ndarray:
    """Return the best candidate's character ranges, [L, 2], as fractions of the width of `span_box`.

    A network marks only a point in each character, so each range extends halfway to its neighbors' points.
    """
    spans = recognition.candidates[0].spans if recognition.candidates else []
    if not len(spans) or recognition.rotation % 180:
        return np.tile([0.0, 1.0], (len(spans), 1))
    left, top, right, bottom = recognition.span_box
    centers = list(accumulate((min(max((start + end) / 2, 0.0), 1.0) for start, end in spans), max))
    pitch = (centers[-1] - centers[0]) / (len(centers) - 1) if len(centers) > 1 else (bottom - top) / (right - left)
    midpoints = [(first + second) / 2 for first, second in pairwise(centers)]
    extents = np.array(list(pairwise([max(centers[0] - pitch / 2, 0), *midpoints, min(centers[-1] + pitch / 2, 1)])))
    return 1 - extents[:, ::-1] if recognition.rotation else extents
