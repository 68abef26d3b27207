"""Grammars that constrain a text: a lexicon, a pattern, a language model, an amount format, or their intersection."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce

import numpy as np

from grcnn import gtn
from grcnn.errors import InputError, UsageError
from grcnn.gtn.symbols import normalize_nfc
from grcnn.read.bidi import has_right_to_left, reorder_text

type Words = Iterable[str] | Mapping[str, float]
_MAX_DIGITS = 12


@dataclass(frozen=True, eq=False)
class Grammar:
    graph: gtn.Graph
    ignores_case: bool = False  # true for a lexicon
    is_logical_order: bool = False  # set only if the alphabet has right-to-left letters
    is_weighted: bool = False
    amounts: gtn.Amounts | None = None
    only_amounts: bool = False
    ignored_categories: str = ""  # initials of Unicode categories: P for punctuation, Z for spaces
    is_prior: bool = False  # it accepts every text, and only reranks the plausible ones
    min_label_ratio: float = 0.01  # of a plausible label's probability to its frame's best

    @cached_property
    def ctc_graph(self) -> gtn.Graph:
        return gtn.ctc(self.graph)

    @cached_property
    def ignored_labels(self) -> list[int]:
        """The labels in `ignored_categories` that no arc reads, so that "car!" matches car and not cart."""
        categories = self.ignored_categories
        symbols: Mapping[int, str] = (self.graph.input_symbols or {}) if categories else {}
        labels = [label for label, name in symbols.items() if unicodedata.category(name[0])[0] in categories]
        return np.setdiff1d(labels, self.graph.inputs).astype(int).tolist() if labels else []

    @cached_property
    def walker(self) -> gtn.Walker:
        return gtn.Walker(self.graph, 1 + len(self.graph.input_symbols or ()))

    def compute_penalty(self, labels: Iterable[int]) -> float:
        return float(gtn.viterbi(gtn.compose(gtn.string(list(labels)), self.graph)).penalty)


def build_grammar(
    symbols: gtn.Symbols,
    words: Words | None,
    pattern: str | None,
    model: gtn.Graph | None,
    amounts: gtn.Amounts | None = None,
    *,
    skips_code_spaces: bool = False,
) -> Grammar | None:
    """Intersect the given constraints, or return None if there is none. `model` is from `read_language_model`.

    With `skips_code_spaces`, a pattern of letters and digits matches across spaces, as on a license plate. A numeric
    pattern never does, because the space may be a faded decimal point.
    """
    is_bidirectional = has_right_to_left("".join(symbols.values()))
    is_logical_order = is_bidirectional and (pattern is not None or model is not None)
    graphs = []
    if words is not None:
        penalties = words if isinstance(words, Mapping) else dict.fromkeys(words, 0.0)
        if is_bidirectional and not is_logical_order:
            penalties = {reorder_text(normalize_nfc(word), symbols.values()): cost for word, cost in penalties.items()}
        with translate_errors(InputError):
            graphs.append(gtn.lexicon(penalties, symbols, ignore_case=True, skip_unknown=True))
    if pattern is not None:
        with translate_errors(UsageError):
            graphs.append(gtn.pattern(pattern, symbols))
    if amounts is not None:
        graphs.append(amounts.graph(symbols))
    if model is not None:
        graphs.append(model)
    if not graphs:
        return None
    with translate_errors(UsageError):
        graph = reduce(gtn.intersect, graphs)
    is_weighted = model is not None or (isinstance(words, Mapping) and any(words.values()))
    is_lexicon, only_amounts = words is not None, bool(amounts) and len(graphs) == 1
    is_code = skips_code_spaces and pattern and not amounts and _reads_letters_and_digits(graph)
    ignored_categories = "PZ" if is_lexicon else "Z" if is_code else ""
    return Grammar(graph, is_lexicon, is_logical_order, is_weighted, amounts, only_amounts, ignored_categories)


def _reads_letters_and_digits(graph: gtn.Graph) -> bool:
    symbols: Mapping[int, str] = graph.input_symbols or {}
    names = [symbols.get(label, "") for label in np.unique(graph.inputs).tolist()]
    return any(map(str.isalpha, names)) and any(map(str.isdigit, names))


@lru_cache(16)
def create_amount_format(convention: str | None, decimals: int = 2) -> gtn.Amounts | None:
    if convention in (None, "none"):
        return None
    with translate_errors(UsageError):
        return gtn.Amounts(
            str(convention), decimals=decimals, max_digits=_MAX_DIGITS, closers=".,-=", over_hundred=True
        )


@contextmanager
def translate_errors(error_type: type[Exception]) -> Iterator[None]:
    """Re-raise a `GraphError` as `error_type`, and an `OSError` as `InputError`."""
    try:
        yield
    except gtn.GraphError as error:
        raise error_type(str(error)) from error
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}; check the path") from error
