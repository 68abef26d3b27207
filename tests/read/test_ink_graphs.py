"""Over-segmentation, lattices, their losses and rejection, against brute force and known answers."""

import math
from collections import defaultdict
from decimal import Decimal
from itertools import groupby, product

import numpy as np
import pytest
import torch
from support.handwriting_data import render_handwriting

import grcnn
from grcnn import gtn
from grcnn.models.configs.recognition import REJECT_CHARACTER
from grcnn.read.batching import append_segment_channel
from grcnn.read.decoding.grammars import Grammar, build_grammar, create_amount_format
from grcnn.read.decoding.graph_search import GraphDecoder
from grcnn.read.decoding.lattices import SegmentLattice
from grcnn.read.decoding.rejection import RejectingSearch
from grcnn.read.decoding.value_pooling import compute_value_probability
from grcnn.read.oversegmentation import compute_piece_map
from grcnn.read.training.graph_losses import GraphLosses
from grcnn.transforms.preprocessing import Preprocessing

INK = Preprocessing(size=(32, 32), fit="ink", mean=(0.0,), std=(1.0,))
SMALL, AMOUNT_SYMBOLS = gtn.Symbols("1.", first=1), gtn.Symbols("0125.,-/" + REJECT_CHARACTER, first=1)


def make_random_logits(kind):
    logits = torch.randn(4, 3, 3, dtype=torch.double, generator=torch.Generator().manual_seed(0)) * 2
    if kind == "frames":
        return logits[:, 0]
    return logits.masked_fill((torch.arange(4)[:, None] + torch.arange(3) > 3)[..., None], -math.inf)


def iter_paths(logits, start=0):
    """Each with its text and penalty."""
    if logits.ndim == 2:
        for labels in product(range(3), repeat=4):
            yield SMALL.decode(label for label, _ in groupby(labels) if label), -logits[range(4), labels].sum()
    elif start == 4:
        yield "", 0
    else:
        for extra, label in product(range(min(3, 4 - start)), range(3)):
            for text, penalty in iter_paths(logits, start + extra + 1):
                yield SMALL.get(label, "") + text, penalty - logits[start, extra, label]


@pytest.mark.parametrize("kind", ["frames", "segments"])
@pytest.mark.parametrize("name", ["viterbi", "discriminative_viterbi", "forward", "discriminative_forward"])
@pytest.mark.parametrize("is_partial", [False, True])
def test_loss_and_gradient_match_brute_force(kind, name, is_partial):
    logits = make_random_logits(kind).requires_grad_()
    paths = list(iter_paths(logits))

    def compute_score(chosen):
        penalties = torch.stack([penalty for text, penalty in paths if chosen(text)])
        return penalties.min() if "viterbi" in name else -(-penalties).logsumexp(0)

    expected = compute_score(lambda text: (text.replace(".", "") if is_partial else text) == "11")
    expected = expected - compute_score(lambda _: True) * ("discriminative" in name)
    loss = GraphLosses(name, SMALL, ".").compute_line_loss(
        logits[None], torch.tensor([[1, 1, 0]]), torch.tensor([is_partial])
    )
    assert loss.item() == pytest.approx(expected.item())
    torch.testing.assert_close(*(torch.autograd.grad(value, logits)[0] for value in (loss, expected)))


@pytest.mark.parametrize("pattern", [None, r"1\.?1*"])
def test_segmenter_probability_matches_brute_force(pattern):
    logits, odds = make_random_logits("segments"), defaultdict(float)
    for text, penalty in iter_paths(logits):
        odds[text] += math.exp(-penalty)
    for actual in GraphDecoder(SMALL)(logits.numpy(), 16, build_grammar(SMALL, None, pattern, None), 3):
        assert actual.probability == pytest.approx(odds[SMALL.decode(actual.labels)] / sum(odds.values()), rel=1e-4)


def test_page_loss_matches_brute_force():
    outputs = torch.randn(3, 4, 4, dtype=torch.double, generator=torch.Generator().manual_seed(1))
    probabilities = torch.cat([outputs[:2, -1, 3], torch.zeros(1)]).softmax(0)
    correct = probabilities[2] * math.exp(-6)
    for region in range(2):
        paths = iter_paths(outputs[region, :, :3].log_softmax(1))
        correct += probabilities[region] * sum(
            math.exp(-penalty) for text, penalty in paths if text.replace(".", "") == "1"
        )
    loss = GraphLosses("discriminative_forward", SMALL, ".").compute_page_loss(
        outputs, torch.tensor([[1]]), torch.tensor([0, 0, -1])
    )
    assert loss.item() == pytest.approx(-math.log(correct))


