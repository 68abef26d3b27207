import pytest


@pytest.fixture
def float32_runner(monkeypatch):
    """Checkpoints predict in eager float32, so that they can be compared closely with ONNX files."""
    monkeypatch.setattr("grcnn.runtime.torch_runner.has_fast_bf16", lambda _: False)
    monkeypatch.setattr("grcnn.runtime.cpu.backend.CpuBackend.can_fuse", lambda *_: False)
