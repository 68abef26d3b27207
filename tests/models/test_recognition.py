import itertools
import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.interpolate import RBFInterpolator
from support.text_data import make_random_texts, write_lines

import grcnn
from grcnn import gtn
from grcnn.models.recognition.rectifier import compute_spline_grid, create_edge_points
from grcnn.read.decoding.attention_search import AttentionSearch
from grcnn.read.decoding.grammars import build_grammar
from grcnn.read.training.losses import attention_loss, reverse_labels
from grcnn.runtime.torch_runner import TorchRunner

NARROW = {"widths": (8,) * 5, "steps": (1,) * 5, "hidden": 16}
SYMBOLS = gtn.Symbols("abc", first=1)


@pytest.mark.parametrize(
    ("architecture", "size", "frames"),
    [("crnn", (32, 100), 28), ("crnn2017", (32, 100), 26), ("crnn_tiny", (32, 96), 24), ("aster", (64, 256), 28)],
)
def test_frame_counts_match_the_paper(architecture, size, frames):
    network = grcnn.create_model(architecture, num_classes=36).eval()
    with torch.no_grad():
        assert network(torch.zeros(1, 1, *size)).shape[1] == frames == network.config.count_frames(size[1])
        assert network(torch.zeros(1, 1, size[0], 336)).shape[1] == network.config.count_frames(336)


def test_spline_matches_scipy():
    anchors = create_edge_points(0.05)
    points = anchors + 0.1 * torch.randn(20, 2, generator=torch.Generator().manual_seed(0))
    pixels = np.stack(np.meshgrid((np.arange(25) + 0.5) / 25, (np.arange(8) + 0.5) / 8), 2).reshape(-1, 2)
    expected = RBFInterpolator(anchors.numpy(), points.numpy(), kernel="thin_plate_spline")(pixels)
    np.testing.assert_allclose(compute_spline_grid(points[None], (8, 25))[0].reshape(-1, 2), expected, atol=1e-4)


def test_control_points_rectify_an_arc():
    def arc(x):
        return 0.3 + 1.4 * (x - 0.5) ** 2

    network = grcnn.create_model("aster", **NARROW).eval()
    x, y = (torch.arange(256) + 0.5) / 256, (torch.arange(64)[:, None] + 0.5) / 64
    points = create_edge_points(0.05)
    points[:, 1] = arc(points[:, 0]) + 0.4 * (points[:, 1] - 0.5)
    with torch.no_grad():
        network.rectifier.points.bias.copy_(points.flatten())
        rectified = network.rectify(((y - arc(x)).abs() < 0.05).float()[None, None])[0][0, 0]
    center_rows = ((rectified * torch.arange(32)[:, None]).sum(0) / rectified.sum(0))[5:-5]
    bend_in_rows = (arc(0.05) - arc(0.5)) * 32 / 0.4
    assert center_rows.max() - center_rows.min() < bend_in_rows / 4


@pytest.fixture(scope="module")
def search_and_penalties():
    """An untrained ASTER's search on two frames, and every text's best penalty by teacher forcing."""
    torch.manual_seed(0)
    network = grcnn.create_model("aster", num_classes=3, **NARROW | {"beam_width": 100}).eval()
    for decoder in network.decoders:
        decoder.head.weight.data *= 8
    encoded, penalties = torch.randn(2, 17), {}
    for labels in (row for length in range(4) for row in itertools.product((1, 2, 3), repeat=length)):
        directions = zip(network.decoders, (labels, labels[::-1]), strict=True)
        with torch.no_grad():
            logits = [
                (decoder(encoded[None, :, :-1], torch.tensor([direction]).long())[0], direction)
                for decoder, direction in directions
            ]
        losses = [
            torch.nn.functional.cross_entropy(out, torch.tensor([*direction, 0]), reduction="sum")
            for out, direction in logits
        ]
        penalties[SYMBOLS.decode(labels)] = min(losses).item()

    def search(grammar, count):
        return [
            (SYMBOLS.decode(item.labels), item.confidence)
            for item in AttentionSearch(TorchRunner(network, bf16=False), SYMBOLS)(encoded.numpy(), grammar, count)
        ]

    return search, penalties


def test_wide_beam_matches_brute_force(search_and_penalties):
    search, penalties = search_and_penalties
    best = sorted(penalties, key=penalties.get)[:6]
    assert search(None, 6) == [(text, pytest.approx(math.exp(-penalties[text]), rel=1e-4)) for text in best]


