"""A character n-gram language model, stored as compressed counts and decoded as a back-off acceptor.

All digits are one token, so the model never prefers one digit to another. A space also stands for both ends of a text.
"""

import lzma
import re
from collections.abc import Mapping, Sequence

import numpy as np

from grcnn import gtn
from grcnn.errors import InputError
from grcnn.gtn.product import BackoffGraph
from grcnn.models.model_config import LanguageModel, ModelConfig
from grcnn.read.bidi import has_right_to_left
from grcnn.read.decoding.grammars import Grammar
from grcnn.read.typography import build_folding_table

_ORDER, _MAX_NGRAM_COUNT, _MIN_OCCURRENCES = 6, 150_000, 3
_STEPS_PER_OCTAVE = 4  # of the stored logarithmic counts
_PSEUDOCOUNT, _MIN_BACKOFF = 20.0, 0.1  # added to each history's count; and the fraction of it that is added
_DIGIT_PENALTY = 1.2  # nats for the choice among ten digits; log(10) turns the zeros of codes into letters
_MAX_ARC_PENALTY, _MAX_BACKOFF_PENALTY = 5.0, 6.0  # nats; without limits, rare symbols are deleted
_MATCHED_ORDER, _MAX_MATCHED_TEXTS, _MIN_MATCHED_FRACTION = 4, 2000, 0.75
_CODE_POINT_COUNT = 0x110000
_RECORD_BYTES, _MAX_STORED_BYTES = 5, 50_000_000  # of an n-gram: its order, last code point (3 bytes) and count
_DIGIT = re.compile(r"\d")
# A word list has no numbers or punctuation; these get this fraction of its weight, so that they are not penalized.
_NON_WORDS, _NON_WORD_FRACTION = ("0", "00", "000", "0000", "00000000", "0.00", "0,00", "00-00", "00/00", "00:00"), 0.1


def count_ngrams(
    texts: Mapping[str, float], order: int = _ORDER, max_count: int = _MAX_NGRAM_COUNT
) -> dict[str, float]:
    """Count the n-grams of up to `order` tokens in `texts`, weighted by its values; keep the `max_count` commonest."""
    padded = [f" {_DIGIT.sub('0', ' '.join(text.split()))} \n" for text in texts]
    corpus = "".join(padded)
    codes = np.frombuffer(corpus.encode("utf-32-le"), np.uint32).astype(np.int64)
    weights = np.repeat(np.fromiter(texts.values(), float), list(map(len, padded)))
    starts, prefix_ids = np.arange(len(codes)), np.zeros(len(codes), np.int64)
    counts: dict[str, float] = {}
    min_count = float(_MIN_OCCURRENCES)
    for length in range(1, order + 1):
        is_inside = codes[starts + length - 1] != ord("\n")
        starts = starts[is_inside]
        keys = prefix_ids[is_inside] * _CODE_POINT_COUNT + codes[starts + length - 1]
        _, firsts, ids = np.unique(keys, return_index=True, return_inverse=True)
        totals = np.bincount(ids, weights[starts])
        if len(known := np.concatenate([totals, np.fromiter(counts.values(), float)])) > max_count:
            min_count = max(min_count, np.nextafter(np.partition(known, -max_count - 1)[-max_count - 1], np.inf))
        is_common = totals >= min_count
        pairs = zip(starts[firsts[is_common]].tolist(), totals[is_common].tolist(), strict=True)
        counts |= {corpus[start : start + length]: total for start, total in pairs}
        starts, prefix_ids = starts[is_common[ids]], ids[is_common[ids]]
    if " " in counts:
        counts[" "] -= sum(texts.values())  # a text's two ends are one boundary
    return {ngram: count for ngram, count in counts.items() if count >= min_count or ngram == " "}


def encode_ngrams(counts: Mapping[str, float]) -> bytes:
    """Serialize the trie of `counts` in depth-first order. An n-gram needs its prefix and suffix to be kept."""
    closed = {""}
    for ngram in sorted(counts, key=len):
        if ngram[:-1] in closed and ngram[1:] in closed and counts[ngram] > 0:
            closed.add(ngram)
    ngrams = sorted(closed)[1:]
    codes = np.array([ord(ngram[-1]) for ngram in ngrams], "<u4").view(np.uint8).reshape(-1, 4)
    levels = _STEPS_PER_OCTAVE * np.log2(np.array([counts[ngram] for ngram in ngrams], float))
    columns = np.vstack([np.fromiter(map(len, ngrams), int).clip(0, 255), *codes.T[:3], levels.round().clip(0, 255)])
    return lzma.compress(columns.astype(np.uint8).tobytes())


