"""Accuracy, character error rate (CER) and expected calibration error (ECE) of a recognizer."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from rapidfuzz.distance import Levenshtein

from grcnn import gtn
from grcnn.datasets.samples import Samples
from grcnn.errors import InputError, UsageError
from grcnn.models.configs.recognition import REJECT_CHARACTER
from grcnn.read.decoding.rejection import parse_amount
from grcnn.read.results import Reading
from grcnn.runtime.predictor import Failure

PROTOCOLS = ("exact", "paper", "value")
_ECE_BIN_COUNT = 10


@dataclass(frozen=True)
class Predictions:
    samples: Samples
    readings: Sequence[Reading]
    protocol: str
    amounts: gtn.Amounts | None  # the format of the labels' values

    @cached_property
    def pairs(self) -> list[tuple[str, str]]:
        """Each label and its prediction, normalized by the protocol. A rejected prediction keeps its text."""
        if self.protocol == "value":
            return list(map(self._format_values, self.samples.labels, self.readings, strict=True))
        texts = zip(self.samples.labels, (reading.text or "" for reading in self.readings), strict=True)
        return [(normalize_text(label, self.protocol), normalize_text(text, self.protocol)) for label, text in texts]

    def _format_values(self, label: str, reading: Reading) -> tuple[str, str]:
        """A label that is no amount is compared as text. Spreadsheets save 12.50 as 12.5."""
        padded = label + "0" * bool(re.fullmatch(r"\d+[.,]\d", label) and self.amounts and self.amounts.decimals == 2)
        if not self.amounts or (value := parse_amount(padded, self.amounts)) is None:
            return label, reading.text or ""
        return str(value), "" if reading.value is None else str(reading.value)

    @cached_property
    def is_correct(self) -> np.ndarray:
        """An empty label is never correct."""
        return np.array([a == b for a, b in self.pairs]) & np.array([bool(label) for label in self.samples.labels])

    @cached_property
    def confidence(self) -> np.ndarray:
        return np.array([reading.confidence for reading in self.readings])

    def compute_metrics(self) -> dict[str, float]:
        edit_count = sum(Levenshtein.distance(label, text) for label, text in self.pairs)
        bins = np.minimum((self.confidence * _ECE_BIN_COUNT).astype(int), _ECE_BIN_COUNT - 1)
        return {
            "samples": len(self.samples),
            "accuracy": float(self.is_correct.mean()),
            "cer": edit_count / max(1, sum(len(label) for label, _ in self.pairs)),
            "ece": float(np.abs(np.bincount(bins, self.confidence - self.is_correct)).sum() / len(self.samples)),
        }

    def find_confident_errors(self, count: int) -> list[int]:
        """Return the indices of the `count` most confident errors, which often reveal wrong labels."""
        errors = np.flatnonzero(~self.is_correct)
        return errors[np.argsort(-self.confidence[errors], kind="stable")][:count].tolist()


def collect_readings(results: Iterable[Reading | Failure]) -> list[Reading]:
    """Raise on a `Failure`. Traces are dropped, since they would keep every input and output in memory."""
    readings = []
    for result in results:
        if isinstance(result, Failure):
            raise InputError(result.error)
        readings.append(replace(result, trace=None))
    return readings


def select_punctuation(alphabet: Sequence[str]) -> str:
    return "".join(character for character in alphabet if not character.isalnum() and character != REJECT_CHARACTER)


def has_punctuation(labels: Sequence[str]) -> bool:
    return not all(label.isalnum() or not label for label in labels)


def normalize_text(text: str, protocol: str) -> str:
    if protocol not in PROTOCOLS:
        raise UsageError(f"`protocol` must be one of {', '.join(PROTOCOLS)}, got {protocol!r}")
    text = unicodedata.normalize("NFC", text)
    if protocol != "paper":
        return text
    return "".join(character for character in text.casefold() if unicodedata.category(character)[0] in "LMN")
