import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import onnx
import pytest
import torch
from support.detection_data import make_annotated_images
from support.factories import write_shapes
from support.random_models import DETECTOR_SETTINGS, save_random_model
from support.text_data import render_text

import grcnn
from grcnn.deploy import exporter, int8_layers, onnx_graph, verification
from grcnn.deploy.calibration import select_calibration_data
from grcnn.runtime.onnx.sessions import RUNTIMES, list_installed_runtimes

TWO_LAYERS = {"widths": (32, 32), "steps": (2, 1), "num_classes": 10}
FOUR_LAYERS = {"widths": (8, 8, 8, 8), "steps": (1, 1, 1, 1)}
FIVE_LAYERS = {"widths": (8,) * 5, "steps": (1,) * 5, "hidden": 8, "lstm_layers": 1}
pytestmark = pytest.mark.usefixtures("float32_runner")
MODELS = [
    ("grcnn56", TWO_LAYERS | {"tied": True}),
    ("skgrcnn55", TWO_LAYERS),
    ("grcnn55_dcn2", TWO_LAYERS),
    ("lenet5", {}),
    ("crnn", FIVE_LAYERS),
    ("aster", FIVE_LAYERS),
    ("sdnn", {"backbone": "lenet5"}),
    ("segmenter", FOUR_LAYERS),
    ("cheque", FOUR_LAYERS),
    ("pen", FOUR_LAYERS),
    ("retinanet", DETECTOR_SETTINGS),
    ("refinedet", DETECTOR_SETTINGS),
]


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    return grcnn.export("words", tmp_path_factory.mktemp("words") / "words.onnx")


@pytest.mark.parametrize(("architecture", "settings"), MODELS, ids=[name for name, _ in MODELS])
def test_exported_file_matches_its_checkpoint(architecture, settings, tmp_path):
    """The export has already compared the networks, on each runtime and at other sizes than it traced."""
    directory = save_random_model(tmp_path / "model", architecture, settings)
    file = grcnn.export(directory, tmp_path / "model.onnx")
    onnx.checker.check_model(file)
    operators = {node.op_type for node in onnx.load(file).graph.node}
    assert ("DeformConv" in operators) == ("dcn" in architecture)
    pytest.importorskip("onnxruntime")  # which always works in float32
    inputs = [render_text("12345678901234567890"), render_text("7"), make_annotated_images(1)[0][0]]
    if architecture == "pen":
        inputs = [[np.array([[0, 0], [3, 9], [9, 1.0]])]]
    options = {"min_confidence": 0, "top": 1}
    pairs = zip(
        grcnn.predict(directory, inputs, **options),
        grcnn.predict(file, inputs, runtime="onnxruntime", **options),
        strict=True,
    )
    for expected, actual in pairs:
        assert [confidence for _, confidence in actual.list_predictions()] == pytest.approx(
            [confidence for _, confidence in expected.list_predictions()], abs=1e-3
        )
        assert "boxes" in actual.as_dict() or actual.list_predictions()[0][0] == expected.list_predictions()[0][0]


@pytest.mark.parametrize("runtime", list_installed_runtimes())
def test_words_are_read_in_order_from_any_thread(words, runtime, tmp_path):
    texts = ["OPEN", "Bakery", "24", "international"]
    for text in texts:
        render_text(text).save(tmp_path / f"{text}.png")
    predictor, files = grcnn.load(words, runtime=runtime), [tmp_path / f"{text}.png" for text in texts]
    with ThreadPoolExecutor(3) as pool:
        for count, results in zip((1, 2, 35), pool.map(predictor, (files, 2 * files, 35 * files)), strict=True):
            assert [result.text for result in results] == count * texts


