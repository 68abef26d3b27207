import msgspec
import numpy as np
import pytest
from support.documents import SENTENCES

import grcnn
from grcnn.ocr.prebuilt import GRAPH_PATHS, has_prebuilt_graph, load_prebuilt_predictor
from grcnn.runtime.torch_runner import TorchRunner


@pytest.mark.parametrize("name", GRAPH_PATHS)
def test_graph_matches_the_checkpoint(name):
    """If this fails, run scripts/write_ocr_graphs.py."""
    reference, predictor = grcnn.load(name, device="cpu"), load_prebuilt_predictor(name)
    assert msgspec.json.encode(predictor.config) == msgspec.json.encode(reference.config)
    session = predictor.runner.runtime.create_session(float32=True)
    for count, width in ((1, 64), (3, 160)):
        shape = count, reference.config.preprocessing.channels, 32, width
        inputs = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
        expected = TorchRunner(reference.network, bf16=False).run_batch(inputs)
        assert session([[inputs]])[0][0] == pytest.approx(expected, abs=5e-3)


def test_local_checkpoint_shadows_a_bundled_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "words").mkdir()
    assert has_prebuilt_graph("words")
    (tmp_path / "words/config.json").touch()
    assert not has_prebuilt_graph("words")
    assert not has_prebuilt_graph("handwriting")


def test_short_job_imports_no_torch(python, scan, tmp_path):
    scan.save(tmp_path / "scan.png")
    code = "import sys; sys.modules['torch'] = None; from grcnn.cli.main import main; main()"
    result = python("-c", code, "ocr", tmp_path / "scan.png")
    assert (result.stdout.splitlines(), result.stderr) == (SENTENCES, "")