def build_word_list_model(word_weights: Mapping[str, float]) -> LanguageModel:
    """Build a case-insensitive model from the words that a generator samples, with their relative frequencies."""
    scale = _MIN_OCCURRENCES * len(word_weights) / sum(word_weights.values())
    texts: dict[str, float] = {}
    for word, weight in word_weights.items():
        texts[word.lower()] = texts.get(word.lower(), 0) + max(1, weight * scale)
    return _build_case_insensitive_model(count_ngrams(texts))


def get_language_model(config: ModelConfig) -> LanguageModel | None:
    """Return the model of `config`. A `spelling` table holds counts of lowercase n-grams, with ^ and $ as ends."""
    if config.language_model or not config.spelling:
        return config.language_model
    counts = {
        re.sub(r"[$^]", " ", ngram): count for ngram, count in config.spelling.items() if not _DIGIT.search(ngram)
    }
    return _build_case_insensitive_model(counts)


def predicts_texts(model: LanguageModel, texts: Sequence[str]) -> bool:
    """Whether `texts` resemble the language of `model`: it knows most of their 4-grams."""
    orders, codes = (column[1:].tolist() for column in _decode_ngrams(model.ngrams)[:2])
    known, prefix = set(), ""
    for order, code in zip(orders, codes, strict=True):
        if order <= _MATCHED_ORDER:
            known.add(prefix := prefix[: order - 1] + chr(code))
    sample = texts[:: len(texts) // _MAX_MATCHED_TEXTS + 1]
    counts = count_ngrams(
        {text.lower() if model.ignore_case else text: _MIN_OCCURRENCES for text in sample}, _MATCHED_ORDER
    )
    longest = {ngram: count for ngram, count in counts.items() if len(ngram) == _MATCHED_ORDER}
    return sum(longest[ngram] for ngram in known & longest.keys()) > _MIN_MATCHED_FRACTION * sum(longest.values())


def _build_case_insensitive_model(counts: Mapping[str, float]) -> LanguageModel:
    weight = max(_MIN_OCCURRENCES, _NON_WORD_FRACTION * counts.get(" ", 0) / len(_NON_WORDS))
    extra = count_ngrams(dict.fromkeys(_NON_WORDS, weight))
    merged = {ngram: counts.get(ngram, 0) + extra.get(ngram, 0) for ngram in {*counts, *extra}}
    return LanguageModel(ngrams=encode_ngrams(merged), ignore_case=True)


def build_prior(model: LanguageModel, symbols: gtn.Symbols, weight: float) -> Grammar:
    """Build the acceptor whose penalty is `weight * model.scale * (-log P(text) - model.character_bonus * length)`.

    P(w | h) = count(hw) / total(h) + backoff(h) * P(w | h without its first token), where total(h) is the smoothed
    count of h and backoff(h) the fraction of it that its stored extensions leave. Each arc's penalty, and each
    state's total back-off penalty, is limited.
    """
    orders, codes, counts, parents, suffixes = _decode_ngrams(model.ngrams)
    tokens = [_DIGIT.sub("0", name.lower()[0] if model.ignore_case else name) for name in symbols.values()]
    folding = build_folding_table(list(map(chr, codes[orders == 1])))  # for quotes that fine-tuning added as labels
    tokens = [token.translate(folding)[0] for token in tokens]
    extension_counts = np.bincount(parents[1:], counts[1:], len(counts))
    totals = np.maximum(counts, extension_counts) * (1 + _MIN_BACKOFF) + _PSEUDOCOUNT
    backoffs = 1 - extension_counts / totals
    is_state = (extension_counts > 0) | (orders == 0)
    state_ids = np.cumsum(is_state) - 1

    uniform = 1 / len({*tokens, " "})
    probabilities, drops, next_states = np.full(len(counts), uniform), np.zeros(len(counts)), state_ids.copy()
    for order in range(1, orders.max() + 1):
        nodes = np.flatnonzero(orders == order)
        parent, suffix = parents[nodes], suffixes[nodes]
        probabilities[nodes] = counts[nodes] / totals[parent] + backoffs[parent] * probabilities[suffix]
        drops[nodes] = drops[suffix] - np.log(backoffs[nodes])
        next_states[nodes] = np.where(is_state[nodes], state_ids[nodes], next_states[suffix])
    probabilities[0] *= backoffs[0]  # node 0, the root, also stands for a token that was never counted

    def find_nodes(token: str) -> np.ndarray:
        nodes = np.flatnonzero(codes == ord(token))
        return nodes if (orders[nodes] == 1).any() else np.zeros(1, np.int64)

    spaces, finals = find_nodes(" "), np.full(len(counts), np.nan)
    finals[parents[spaces]] = -np.log(probabilities[spaces])
    for order in range(1, orders.max() + 1):
        nodes = np.flatnonzero((orders == order) & np.isnan(finals))
        finals[nodes] = finals[suffixes[nodes]] - np.log(backoffs[nodes])

    groups = [find_nodes(token) for token in tokens]
    nodes, labels = np.concatenate(groups), np.repeat(list(symbols), list(map(len, groups)))
    digit_penalties = np.where(codes[nodes] == ord("0"), _DIGIT_PENALTY, 0)
    penalties = np.minimum(digit_penalties - np.log(probabilities[nodes]), _MAX_ARC_PENALTY)
    scale = weight * model.scale
    listed = gtn.Graph(
        state_ids[parents[nodes]],
        next_states[nodes],
        labels,
        penalties=scale * (penalties - model.character_bonus),
        starts=next_states[spaces[orders[spaces] <= 1]],
        accepts=state_ids[is_state],
        final_penalties=scale * finals[is_state],
        num_nodes=int(is_state.sum()),
        input_symbols=symbols,
    )
    fallback = np.concatenate([[-1], next_states[suffixes[is_state]][1:]])
    graph = BackoffGraph(listed, fallback, scale * np.minimum(drops[is_state], _MAX_BACKOFF_PENALTY))
    return Grammar(
        graph,
        is_logical_order=has_right_to_left("".join(tokens)),
        is_weighted=True,
        is_prior=True,
        min_label_ratio=model.min_label_ratio,
    )


def _decode_ngrams(stored: bytes) -> tuple[np.ndarray, ...]:
    """Return each trie node's order, last code point, count, parent node and suffix node. Node 0 is the root."""
    error = InputError("the model's language_model is corrupt; restore the model from a copy")
    try:
        decompressor = lzma.LZMADecompressor(memlimit=4 * _MAX_STORED_BYTES)
        table = np.frombuffer(decompressor.decompress(stored, _MAX_STORED_BYTES), np.uint8).reshape(_RECORD_BYTES, -1)
    except (lzma.LZMAError, ValueError) as cause:
        raise error from cause
    orders, low, middle, high, levels = np.pad(table.astype(np.int64), ((0, 0), (1, 0)))
    codes, indices = low | middle << 8 | high << 16, np.arange(len(orders))
    if not decompressor.eof or (np.diff(orders) > 1).any() or not orders[1:].all() or codes.max() >= _CODE_POINT_COUNT:
        raise error
    parents, suffixes = np.zeros((2, len(orders)), np.int64)
    previous_nodes = previous_keys = np.zeros(1, np.int64)
    for order in range(1, orders.max() + 1):
        nodes = indices[orders == order]
        parents[nodes] = previous_nodes[previous_nodes.searchsorted(nodes) - 1]
        keys = parents[nodes] * _CODE_POINT_COUNT + codes[nodes]
        suffix_keys = (suffixes[parents[nodes]] * _CODE_POINT_COUNT + codes[nodes]) * (order > 1)
        positions = previous_keys.searchsorted(suffix_keys).clip(max=len(previous_keys) - 1)
        if (np.diff(keys) <= 0).any() or (previous_keys[positions] != suffix_keys).any():
            raise error
        suffixes[nodes], previous_nodes, previous_keys = previous_nodes[positions], nodes, keys
    return orders, codes, 2 ** (levels / _STEPS_PER_OCTAVE), parents, suffixes