def test_predicting_imports_neither_torch_nor_any_telemetry(words, python, tmp_path):
    render_text("OPEN").save(tmp_path / "sign.png")
    script = f"""
import os, sys
del os.environ["ORT_DISABLE_TELEMETRY"]
import grcnn, grcnn.classify.evaluation, grcnn.read.evaluation, grcnn.detect.evaluation
sys.addaudithook(lambda event, _: event.startswith("socket.") and os._exit(3))
for runtime in {list_installed_runtimes()}:
    assert grcnn.predict({str(words)!r}, {str(tmp_path / "sign.png")!r}, runtime=runtime)[0].text == "OPEN"
assert not {{"torch", "numba", "openvino_telemetry"}} & set(sys.modules)
assert "onnxruntime" not in sys.modules or os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    (tmp_path / "home").mkdir()
    result = python("-c", script, HOME=str(tmp_path / "home"), ORT_DISABLE_TELEMETRY="", XDG_CACHE_HOME="")
    assert result.returncode == 0, result.stderr
    assert not list((tmp_path / "home").iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_used_predictor_works_in_a_forked_process(words, python, tmp_path):
    render_text("OPEN").save(tmp_path / "sign.png")
    script = f"""
import os, signal, grcnn
reader, file = grcnn.load({str(words)!r}), {str(tmp_path / "sign.png")!r}
reader(file)
if not os.fork():
    signal.alarm(60)
    os._exit(reader(file)[0].text != "OPEN")
assert os.wait()[1] == 0
"""
    assert python("-c", script, OMP_NUM_THREADS="").returncode == 0


def test_ctrl_c_still_works_after_another_thread_frees_a_predictor(words, python, tmp_path):
    render_text("OPEN").save(tmp_path / "sign.png")
    script = f"""
