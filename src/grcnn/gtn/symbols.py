"""Symbol tables: the names of labels."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from operator import index

from .limits import MAX_LABEL, GraphError

EPSILON = -1


def normalize_nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


class Symbols(Mapping[int, str]):
    """A mapping from labels to names, with reverse lookup.

    `Symbols("abc", first=1)` leaves label 0 free for a CTC blank. Names compare in Unicode form NFC,
    and of two labels with one name the first is found.
    """

    def __init__(self, names: Iterable[str] | Mapping[int, str], first: int = 0) -> None:
        self._names = dict(names if isinstance(names, Mapping) else enumerate(names, first))
        self._labels: dict[str, int] = {}
        for label, name in self._names.items():
            if not (isinstance(name, str) and 0 <= label <= MAX_LABEL):
                raise GraphError(f"a symbol is a string with a label of 0 or more, not {name!r} with {label}")
            self._labels.setdefault(normalize_nfc(name), label)

    def __getitem__(self, label: int) -> str:
        return self._names[label]

    def __iter__(self) -> Iterator[int]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"Symbols({self._names!r})"

    def find(self, name: str) -> int | None:
        return self._labels.get(normalize_nfc(name))

    def characters(self) -> dict[str, int]:
        """The labels of the one-character names; others, such as `<blank>`, spell nothing."""
        return {name: label for name, label in self._labels.items() if len(name) == 1}

    def encode(self, text: str | Iterable[str]) -> list[int]:
        """The labels of a string's characters, or of a list of names."""
        try:
            return [
                self._labels[name]
                for name in (normalize_nfc(text) if isinstance(text, str) else map(normalize_nfc, text))
            ]
        except KeyError as error:
            raise GraphError(f"{error.args[0]!r} in {text!r} is not in the symbol table") from None

    def decode(self, labels: Iterable[int], separator: str = "") -> str:
        try:
            return separator.join([self._names[label] for label in map(index, labels) if label != EPSILON])
        except KeyError as error:
            raise GraphError(f"label {error.args[0]} is not in the symbol table") from None


type Alphabet = Symbols | Iterable[str] | Mapping[int, str]


def as_symbols(alphabet: Alphabet) -> Symbols:
    return alphabet if isinstance(alphabet, Symbols) else Symbols(alphabet)


def merge_symbols(first: Symbols | None, second: Symbols | None) -> Symbols | None:
    """One table for two graphs, which must not give one label two names."""
    if first is None or second is None or first is second:
        return second if first is None else first
    if first._names == second._names:
        return first
    for label, name in first.items():
        if normalize_nfc(second.get(label, name)) != normalize_nfc(name):
            raise GraphError(f"the symbol tables disagree: label {label} is {name!r} and {second[label]!r}")
    return Symbols({**first, **second})
