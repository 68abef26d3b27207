"""N-best decoding of a graph, with spans and confidences."""

import math
from dataclasses import dataclass

from . import arrays
from .alignment import estimate_arc_count
from .beam import DEFAULT_BEAM, DEFAULT_MAX_ACTIVE, beam_search, validate_beam
from .composition import compose
from .constructors import build_relabeler
from .graph import Graph, require_graph
from .lattice import Lattice
from .limits import GraphError
from .losses import constrain
from .paths import Path, nbest, viterbi
from .rational import project
from .scores import forward
from .symbols import Symbols, normalize_nfc

# Up to this many frames times grammar arcs, exact search takes about as long as a beam.
_SMALL_LATTICE = 250_000


@dataclass(frozen=True, kw_only=True)
class Reading(Path):
    """A string's best path, with the logadd of all its paths and its fraction of all strings' probability."""

    forward_penalty: float
    confidence: float


def decode(
    graph: Graph,
    n: int = 1,
    *,
    beam: float | None = DEFAULT_BEAM,
    max_active: int = DEFAULT_MAX_ACTIVE,
    ignore_case: bool = False,
) -> list[Reading]:
    """The `n` best distinct strings, in the order of their best paths; empty if none is legal.

    A large lattice is first narrowed by `beam_search`, and confidences are fractions of what survived.
    For a small one, or with `beam=None`, everything is exact. With `ignore_case`, strings that differ
    only in case are one reading, spelled as its best path is.
    """
    require_graph(graph)
    if beam is not None:
        validate_beam(beam, max_active)
        if isinstance(graph, Lattice) and max(graph.shape[0], 1) * estimate_arc_count(graph.grammar) > _SMALL_LATTICE:
            graph = beam_search(graph, beam, max_active)
    case_transducer = _build_case_transducer(graph.output_symbols) if ignore_case else None
    paths = nbest(graph if case_transducer is None else compose(graph, case_transducer), n)
    total_penalty = arrays.to_float(forward(graph)) if paths else math.inf
    readings = []
    for path in paths:
        spellings = constrain(
            graph, path.labels if case_transducer is None else _build_case_variants(case_transducer, path)
        )
        best = path if case_transducer is None else viterbi(spellings)
        forward_penalty = arrays.to_float(forward(spellings))
        readings.append(
            Reading(
                **vars(best),
                forward_penalty=forward_penalty,
                confidence=math.exp(min(total_penalty - forward_penalty, 0)),
            )
        )
    return readings


def _build_case_transducer(symbols: Symbols | None) -> Graph:
    """The transducer that writes one label for all the cases of a letter."""
    if symbols is None:
        raise GraphError("ignore_case needs a graph with output symbols")
    canonical_labels: dict[str, int] = {}
    return build_relabeler(
        symbols, [canonical_labels.setdefault(normalize_nfc(name).casefold(), label) for label, name in symbols.items()]
    )


def _build_case_variants(case_transducer: Graph, path: Path) -> Graph:
    return project(constrain(case_transducer, path.labels), "input")
