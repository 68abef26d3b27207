"""The package's one error type, and the sizes above which an operation raises it."""

MAX_ARCS = 20_000_000
MAX_NODES = 20_000_000
MAX_LABEL = 2**31 - 2
# Frames times grammar nodes, at 8 bytes each.
MAX_TRELLIS_CELLS = 200_000_000
# The sum over a cyclic graph factorizes a matrix, which can fill in completely.
MAX_CYCLIC_NODES = 5_000
MAX_PATTERN_LENGTH = 100_000
MAX_PATTERN_STATES = 20_000
MAX_PATTERN_STEPS = 3_000_000
MAX_CUSTOM_PAIRS = 2_000_000
MAX_NGRAMS = 5_000_000
MAX_NGRAM_ORDER = 100
# In the last words of all the n-grams of a word model.
MAX_SPELLED_LETTERS = 15_000_000
MAX_DRAWN_ARCS = 500
MAX_FILE_BYTES = 2_000_000_000
MAX_LINE_LENGTH = 100_000
# Of a weight in a file, so that sums of them stay finite.
MAX_WEIGHT = 1e100


class GraphError(ValueError):
    """A graph, grammar or file is malformed, has no defined result, or exceeds a limit."""


def check_limit(count: int, limit: int, quantity: str, hint: str = "") -> None:
    """Raise GraphError for `count` of `quantity` above `limit`."""
    if count > limit:
        raise GraphError(f"{quantity}: over the limit of {limit:,}" + (f"; {hint}" if hint else ""))
