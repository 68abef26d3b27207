"""N-gram models as acceptors with failure arcs, which back off only where an n-gram is absent."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from ..graph import Graph
from ..limits import MAX_SPELLED_LETTERS, GraphError, check_limit
from ..product import BackoffGraph
from ..symbols import Alphabet, Symbols, as_symbols
from ..textfile import FilePath
from .arpa import Ngrams, parse_arpa

_START, _END, _UNKNOWN = "<s>", "</s>", "<unk>"
_SPACE_NAMES = ("<space>", "<sp>", "\u2581", "|")
# KenLM's log10 probability of -100 for a model without <unk>.
_MISSING_UNKNOWN = 100 * math.log(10)


def read_arpa(
    path: FilePath,
    symbols: Alphabet | None = None,
    *,
    unit: Literal["symbol", "word"] = "symbol",
    weight: float = 1.0,
    insertion_penalty: float = 0.0,
) -> Graph:
    """The acceptor whose penalty for a sentence is `weight` times -ln of its probability, `</s>` included.

    With `unit="symbol"`, each token is one of `symbols` (by default, the model's own vocabulary). A symbol
    that the model lacks is scored as `<unk>`; a space is `<space>`, `<sp>`, `▁` or `|`, whichever is there.
    With `unit="word"`, each token is spelled in `symbols`, with a space between two, and only the words
    that can be spelled are legal. `insertion_penalty` is added for each token.
    """
    if unit not in ("symbol", "word") or not (0 <= weight < math.inf and math.isfinite(insertion_penalty)):
        raise GraphError("unit must be 'symbol' or 'word', weight 0 or more, and insertion_penalty finite")
    if unit == "word" and symbols is None:
        raise GraphError("unit='word' needs the symbols to spell the words in")
    model = _Model(*parse_arpa(path), weight, insertion_penalty)
    table = Symbols(model.vocabulary) if symbols is None else as_symbols(symbols)
    try:
        return _build_word_graph(model, table) if unit == "word" else _build_symbol_graph(model, table)
    except GraphError as error:
        raise GraphError(f"{path}: {error}") from None


class _Model:
    """A state for each history that the model lists."""

    def __init__(self, ngrams: Ngrams, order: int, weight: float, insertion_penalty: float) -> None:
        ngrams.setdefault((_UNKNOWN,), (_MISSING_UNKNOWN, 0.0))
        self.ngrams, self.weight, self.insertion_penalty = ngrams, weight, insertion_penalty
        self.vocabulary = [w[0] for w in ngrams if len(w) == 1 and w[0] not in (_START, _END)]
        self.states: dict[tuple[str, ...], int] = {(): 0}
        self.fallback, self.cumulative_backoff, self.finals = [-1], [0.0], [weight * ngrams.get((_END,), (0.0,))[0]]
        for words, (_, backoff) in ngrams.items():
            if len(words) < order and words[-1] != _END:
                shorter = self.state_after(words[1:])
                self.states[words] = len(self.fallback)
                self.fallback.append(shorter)
                self.cumulative_backoff.append(weight * backoff + self.cumulative_backoff[shorter])
                ending = ngrams.get((*words, _END))
                self.finals.append(weight * ending[0] if ending else weight * backoff + self.finals[shorter])
        self.start = self.state_after((_START,))

    def state_after(self, words: tuple[str, ...]) -> int:
        while words not in self.states:
            words = words[1:]
        return self.states[words]

    def arcs(self) -> Iterator[tuple[int, int, str, float]]:
        for words, (penalty, _) in self.ngrams.items():
            if words[-1] not in (_START, _END) and words[:-1] in self.states:
                cost = self.weight * penalty + self.insertion_penalty
                yield self.states[words[:-1]], self.state_after(words), words[-1], cost


def _build_symbol_graph(model: _Model, table: Symbols) -> Graph:
    labels = {token: [label] for token in model.vocabulary if (label := table.find(token)) is not None}
    space, free_names = table.find(" "), [name for name in _SPACE_NAMES if name not in labels]
    if space is not None and (name := next((n for n in free_names if (n,) in model.ngrams), None)):
        labels[name] = [space]
    words = sum(len(token) > 1 and token not in labels and token[0] != "<" for token in model.vocabulary)
    if words > len(labels):
        raise GraphError("most of its tokens are words, not symbols of the alphabet; pass unit='word'")
    recased = sum(
        token not in labels and token.swapcase() not in labels and table.find(token.swapcase()) is not None
        for token in model.vocabulary
    )
    if recased > len(labels):
        raise GraphError("its letters are in the other case from the alphabet's; change the case of one of them")
    if all(token_labels == [space] for token, token_labels in labels.items() if token != _UNKNOWN):
        raise GraphError("none of its tokens is a symbol of the alphabet")
    known = {label for (label,) in labels.values()}
    # Names such as <blank> are not text, so <unk> does not cover them.
    unknown = [label for label, n in table.items() if label not in known and n and not (n[0] == "<" and n[-1] == ">")]
    labels[_UNKNOWN] = labels.get(_UNKNOWN, []) + unknown
    arcs = [(tail, head, x, cost) for tail, head, token, cost in model.arcs() for x in labels.get(token, ())]
    return _build_backoff_graph(
        arcs, model.start, dict(enumerate(model.finals)), model.fallback, model.cumulative_backoff, table
    )


def _build_word_graph(model: _Model, table: Symbols) -> Graph:
    """Each history gets a prefix tree of its listed words, which fails over to the same prefix lower down.

    The arc on the space pays for the word, so a word backs off exactly if its history does not list it.
    Each letter carries the look-ahead penalty of the likeliest word with that prefix, which guides a beam search.
    """
    characters = table.characters()
    space = characters.pop(" ", None)
    words = {word for word in model.vocabulary if word != _UNKNOWN and all(c in characters for c in word)}
    if not words:
        raise GraphError("the alphabet spells none of its words")
    explicit_arcs = [arc for arc in model.arcs() if arc[2] in words]
    check_limit(sum(len(arc[2]) for arc in explicit_arcs), MAX_SPELLED_LETTERS, "letters in a word model", "prune it")
    prefixes, lookahead = _index_prefixes({word: cost for state, _, word, cost in explicit_arcs if state == 0})

    nodes = {(state, 0): state for state in range(len(model.fallback))}
    arcs, finals = [], {}
    for state, following, word, cost in explicit_arcs:
        node, pushed_penalty = state, 0.0
        for letter, prefix in zip(word, prefixes[word], strict=True):
            if (state, prefix) not in nodes:
                nodes[state, prefix] = len(nodes)
                arcs.append((node, len(nodes) - 1, characters[letter], lookahead[prefix] - pushed_penalty))
            node, pushed_penalty = nodes[state, prefix], lookahead[prefix]
        if space is not None:
            arcs.append((node, following, space, cost - pushed_penalty))
        finals[node] = cost - pushed_penalty + model.finals[following]

    fallback, cumulative_backoff = [-1] * len(nodes), [0.0] * len(nodes)
    for (state, prefix), node in sorted(nodes.items(), key=lambda item: item[0][0]):
        lower = model.fallback[state]
        while lower >= 0 and (lower, prefix) not in nodes:
            lower = model.fallback[lower]
        below = fallback[node] = nodes.get((lower, prefix), -1)
        cumulative_backoff[node] = model.cumulative_backoff[state]
        if node not in finals and below in finals:
            finals[node] = cumulative_backoff[node] - cumulative_backoff[below] + finals[below]
    return _build_backoff_graph(arcs, model.start, finals, fallback, cumulative_backoff, table)


def _index_prefixes(costs: dict[str, float]) -> tuple[dict[str, list[int]], dict[int, float]]:
    """Each word's prefixes as numbers from 1, and for each number the lowest cost of a word that it begins."""
    numbers: dict[tuple[int, str], int] = {}
    prefixes, minimum = {word: list[int]() for word in costs}, dict[int, float]()
    for word, cost in costs.items():
        prefix = 0
        for letter in word:
            prefixes[word].append(prefix := numbers.setdefault((prefix, letter), len(numbers) + 1))
            minimum[prefix] = min(cost, minimum.get(prefix, math.inf))
    return prefixes, minimum


def _build_backoff_graph(
    arcs: list[tuple[int, int, int, float]],
    start: int,
    finals: dict[int, float],
    fallback: list[int],
    cumulative_backoff: list[float],
    table: Symbols,
) -> Graph:
    rows = np.array(arcs, np.float64).reshape(-1, 4)
    source, target, labels = rows[:, :3].astype(np.int32).T
    explicit_arcs = Graph(
        source,
        target,
        labels,
        penalties=rows[:, 3],
        starts=[start],
        accepts=list(finals),
        final_penalties=list(finals.values()),
        num_nodes=len(fallback),
        input_symbols=table,
    )
    return BackoffGraph(explicit_arcs, fallback, cumulative_backoff)
