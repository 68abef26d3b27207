"""Differentiable weighted graphs and graph transformer networks (LeCun et al. 1998).

Arcs carry penalties: lower is better. Given tensors, everything works inside torch's autograd;
given NumPy arrays, torch is never imported. See docs/gtn.md.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .alignment import ctc
from .beam import beam_search
from .builder import GraphBuilder
from .composition import compose, intersect
from .constructors import any_string, recognise, segmentation, string, transitions
from .decoding import Reading, decode
from .epsilons import remove_epsilons
from .generalized import compose_with
from .grammars.amounts import Amounts
from .grammars.ngrams import read_arpa
from .grammars.patterns import pattern
from .grammars.words import lexicon, read_words
from .graph import Arc, Graph
from .lattice import chain
from .limits import GraphError
from .losses import (
    asg_loss,
    confidence,
    constrain,
    ctc_loss,
    discriminative_forward_loss,
    discriminative_viterbi_loss,
    forward_loss,
    viterbi_loss,
)
from .openfst import read_openfst, read_symbols, write_openfst, write_symbols
from .parallel import parallel_map
from .paths import Path, nbest, prune, viterbi
from .rational import closure, concat, invert, project, substitute, trim, union
from .scores import forward, posteriors
from .symbols import EPSILON, Symbols
from .visualization import to_dot, to_svg
from .walker import Walker

if TYPE_CHECKING:
    from .transformers import CompositionTransformer as CompositionTransformer
    from .transformers import GrammarTransformer as GrammarTransformer
    from .transformers import GraphTransformer as GraphTransformer
    from .transformers import PruningTransformer as PruningTransformer
    from .transformers import RecognitionTransformer as RecognitionTransformer

__all__ = [
    "EPSILON",
    "Amounts",
    "Arc",
    "Graph",
    "GraphBuilder",
    "GraphError",
    "Path",
    "Reading",
    "Symbols",
    "Walker",
    "any_string",
    "asg_loss",
    "beam_search",
    "chain",
    "closure",
    "compose",
    "compose_with",
    "concat",
    "confidence",
    "constrain",
    "ctc",
    "ctc_loss",
    "decode",
    "discriminative_forward_loss",
    "discriminative_viterbi_loss",
    "forward",
    "forward_loss",
    "intersect",
    "invert",
    "lexicon",
    "nbest",
    "parallel_map",
    "pattern",
    "posteriors",
    "project",
    "prune",
    "read_arpa",
    "read_openfst",
    "read_symbols",
    "read_words",
    "recognise",
    "remove_epsilons",
    "segmentation",
    "string",
    "substitute",
    "to_dot",
    "to_svg",
    "transitions",
    "trim",
    "union",
    "viterbi",
    "viterbi_loss",
    "write_openfst",
    "write_symbols",
]


def __getattr__(name: str) -> Any:
    """The transformers are torch modules, so they load on first use and stay out of `__all__`."""
    if name.endswith("Transformer"):
        return getattr(import_module(".transformers", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
