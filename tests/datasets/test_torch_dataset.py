import numpy as np
import pytest
import torch
from support.factories import QUICK, SHAPES, write_shapes
from torch import nn
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder

import grcnn
from grcnn.datasets.sources import read_source

X = torch.zeros(1, 4, 4)


def read_labels(dataset):
    return read_source(dataset)["all"].labels


def test_subset_keeps_class_names(shapes):
    assert read_labels(Subset(Subset(ImageFolder(shapes), [0, 50, 119]), [2, 0])) == ["disc", "bar"]


def test_getitem_overrides_declared_targets(shapes):
    class IsDisc(ImageFolder):
        def __getitem__(self, index):
            image, target = super().__getitem__(index)
            return image, int(target == 2)

    assert read_labels(IsDisc(shapes)) == ["0"] * 80 + ["1"] * 40


def test_items_may_be_paths(trained, tmp_path):
    pairs = [(path, path.parent.name) for path in write_shapes(tmp_path, 3, seed=3).glob("*/*.png")]
    assert grcnn.evaluate(trained, pairs) == grcnn.evaluate(trained, tmp_path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([(X, 0.5), (X, 1.0)], "item 0 has the label 0.5"),
        ([(X, torch.eye(2)[0]), (X, torch.eye(2)[1])], "one integer"),
        (TensorDataset(torch.zeros(4, 1, 4, 4)), "items are .image, label."),
        (Subset([{"image": X, "label": 0}], [0]), "item 0 is a dict"),
        ((np.zeros((4, 8, 8), np.uint8), np.arange(4)), "zip"),
        ([(X, 0), (torch.zeros(1, 5, 5), 1)], "differ in shape"),
    ],
)
def test_invalid_items_are_reported(data, message, tmp_path):
    with pytest.raises(grcnn.GrcnnError, match=message):
        grcnn.train(data=data, out=tmp_path, epochs=1, settings=QUICK)


def test_training_set_is_recognized_by_content(tmp_path):
    def make_dataset(seed):
        return TensorDataset(
            torch.randn(40, 1, 4, 4, generator=torch.Generator().manual_seed(seed)), torch.arange(40) % 2
        )

    run = grcnn.train(data=make_dataset(0), out=tmp_path, epochs=1, settings=QUICK)
    assert [grcnn.evaluate(run, make_dataset(seed))["samples"] for seed in (0, 1)] == [4, 40]


class GrayscaleModule(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.linear, self.broken = nn.Conv2d(1, 4, 3), nn.Linear(4 * 14 * 14, 3), False

    def forward(self, x):
        if self.broken and self.training:
            raise ZeroDivisionError
        return self.linear(self.conv(x).view(len(x), -1))


def test_failed_run_leaves_its_directory_reusable(shapes, tmp_path):
    network = GrayscaleModule()
    network.broken = True
    with pytest.raises(ZeroDivisionError):
        grcnn.train(network, shapes, tmp_path, epochs=1)
    run = grcnn.train(GrayscaleModule(), shapes, tmp_path, epochs=1)
    assert {result.label for result in grcnn.load(run, network=GrayscaleModule())(shapes)} <= set(SHAPES)
