"""The legal readings of a region: its CTC lattice composed with a field's grammar."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from grcnn import gtn
from grcnn.ocr.document import Word
from grcnn.ocr.fields.candidates import Token, join_tokens
from grcnn.ocr.words import WordFrames
from grcnn.read.decoding.grammars import Grammar
from grcnn.read.decoding.rejection import parse_amount

_MIN_PROBABILITY = 1e-3
_MAX_LABEL_PENALTY = 7.0
_READING_COUNT = 3
_IMPOSSIBLE = 50.0  # a finite penalty, which keeps sums free of NaN
_UNKNOWN = "\ufffd"


class LegalReading(NamedTuple):
    text: str
    value: Decimal | str
    probability: float  # among all strings, legal or not


class RegionDecoder:
    """Decodes token sequences of one page. A word without `frames` comes from a text layer, and is certain."""

    def __init__(self, symbols: gtn.Symbols, frames: Mapping[Word, WordFrames], grammar: Grammar) -> None:
        self._symbols, self._frames, self._grammar = symbols, frames, grammar
        self._labels = {name: label for label, name in symbols.items()}
        self._space = self._labels.get(" ")
        self._usable_labels = np.union1d(grammar.graph.inputs[grammar.graph.inputs >= 0], [0, *grammar.ignored_labels])
        self._token_penalties: dict[int, list[np.ndarray]] = {}

    def can_spell(self, token: Token) -> bool:
        """A quick test of whether the grammar's alphabet can explain `token` at all."""
        return any(
            np.exp(-penalties[:, self._usable_labels]).sum(1).prod() >= _MIN_PROBABILITY
            for penalties in self._get_penalties(token)
        )

    def decode(self, tokens: Sequence[Token]) -> list[LegalReading]:
        """The readings of the frames, and the text itself, which the language model or TTA may have improved."""
        printed = join_tokens(tokens)
        confidence = math.prod(token.word.confidence ** (len(token.text) / len(token.word.text)) for token in tokens)
        probabilities = {text: confidence * probability for text, probability in self._decode_view(tokens, 0)}
        if any(token.word in self._frames for token in tokens):
            for text, probability in self._decode_view(tokens, -1):
                probabilities[text] = max(probability, probabilities.get(text, 0))
        readings, total = [], max(sum(probabilities.values()), 1)
        for text, probability in sorted(probabilities.items(), key=lambda item: -item[1]):
            if _UNKNOWN in text and all(token.word.source == "pdf" for token in tokens):
                text = printed
            value = parse_amount(text, self._grammar.amounts) if self._grammar.amounts else text
            if text and value is not None and probability >= _MIN_PROBABILITY:
                readings.append(LegalReading(text, value, probability / total))
        return readings

    def _decode_view(self, tokens: Sequence[Token], view: int) -> list[tuple[str, float]]:
        parts = [self._get_penalties(tokens[0])[view]]
        for previous, token in pairwise(tokens):
            if token.start == 0:
                parts.append(self._get_gap_penalties(previous, token))
            parts.append(self._get_penalties(token)[view])
        penalties = np.concatenate(parts)
        if ignored := self._grammar.ignored_labels:
            penalties[:, 0] = -np.logaddexp.reduce(-penalties[:, [0, *ignored]], axis=1)
        # Most regions are illegal, which a lattice of the plausible labels alone shows quickly.
        frames, labels = np.nonzero(penalties < _MAX_LABEL_PENALTY)
        chain = gtn.Graph(frames, frames + 1, labels, None, penalties[frames, labels], [0], [len(penalties)])
        lattice = gtn.compose(chain, self._grammar.ctc_graph)
        if not lattice.num_arcs:
            return []
        paths = gtn.decode(lattice, _READING_COUNT, ignore_case=self._grammar.ignores_case)
        return [(self._symbols.decode(path.labels), math.exp(-max(path.forward_penalty, 0))) for path in paths]

    def _get_penalties(self, token: Token) -> list[np.ndarray]:
        """[frames, labels] arrays: one that spells the token's text, then the recognizer's, if there is one."""
        if id(token) not in self._token_penalties:
            unknown = self._labels.get(_UNKNOWN)
            labels = [label for name in token.text for label in (self._labels.get(name, unknown), 0)]
            views = [np.array([self._build_frame({label: 1.0}) for label in labels])]
            if (frames := self._frames.get(token.word)) is not None:
                start, end = frames.boundaries[[token.start, token.start + len(token.text)]]
                views.append(penalties := -frames.log_probabilities[start:end].astype(np.float64))
                if self._space is not None:  # within a word, a space counts as a blank
                    penalties[:, 0] = -np.logaddexp(-penalties[:, 0], -penalties[:, self._space])
                    penalties[:, self._space] = _IMPOSSIBLE
            self._token_penalties[id(token)] = views
        return self._token_penalties[id(token)]

    def _get_gap_penalties(self, previous: Token, token: Token) -> np.ndarray:
        """Two frames for the space between words. Monospaced print puts false spaces beside punctuation."""
        is_beside_mark = not (previous.text[-1].isalnum() and token.text[0].isalnum())
        gap = (token.left - previous.right) / token.height
        omitted = 0.4 if is_beside_mark else 0.02 if token.word.source == "ocr" and gap < 0.4 else 0.0
        weight = math.exp(-3 * max(gap - 1.2, 0))
        space = self._build_frame({self._space: weight * (1 - omitted), 0: weight * omitted})
        return np.array([space, self._build_frame({0: 1.0})])

    def _build_frame(self, probabilities: Mapping[int | None, float]) -> np.ndarray:
        frame = np.full(len(self._symbols) + 1, _IMPOSSIBLE)
        for label, probability in probabilities.items():
            if label is not None and probability:
                frame[label] = -math.log(probability)
        return frame