@pytest.mark.parametrize(("words", "pattern"), [(["cab", "bb", "ca"], None), (None, "cab|bb|ca")])
def test_attention_search_follows_a_grammar(words, pattern, search_and_penalties):
    search, penalties = search_and_penalties
    odds = {text: math.exp(-penalties[text]) for text in ("cab", "bb", "ca")}
    expected = {text: pytest.approx(value / sum(odds.values()), rel=1e-4) for text, value in odds.items()}
    assert dict(search(build_grammar(SYMBOLS, words, pattern, None), 5)) == expected


def create_scripted_search(alphabet, visual_text):
    """A search over decoders that emit each character of a text with high probability."""
    symbols = gtn.Symbols(alphabet, first=1)

    def run_part(decoder, frames, previous, state):
        labels, step = symbols.encode(visual_text if decoder == "forwards" else visual_text[::-1]), int(state[0, 0, 0])
        logits = 9 * torch.eye(1 + len(symbols))[[[*labels, 0][min(step, len(labels))]] * len(previous)]
        return logits.log_softmax(1).numpy(), np.zeros((len(previous), len(frames))), state + 1

    runner = SimpleNamespace(
        run_part=run_part, network_config=SimpleNamespace(beam_width=5, num_classes=len(symbols), hidden=1)
    )

    def search(words, pattern=None):
        grammar = build_grammar(symbols, words, pattern, None)
        best = AttentionSearch(runner, symbols)(np.zeros((12, 2)), grammar, 1)[0]
        return symbols.decode(best.labels), len(best.spans)

    return search


@pytest.mark.parametrize("visual_text", ["cab!", "(cab)", "c ab", "(cbb)!"])
def test_attention_search_ignores_unlisted_punctuation(visual_text):
    assert create_scripted_search("abc!() ", visual_text)(["cab", "cabb", "acab", "bcabb", "ccab"]) == ("cab", 3)


def test_backward_search_uses_mirrored_brackets():
    alef, bet = "\u05d0", "\u05d1"
    assert (
        create_scripted_search(f"(){alef}{bet}", f"({bet * 4}){bet}")(None, f"{alef}[(]{alef}{bet}+[)]")[0]
        == f"({bet * 3}{alef}){alef}"
    )


def test_walker_backs_off_like_composition(tmp_path):
    unigrams = "-99\t<s>\t-0.2\n-0.9\t</s>\n-0.5\ta\t-0.3\n-0.7\tb\t-0.1\n-1.1\tc\n"
    higher = "\\2-grams:\n-0.2\t<s> a\t-0.4\n-0.3\ta b\n-0.6\tb </s>\n\n\\3-grams:\n-0.1\t<s> a b\n"
    counts = "ngram 1=5\nngram 2=3\nngram 3=1\n"
    (tmp_path / "lm.arpa").write_text(f"\\data\\\n{counts}\n\\1-grams:\n{unigrams}\n{higher}\n\\end\\\n")
    model = gtn.read_arpa(tmp_path / "lm.arpa", SYMBOLS)
    walker = gtn.Walker(model, 4)
    for labels in itertools.product((1, 2, 3), repeat=3):
        node, total = walker.start, 0
        for label in labels:
            choices = walker.choices(node)
            node, total = choices.targets[label], total + choices.penalties[label]
        assert total + walker.choices(node).stop == pytest.approx(gtn.forward(gtn.compose(gtn.string(labels), model)))


def test_attention_loss_counts_labels_and_end_token():
    labels = torch.tensor([[1, 2, 3], [2, 0, 0]])
    assert reverse_labels(labels).tolist() == [[3, 2, 1], [2, 0, 0]]
    loss = attention_loss(torch.zeros(2, 2, 4, 5), torch.stack([labels, reverse_labels(labels)], 1))
    assert loss.item() == pytest.approx((4 + 2) / 2 * math.log(5))


@pytest.mark.parametrize(
    ("architecture", "recipe", "expected"),
    [
        ("crnn", "paper", {"optimizer": "adadelta", "momentum": 0.9, "schedule": "constant", "variation": 0}),
        ("aster", "paper", {"optimizer": "adadelta", "lr": 1, "milestones": [0.6, 0.8]}),
        ("aster", "default", {"optimizer": "muon"}),
    ],
)
def test_paper_models_train_and_predict(architecture, recipe, expected, tmp_path):
    data = write_lines(tmp_path / "data", make_random_texts("abc", 12))
    run = grcnn.train(architecture, data, tmp_path / "run", recipe=recipe, epochs=3, settings=NARROW)
    assert json.loads((run.folder / "run.json").read_text())["recipe"].items() >= expected.items()
    assert run.history[-1]["loss"] < run.history[0]["loss"]
    (result,) = grcnn.predict(run, data / "0.png", lexicon=["cab"])
    assert (result.text, len(result.characters)) == ("cab", 3)
    assert (run.folder / "plots/rectifier.png").exists() == (architecture == "aster")