import gc, signal, threading, grcnn
gc.disable()
grcnn.load({str(words)!r}, runtime="openvino")({str(tmp_path / "sign.png")!r})
(thread := threading.Thread(target=gc.collect)).start()
thread.join()
signal.signal(signal.SIGINT, lambda *_: print("heard"))
signal.raise_signal(signal.SIGINT)
"""
    assert python("-c", script).stdout == "heard\n"


def test_int8_needs_enough_images_but_no_labels(trained, tmp_path, capsys):
    with pytest.raises(grcnn.UsageError, match="at least 16"):
        grcnn.export(trained, tmp_path / "model.onnx", int8=True, data=write_shapes(tmp_path / "few", 2))
    assert grcnn.export(
        trained, tmp_path / "model.onnx", int8=True, data=write_shapes(tmp_path / "many", 20) / "disc"
    ).exists()
    assert "not measured" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("sizes", "calibration_counts", "evaluation_counts"),
    [
        ({"train": 90, "val": 70, "test": 9}, {"val": 70}, {"test": 9}),
        ({"train": 90, "val": 7, "test": 9}, {"val": 7, "train": 90}, {"test": 9}),
        ({"train": 90, "val": 70}, {"train": 90}, {"val": 70}),
        ({"train": 90, "val": 200}, {"val": 100}, {"val": 100}),
        ({"test": 50}, {"test": 25}, {"test": 25}),
        ({"train": 16}, {"train": 16}, {}),
    ],
)
def test_int8_calibration_and_evaluation_samples_are_disjoint(trained, sizes, calibration_counts, evaluation_counts):
    config = msgspec.structs.replace(grcnn.load(trained).config, held_out=[])
    data = {split: [(np.zeros((1, 1)), split)] * size for split, size in sizes.items()}
    selected = select_calibration_data(config, None, data)
    calibration, evaluation = (
        [(p.dataset[p.index][1], p.index) for p in part] for part in (selected.calibration, selected.evaluation.images)
    )
    assert (Counter(split for split, _ in calibration), Counter(split for split, _ in evaluation)) == (
        calibration_counts,
        evaluation_counts,
    )
    assert not set(calibration) & set(evaluation)


def test_int8_is_evaluated_on_held_out_samples(trained, shapes):
    config = grcnn.load(trained).config
    selected = select_calibration_data(config, None, shapes)
    assert sorted(image.digest() for image in selected.evaluation.images) == sorted(config.held_out[0])
    assert len(selected.calibration) == 120 - len(selected.evaluation)


@pytest.mark.slow
def test_recognizer_is_calibrated_on_generated_samples(tmp_path, monkeypatch, command):
    monkeypatch.setattr("grcnn.deploy.calibration._MAX_CALIBRATION_COUNT", 20)
    file = tmp_path / "pen.onnx"
    result = command("export", "pen-digits", "--out", file, "--int8", "--data", "generated")
    assert "Accuracy on 20 other samples" in result.stderr
    assert grcnn.predict(file, [[np.array([[0, 0], [6, 0], [2, 10.0]])]])[0].text == "7"


def test_unsupported_operator_raises_without_printing(trained, tmp_path, capfd):
    predictor = grcnn.load(trained)
    predictor.network.head.register_forward_hook(lambda _, __, logits: logits.lgamma())
    with pytest.raises(grcnn.UsageError, match="lgamma"):
        grcnn.export(predictor, tmp_path / "model.onnx")
    assert capfd.readouterr() == ("", "")


def test_int8_command_keeps_accuracy(trained, shapes, command, tmp_path):
    file, unseen = tmp_path / "shapes.onnx", write_shapes(tmp_path / "unseen", 30, seed=5)
    result = command("export", trained.folder, "--out", file, "--int8", "--data", shapes)
    assert (result.returncode, result.stdout) == (0, "")
    assert "before" in result.stderr
    assert any(tensor.data_type == onnx.TensorProto.INT8 for tensor in onnx.load(file).graph.initializer)
    metadata = {entry.key: entry.value for entry in onnx.load(file).metadata_props}
    assert json.loads(metadata["labels"]) == ["bar", "cross", "disc"]
    for runtime in list_installed_runtimes():
        metrics = json.loads(command("eval", file, "--data", unseen, "--json", "--runtime", runtime).stdout)
        assert metrics["accuracy"] >= grcnn.evaluate(trained, unseen)["accuracy"] - 0.02
    assert grcnn.evaluate(file, shapes)["samples"] == grcnn.evaluate(trained, shapes)["samples"] < 20


def test_sensitive_layer_stays_in_floating_point(trained, shapes, tmp_path):
    predictor = grcnn.load(trained)
    step = predictor.network.layers[0].transforms[0]
    with torch.no_grad():  # a huge channel that the convolution ignores, and that leaves the others no levels
        step.input.norm.bias[0], step.conv.weight[:, 0] = 3000, 0
        step.conv.weight *= 8
    graph = onnx.load(grcnn.export(predictor, tmp_path / "model.onnx", int8=True, data=shapes)).graph
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    is_quantized = {node.name: node.input[1] in dequantized for node in graph.node if node.op_type == "Conv"}
    (sensitive,) = (name for name in is_quantized if "layers.0/transforms.0" in name)
    assert not is_quantized[sensitive]
    assert sum(is_quantized.values()) >= 3


def test_tied_steps_get_separate_int8_weights(tmp_path):
    predictor = grcnn.load(save_random_model(tmp_path, *MODELS[0]))
    rewritten, x = exporter.rewrite_for_export(predictor.network), torch.rand(2, 3, 8, 8)
    rewritten = int8_layers.quantize_convolutions(rewritten, int8_layers.calibrate_ranges(rewritten, [x]))
    graph = exporter.create_exporter(predictor.config, predictor.network)(rewritten)
    weights = [node.input[1] for node in onnx.load_from_string(graph).graph.node if node.op_type == "Conv"]
    assert len(set(weights)) == len(weights)
    (actual,) = RUNTIMES[list_installed_runtimes()[-1]](graph).create_session(float32=True)([[x.numpy()]])[0]
    np.testing.assert_allclose(actual, predictor.network(x).detach(), atol=0.05 * abs(actual).max())


def test_mismatching_graph_is_not_written(trained, tmp_path, monkeypatch):
    def corrupt_network(network):
        rewritten = exporter.copy_to_cpu(network)
        rewritten.head.linear.bias += 1
        return rewritten

    monkeypatch.setattr(exporter, "rewrite_for_export", corrupt_network)
    with pytest.raises(grcnn.GrcnnError, match="differ from the model"):
        grcnn.export(trained, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_usage_errors_are_one_line(words, command, tmp_path, monkeypatch):
    render_text("A").save(image := tmp_path / "a.png")
    (tmp_path / "cut.onnx").write_bytes(words.read_bytes()[:5000])
    foreign = onnx.load(words)
    del foreign.metadata_props[:]
    onnx.save(foreign, tmp_path / "foreign.onnx")
    for arguments, status, cause in [
        (["predict", tmp_path / "cut.onnx", image], 1, "export it again"),
        (["predict", tmp_path / "foreign.onnx", image], 1, "has no labels"),
        (["predict", tmp_path / "gone.onnx", image], 1, "no such file"),
        (["predict", words, image, "--runtime", "tvm"], 2, "must be openvino or onnxruntime"),
        (["predict", "words", image, "--runtime", "openvino"], 2, "omit it"),
        (["export", "words", "--out", tmp_path / "foreign.onnx"], 2, "not exported by grcnn"),
        (["export", "words", "--out", image], 2, "ends in .onnx"),
        (["export", "words", "--out", tmp_path / "new.onnx", "--int8"], 2, "require each other"),
        (["export", words, "--out", tmp_path / "new.onnx"], 2, "exported already"),
        (["inspect", words, image, "--out", tmp_path / "seen"], 2, "an exported file"),
        (["train", "--from", words, "--data", tmp_path, "--out", tmp_path / "run"], 2, "exported from"),
    ]:
        result = command(*arguments)
        assert (result.returncode, result.stderr.count("\n"), cause in result.stderr) == (status, 1, True), result
    for name in RUNTIMES:
        monkeypatch.setitem(sys.modules, name, None)
    assert "pip install openvino" in command("predict", words, image).stderr
    for option, hint in (("--runtime=onnxruntime", "leave out --runtime"), ("--device=cuda", "onnxruntime-gpu")):
        message = command("predict", words, image, option).stderr
        assert (hint in message, "under Python 3.14" in message) == (True, sys.version_info >= (3, 15)), message


def test_rounding_in_a_small_output_column_is_accepted():
    """As in a briefly trained `aster`, where some encoder channels are 40 times smaller than others."""
    linear, x = torch.nn.Linear(2, 2, bias=False).requires_grad_(False), torch.ones(1, 50, 2)
    linear.weight.copy_(torch.tensor([[1, 0], [0, 0.02]]))
    graph = onnx_graph.trace_graph(linear, [x], [{0: "batch"}])
    linear.weight[1, 1] += 7e-4
    verification.verify_graph(graph, linear, [[x]])
    with pytest.raises(grcnn.GrcnnError, match=r"50.0% of the outputs differ"):
        verification.verify_graph(graph, linear, [[x]], by_column=True)


def test_custom_module_that_indexes_its_children_is_exported_unchanged(shapes, tmp_path):
    class IndexingModule(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.block = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 3), torch.nn.BatchNorm2d(3))

        def forward(self, x):
            return (self.block[0](x) - self.block(x)).amax((2, 3))

    run = grcnn.train(IndexingModule(), shapes, tmp_path / "run", epochs=1)
    predictor, x = grcnn.load(run, network=IndexingModule()), torch.randn(2, 3, 16, 16)
    expected = run.network(x).detach()
    np.testing.assert_allclose(predictor.runner.run_batch(x.numpy()), expected, atol=1e-4)
    graph = grcnn.export(predictor, tmp_path / "model.onnx").read_bytes()
    for outputs in verification.run_graph(graph, [[x]]).values():
        np.testing.assert_allclose(outputs[0][0], expected, atol=1e-4)


def test_cuda_provider_that_fails_to_load_is_an_error(words, monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(words, providers=["CPUExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *_, **__: session)
    with pytest.raises(grcnn.UsageError, match="CUDA provider did not load"):
        grcnn.load(words, device="cuda")
