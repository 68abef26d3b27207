"""The ARPA file format of n-gram models."""

import math
import re
import sys

from ..limits import MAX_NGRAM_ORDER, MAX_NGRAMS, GraphError, check_limit
from ..symbols import normalize_nfc
from ..textfile import FilePath, make_line_error, parse_number, read_numbered_lines, split_fields

# Each n-gram's penalty and back-off penalty, shorter n-grams first.
type Ngrams = dict[tuple[str, ...], tuple[float, float]]

# The format's conventional value for log10(0).
_LOG_ZERO = -99.0
# Back-offs are added up and subtracted again, so a logarithm beyond this would cause cancellation errors.
_MAX_LOGARITHM = 1e6


def parse_arpa(path: FilePath, max_order: int | None = None) -> tuple[Ngrams, int]:
    """The n-grams and their highest order, at most `max_order`. Text before `\\data\\` is skipped."""
    ngrams: Ngrams = {}
    counts: list[int] = []
    order, expected_total, number = -1, 0, 1
    for number, indented in read_numbered_lines(path):
        line = indented.lstrip(" \t")
        try:
            if order < 0:
                order = 0 if line == "\\data\\" else -1
            elif line.startswith("\\"):
                if len(ngrams) != expected_total:
                    actual_count = len(ngrams) - expected_total + counts[order - 1]
                    raise GraphError(f"the header declares {counts[order - 1]} {order}-grams, not {actual_count}")
                expected_line = "\\end\\" if order == len(counts) > 0 else f"\\{order + 1}-grams:"
                if line != expected_line or not counts:
                    raise GraphError(f"expected {expected_line if counts else 'ngram 1=COUNT'}, not {line}")
                if order in (len(counts), max_order):
                    return _merge_unknown_tokens(ngrams), order
                expected_total += counts[order]
                order += 1
            elif order == 0:
                match = re.fullmatch(rf"ngram\s+{len(counts) + 1}\s*=\s*([0-9]{{1,18}})", line)
                if match is None:
                    raise GraphError(f"expected 'ngram {len(counts) + 1}=COUNT', not {line!r}")
                counts.append(int(match[1]))
                check_limit(len(counts), MAX_NGRAM_ORDER, "the order of a model")
                check_limit(sum(counts), MAX_NGRAMS, "n-grams in a model", "prune it")
            elif len(ngrams) == expected_total:
                raise GraphError(f"the header declares only {counts[order - 1]} {order}-grams")
            else:
                _add_ngram(ngrams, split_fields(normalize_nfc(line)), order)
        except GraphError as error:
            raise make_line_error(path, number, str(error)) from None
    raise make_line_error(path, number, "the file ends without " + ("\\data\\" if order < 0 else "\\end\\"))


def _add_ngram(ngrams: Ngrams, fields: list[str], order: int) -> None:
    if not order + 1 <= len(fields) <= order + 2:
        raise GraphError(f"a {order}-gram has a log probability, {order} words and perhaps a back-off")
    words = tuple(map(sys.intern, fields[1 : order + 1]))
    logarithm = parse_number(fields[0], "a log probability")
    backoff = parse_number(fields[-1], "a back-off") if len(fields) == order + 2 else 0.0
    if logarithm > 0 or backoff > _MAX_LOGARITHM:
        raise GraphError(f"a log probability cannot be above 0, nor a back-off above {_MAX_LOGARITHM:,.0f}")
    if words in ngrams:
        raise GraphError(f"{' '.join(words)!r} is listed twice")
    if order > 1:
        for part in (words[:-1], words[-1:]):
            if part not in ngrams:
                raise GraphError(f"{' '.join(words)!r} is listed, but {' '.join(part)!r} is not")
    ngrams[words] = (_to_penalty(logarithm), _to_penalty(backoff))


def _merge_unknown_tokens(ngrams: Ngrams) -> Ngrams:
    """Rename `<UNK>` to `<unk>`. Of a model with both, keep the likelier: the toolkit added the other, untrained."""
    if ("<UNK>",) not in ngrams:
        return ngrams
    unused = "<unk>" if ngrams["<UNK>",] < ngrams.get(("<unk>",), (math.inf,)) else "<UNK>"
    return {
        tuple("<unk>" if word == "<UNK>" else word for word in words): penalties
        for words, penalties in ngrams.items()
        if unused not in words
    }


def _to_penalty(logarithm: float) -> float:
    return -math.log(10) * (_LOG_ZERO if logarithm < -_MAX_LOGARITHM else logarithm)