def test_cuts_separate_slanted_characters():
    ink = np.zeros((32, 64), np.float32)
    for (number, left), y in product(enumerate((14, 24, 34)), range(3, 29)):
        ink[y, left + (28 - y) * 2 // 3 :][:2] = 0.9 + number / 100
    piece_map = compute_piece_map(ink)
    expected_set = [set(piece_map[ink == level].tolist()) for level in np.unique(ink)[1:]]
    assert (np.diff(piece_map, axis=1) >= 0).all()
    assert max(expected_set[0]) < min(expected_set[1]) <= max(expected_set[1]) < min(expected_set[2])


@pytest.mark.parametrize("backbone", ["lenet5", "grcnn_tiny"])
def test_path_segments_partition_the_ink(backbone):
    network = grcnn.create_model("segmenter", backbone=backbone, num_classes=2).eval()
    line = INK.normalize(INK.prepare_image(render_handwriting("2.507"))[None])
    segment_inputs = []
    network.recogniser.register_forward_pre_hook(lambda _, inputs: segment_inputs.append(inputs[0]))
    segments = (
        network(torch.from_numpy(append_segment_channel(line, network.config)))[0, ..., 0].isfinite().nonzero().tolist()
    )
    shortest = {start: row for row, (start, _) in reversed(list(enumerate(segments)))}
    assert segment_inputs[0][list(shortest.values())].sum().item() == pytest.approx(line.sum(), rel=1e-3)


def test_convolutional_lenet_matches_lenet_on_a_window():
    network, line = grcnn.create_model("sdnn", backbone="lenet5", num_classes=3), torch.rand(1, 1, 32, 64)
    window = network.recogniser.penalties(1.275 * line[..., 6:38] - 0.1).flatten()
    torch.testing.assert_close(network(line)[0, 5], window / -12)


def decode_frames(*frames, pattern=None, amounts="any", decimals=2):
    """Each frame is a character, or a table of probabilities; "" is the blank."""
    rows = [row for frame in frames for row in (frame if isinstance(frame, dict) else {frame: 1}, {"": 1})]
    logits = np.log([[row.get(name, 1e-7) for name in ("", *AMOUNT_SYMBOLS.values())] for row in rows])
    grammar = build_grammar(AMOUNT_SYMBOLS, None, pattern, None, create_amount_format(amounts, decimals))
    (search,) = GraphDecoder(AMOUNT_SYMBOLS).create_searches(logits[None], 4 * len(rows))
    prior = Grammar(gtn.any_string(AMOUNT_SYMBOLS), is_prior=True)
    return RejectingSearch(search, AMOUNT_SYMBOLS, 4 * len(rows), lambda: prior)(grammar, 3, 1.0)


@pytest.mark.parametrize(
    ("text", "value"),
    [("12.50", "12.50"), ("1250", "1250"), ("1250/100", "12.50"), ("1.250.-", "1250"), ("1.250,55", "1250.55")],
)
def test_amount_has_its_value(text, value):
    assert decode_frames(*text)[0].value == Decimal(value)


def test_spellings_of_one_value_are_merged():
    best = decode_frames("1", {".": 0.4, ",": 0.3, "": 0.3}, *"250-")[0]
    assert (best.value, best.rejection_reason, best.confidence) == (1250, None, pytest.approx(1, abs=1e-3))


def test_value_confidence_includes_spellings_beyond_the_n_best():
    closer = {".": 0.25, ",": 0.25, "-": 0.25, "": 0.25}  # 40 spellings of each value
    best, *_ = decode_frames({"1": 0.7, "2": 0.3}, *"250", closer, closer, closer)
    assert (best.value, best.confidence) == (1250, pytest.approx(0.7, abs=0.01))


@pytest.mark.parametrize("value", ["1", "12", "1.25", "210"])
def test_value_probability_matches_the_forward_score_of_its_lattice(value):
    amounts = create_amount_format("any")
    grammar = build_grammar(AMOUNT_SYMBOLS, None, None, None, amounts)
    probabilities = np.random.default_rng(0).dirichlet(np.ones(1 + len(AMOUNT_SYMBOLS)), 8)
    spellings = gtn.intersect(amounts.spellings(Decimal(value), AMOUNT_SYMBOLS), grammar.graph)
    expected = math.exp(-gtn.forward(gtn.compose(gtn.chain(-np.log(probabilities)), gtn.ctc(spellings))))
    assert compute_value_probability(probabilities, grammar, Decimal(value)) == pytest.approx(expected, rel=1e-4)


def test_point_before_three_digits_needs_a_convention():
    best, *_ = decode_frames(*"1.125")
    assert (best.value, "name the convention" in best.rejection_reason) == (None, True)
    for text, options in (("1.125-", {}), ("1,125", {}), ("1.125", {"amounts": "comma"}), ("1.125", {"decimals": 0})):
        assert decode_frames(*text, **options)[0].value == 1125


def test_segmenter_lexicon_search_matches_full_composition():
    symbols, rng = gtn.Symbols("abAB", first=1), np.random.default_rng(0)
    positions = np.cumsum([0, *rng.integers(1, 3, 9)])
    cuts = np.array([(start, end) for index, start in enumerate(positions) for end in positions[index + 1 : index + 4]])
    grammar = build_grammar(symbols, ["ab", "abba", "baa", "b"], None, None)
    lattice = SegmentLattice(cuts, rng.normal(0, 2, (len(cuts), 5)), symbols).normalize(grammar)
    expected = gtn.decode(lattice.compose_with(grammar), 4, ignore_case=True)
    for (path, confidence, probability), reading in zip(lattice.decode_constrained(grammar, 4), expected, strict=True):
        assert (path.labels, lattice.get_spans(path)) == (reading.labels, list(map(tuple, reading.payloads)))
        assert (confidence, probability) == pytest.approx((reading.confidence, math.exp(-reading.forward_penalty)))


def test_uncertain_separator_is_rejected():
    best, second, *_ = decode_frames(*"12", {".": 0.6, "": 0.4}, *"50")
    assert (best.value, best.rejection_reason, AMOUNT_SYMBOLS.decode(second.labels)) == (
        None,
        "a doubtful separator",
        "1250",
    )
    assert decode_frames(*"12", {".": 0.95, "": 0.05}, *"50")[0].value == Decimal("12.50")


def test_possibly_faded_point_rejects_the_larger_value():
    assert decode_frames(*"12", {".": 0.05, "": 0.95}, *"50")[0].rejection_reason == "a doubtful separator"


def test_unknown_mark_lowers_an_amounts_confidence_by_its_probability():
    best, *_ = decode_frames(*"12", {REJECT_CHARACTER: 0.3, "": 0.7}, *"50")
    assert (best.value, best.confidence) == (1250, pytest.approx(0.7, abs=0.01))


def test_convention_determines_the_value():
    assert decode_frames(*"1.250", decimals=3)[0].rejection_reason
    assert decode_frames(*"1.250", decimals=3, amounts="point")[0].value == Decimal("1.25")
    assert decode_frames(*"1.250", decimals=3, amounts="comma")[0].value == 1250


@pytest.mark.parametrize("text", ["12.5", "-125", "0012", "1.2.5"])
def test_malformed_amount_is_not_corrected(text):
    (best,) = decode_frames(*text)
    assert (AMOUNT_SYMBOLS.decode(best.labels), best.value, bool(best.rejection_reason)) == (text, None, True)


@pytest.mark.parametrize("mark", ".-")
def test_likely_leading_mark_is_not_dropped(mark):
    (best,) = decode_frames({mark: 0.6, "": 0.4}, *"50")
    assert (best.value, bool(best.rejection_reason)) == (None, True)


def test_gap_before_cents_is_rejected():
    assert "cents" in decode_frames(*"12", "", "", "", *"50")[0].rejection_reason
    assert decode_frames(*"12", "", "", *"500")[0].value == 12500


def test_likely_scribble_is_rejected_with_its_best_text():
    (guess,) = decode_frames("1", {REJECT_CHARACTER: 0.7, "2": 0.3})
    assert (AMOUNT_SYMBOLS.decode(guess.labels), guess.value, bool(guess.rejection_reason)) == ("12", None, True)


def test_pattern_does_not_invent_a_digit():
    assert decode_frames(*"125", pattern=r"\d{4}", amounts=None)[0].confidence < 0.01


def test_grammar_resolves_an_uncertain_mark():
    assert decode_frames("1", {"-": 0.7, ",": 0.3}, *"250")[0].value == 1250


@pytest.mark.parametrize("frames", [[""], [REJECT_CHARACTER], ["1", REJECT_CHARACTER]])
def test_blank_or_scribble_matches_no_pattern(frames):
    assert decode_frames(*frames, pattern=r"\d+", amounts=None) == []
