import pytest
import torch

import grcnn
from grcnn.models.checkpoint import read_weights
from grcnn.models.registry import SHIPPED_DIRECTORY, SHIPPED_MODELS


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_shipped_model_has_card_and_half_precision_weights(name):
    assert f"grcnn eval {name}" in (SHIPPED_DIRECTORY / name / "README.md").read_text("utf-8")
    assert {tensor.dtype for tensor in read_weights(SHIPPED_DIRECTORY / name).values()} - {torch.long} == {torch.half}


def test_together_they_stay_under_30_mb():
    assert sum(path.stat().st_size for path in SHIPPED_DIRECTORY.rglob("*")) < 30e6


def test_shipped_name_wins_over_a_data_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cifar10").mkdir()
    assert grcnn.load("cifar10").labels[:2] == ["airplane", "automobile"]
