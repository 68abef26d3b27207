import pytest
import torch
from support.graph_oracles import assert_same_paths

from grcnn import gtn


def test_generalized_composition_calls_fprop_only_on_complete_paths():
    class Stretch(gtn.CompositionTransformer):
        def __init__(self):
            super().__init__()
            self.rate = torch.nn.Parameter(torch.tensor(2.0))
            self.built = []

        def check(self, first, second):
            return len(first.payload) == second.input

        def fprop(self, builder, source, target, first, second):
            self.built.append(first.payload)
            middle = builder.add_node()
            builder.add_arc(source, middle, 7, penalty=self.rate * first.penalty)
            builder.add_arc(middle, target, second.output)

    pieces = gtn.segmentation([(0, 1), (1, 3), (0, 2), (2, 3)], ["a", "bc", "x", "yyy"], [1, 2, 3, 4])
    stretch = Stretch()
    graph = stretch(pieces, gtn.string([1, 2]))
    gtn.forward(graph).backward()
    assert stretch.built == ["a", "bc"] and stretch.rate.grad == 3
    assert_same_paths(graph.with_penalties(graph.penalties.tolist()), [((7, 1, 7, 2), (7, 1, 7, 2), 6)])


def test_stack_passes_gradient_to_payloads_and_grammar():
    ink = torch.tensor([[0.0, 1.0], [3.0, 0.0]], requires_grad=True)
    graph = gtn.Graph([0, 1, 2], [1, 2, 3], [0, gtn.EPSILON, 0], accepts=[3], payloads=ink, payload_ids=[0, -1, 1])
    grammar = gtn.GrammarTransformer(gtn.lexicon(["aa", "bb"], "ab"), learn=True)
    stack = torch.nn.Sequential(
        gtn.RecognitionTransformer(torch.nn.Identity(), "ab"), grammar, gtn.PruningTransformer()
    )
    best = stack(graph)
    gtn.forward(best).backward()
    assert gtn.viterbi(best).text == "bb"
    assert ink.grad.tolist() == [[0, 1], [0, 1]] and grammar.penalties.grad.tolist() == [0, 0, 1, 1]
    with pytest.raises(gtn.GraphError, match="payload"):
        stack(gtn.string([0]))
