import shutil
from collections import Counter

import numpy as np
import pytest
import torchvision
from scipy.io import savemat
from support.factories import QUICK, SHAPES, have_same_weights, write_idx, write_shapes

import grcnn
from grcnn.datasets.sources import read_source


def count_labels(source):
    return {name: dict(Counter(samples.labels)) for name, samples in read_source(source).items()}


def expect_counts(count, classes=SHAPES):
    return dict.fromkeys(classes, count)


@pytest.mark.parametrize("val", ["val", "valid", "Validation"])
def test_split_directories_ignore_system_files(val, tmp_path):
    for split, count in (("train", 3), (val, 2), ("test", 1)):
        write_shapes(tmp_path / "set" / split, count)
    for directory in (tmp_path, tmp_path / "set", tmp_path / "set/train", tmp_path / "set/train/bar"):
        for name in (".DS_Store", "Thumbs.db", "._x.jpg", "README.txt"):
            (directory / name).write_text("see a.png, b.png")
        for name in ("__MACOSX", ".ipynb_checkpoints"):
            write_shapes(directory / name, 1)
    assert (
        count_labels(tmp_path)
        == count_labels(tmp_path / "set")
        == {"train": expect_counts(3), "val": expect_counts(2), "test": expect_counts(1)}
    )


def test_class_may_be_named_train(tmp_path):
    classes = ("bus", "test", "train")
    assert count_labels(write_shapes(tmp_path, 2, classes)) == {"all": expect_counts(2, classes)}


def test_label_lists_define_splits_by_file_name(tmp_path):
    write_shapes(tmp_path, 2)
    (tmp_path / "train.csv").write_text("bar/0.png,a\ndisc/0.png,b\n")
    (tmp_path / "test.csv").write_text("bar/1.png,a\n")
    assert count_labels(tmp_path) == {"train": {"a": 1, "b": 1}, "test": {"a": 1}}
    assert count_labels(tmp_path / "test.csv") == {"all": {"a": 1}}


@pytest.mark.parametrize("ending", ["-idx{}-ubyte", "-idx{}-ubyte.gz", ".idx{}-ubyte"])
def test_idx_files_are_read_and_truncation_is_reported(ending, tmp_path):
    images = np.arange(3 * 4 * 5).reshape(3, 4, 5)
    for prefix in ("train", "t10k"):
        write_idx(tmp_path / f"{prefix}-images{ending.format(3)}", images)
        write_idx(path := tmp_path / f"{prefix}-labels{ending.format(1)}", np.array([7, 1, 7]))
    assert count_labels(tmp_path) == {"train": {"7": 2, "1": 1}, "test": {"7": 2, "1": 1}}
    assert np.array_equal(read_source(tmp_path)["test"].images[2].decode(), images[2])
    path.write_bytes(path.read_bytes()[:9] if path.suffix != ".gz" else path.read_bytes()[:15])
    with pytest.raises(grcnn.InputError, match=r"t10k-labels.*truncated"):
        read_source(tmp_path)


def test_svhn_files_train_with_the_paper_recipe(tmp_path, capsys):
    for seed, split in enumerate(("train", "extra", "test")):
        pixels = np.random.default_rng(seed).integers(0, 256, (32, 32, 3, 10), dtype=np.uint8)
        savemat(tmp_path / f"{split}_32x32.mat", {"X": pixels, "y": np.arange(1, 11)[:, None]})
    last = read_source(tmp_path)["test"].select([9])
    assert last.labels == ["0"]
    assert np.array_equal(last.images[0].decode(), pixels[..., 9])
    run = grcnn.train(data=tmp_path, out=tmp_path / "run", recipe="paper", epochs=1, settings=QUICK)
    assert "20 train, 10 test" in capsys.readouterr().err
    assert run.network.config.dropout == 0.2


def test_public_datasets_come_from_torchvision_unless_the_path_exists(tmp_path, monkeypatch):
    class Downloaded:
        def __init__(self, root, download, train):
            self.data, self.targets, self.classes = np.zeros((2, 4, 4, 3), np.uint8), [train, 1], ["x", "y"]

    def fail_download(*_, **__):
        raise OSError

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / ".torch"))
    monkeypatch.setattr(torchvision.datasets, "CIFAR10", Downloaded)
    assert count_labels("cifar10") == {"train": {"y": 2}, "test": {"x": 1, "y": 1}}
    monkeypatch.setattr(torchvision.datasets, "CIFAR10", fail_download)
    with pytest.raises(grcnn.InputError, match="cannot be downloaded"):
        count_labels("cifar10")
    write_shapes(tmp_path / "cifar10", 1)
    assert count_labels("cifar10") == {"all": expect_counts(1)}


def test_classes_are_matched_by_name(trained, tmp_path):
    write_shapes(tmp_path, 10, ["disc"], seed=5)
    (tmp_path / "bar").mkdir()
    assert grcnn.evaluate(trained, tmp_path)["confusion_matrix"] == {"disc": {"disc": 10}}
    write_shapes(tmp_path, 1, ["ring"])
    with pytest.raises(grcnn.InputError, match="unknown class ring"):
        grcnn.evaluate(trained, tmp_path)


def test_evaluation_of_the_training_directory_uses_only_held_out_images(trained, shapes, tmp_path, capsys):
    metrics = grcnn.evaluate(trained, shutil.copytree(shapes, tmp_path / "moved"))
    assert (metrics["samples"], metrics["accuracy"]) == (12, trained.metrics["val_accuracy"])
    assert "only the 12 images that it has not seen" in capsys.readouterr().err
    assert grcnn.evaluate(trained, write_shapes(tmp_path / "same names", 40, seed=9))["samples"] == 120


def test_all_unreadable_images_are_reported_before_training(trained, tmp_path):
    data = write_shapes(tmp_path / "data", 6)
    (data / "bar/empty.png").touch()
    (data / "disc/text.jpg").write_text("hello")
    (data / "disc/cut.png").write_bytes((data / "disc/0.png").read_bytes()[:200])
    attempts = (
        lambda: grcnn.train(data=data, out=tmp_path / "run"),
        lambda: grcnn.train(data=data, out=tmp_path / "run", settings={"memory_mb": 0}),
        lambda: grcnn.evaluate(trained, data),
    )
    for attempt in attempts:
        with pytest.raises(grcnn.InputError, match="3 images cannot be read") as error:
            attempt()
        assert all(name in str(error.value) for name in ("empty.png", "text.jpg", "cut.png"))


def test_datasets_can_be_mixed(shapes, tmp_path):
    rings = write_shapes(tmp_path / "rings", 10, ["ring", "bar"], seed=1)
    run = grcnn.train(data=[shapes, rings], out=tmp_path / "run", epochs=1, settings=QUICK)
    assert grcnn.load(run).labels == [*SHAPES, "ring"]
    assert run.metrics["val_samples"] == grcnn.evaluate(run, [shapes, rings])["samples"] == 14


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.slow
def test_streaming_trains_the_same_weights_as_caching(workers, trained, shapes, tmp_path):
    grcnn.train(data=shapes, out=tmp_path, epochs=8, settings=QUICK | {"memory_mb": 0, "workers": workers})
    assert have_same_weights(tmp_path, trained.folder)


@pytest.mark.parametrize("names", [("seg_train", "seg_test"), ("training_set", "test_set"), ("Trainset", "Test Data")])
def test_split_names_may_have_affixes(names, tmp_path):
    for name, count in zip(names, (3, 1), strict=True):
        write_shapes(tmp_path / name / name, count)
    assert count_labels(tmp_path) == {"train": expect_counts(3), "test": expect_counts(1)}


def test_splits_inside_class_directories(tmp_path):
    for label in ("cat", "dog"):
        write_shapes(tmp_path / label, 3, ["train"])
        write_shapes(tmp_path / label, 1, ["test"])
    assert count_labels(tmp_path) == {
        "train": expect_counts(3, ["cat", "dog"]),
        "test": expect_counts(1, ["cat", "dog"]),
    }


def test_directories_with_identical_subdirectories_are_ambiguous(tmp_path):
    for batch in ("monday", "tuesday"):
        write_shapes(tmp_path / batch, 1)
    with pytest.raises(grcnn.InputError, match="classes are monday, tuesday or bar, cross, disc"):
        count_labels(tmp_path)


def test_class_names_may_contain_a_split_name(tmp_path):
    classes = ("freight train", "steam train")
    assert count_labels(write_shapes(tmp_path, 2, classes)) == {"all": expect_counts(2, classes)}


def test_skipped_files_are_logged(tmp_path, capsys):
    (write_shapes(tmp_path, 2) / "bar/0.png").rename(tmp_path / "bar/photo")
    assert count_labels(tmp_path)["all"]["bar"] == 1
    assert "1 files without an image suffix" in capsys.readouterr().err


def test_list_may_define_splits_but_not_conflicting_labels(tmp_path):
    list_path = write_shapes(tmp_path, 2) / "metadata.csv"
    list_path.write_text("file,kind,Split\nbar/0.png,a,train\nbar/1.png,a,Test\ndisc/0.png,b,train\n")
    assert count_labels(tmp_path) == {"train": {"a": 1, "b": 1}, "test": {"a": 1}}
    list_path.write_text("bar/0.png,a\ndisc/0.png,b\nbar/0.png,b\n")
    with pytest.raises(grcnn.InputError, match=r"line 3: line 1 gives 0\.png another label"):
        count_labels(tmp_path)


def test_tiny_imagenet_layout(tmp_path):
    for name in ("n01", "n02"):
        write_shapes(tmp_path / "train" / name, 2, ["images"], suffix="JPEG")
        (tmp_path / "train" / name / f"{name}_boxes.txt").write_text("0.JPEG\t0\t1\t9\t9\n")
    for split in ("val", "test"):
        write_shapes(tmp_path / split, 2, ["images"], suffix="JPEG")
    (tmp_path / "val/val_annotations.txt").write_text("0.JPEG\tn01\t0\t1\t9\t9\n1.JPEG\tn02\t0\t1\t9\t9\n")
    (tmp_path / "wnids.txt").write_text("n01\nn02\n")
    assert count_labels(tmp_path) == {"train": {"n01": 2, "n02": 2}, "val": {"n01": 1, "n02": 1}}


def test_roboflow_one_hot_layout_with_an_output_directory_inside(tmp_path):
    write_shapes(tmp_path, 2, ["train", "valid"])
    (tmp_path / "runs/first").mkdir(parents=True)
    with pytest.raises(grcnn.InputError, match="train: its images have no labels"):
        count_labels(tmp_path)
    for split in ("train", "valid"):
        (tmp_path / split / "_classes.csv").write_text("filename, ripe, rotten\n0.png, 1, 0\n1.png, 0, 1\n")
    assert count_labels(tmp_path) == {split: {"ripe": 1, "rotten": 1} for split in ("train", "val")}


def test_half_unpacked_cache_is_reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / ".torch"))
    (cache := tmp_path / ".torch/datasets/MNIST/raw").mkdir(parents=True)
    for prefix in ("train", "t10k"):
        write_idx(cache / f"{prefix}-labels-idx1-ubyte", np.zeros(3))
        write_idx(path := cache / f"{prefix}-images-idx3-ubyte", np.zeros((3, 28, 28)))
        path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(grcnn.InputError, match=r"cached copy is incomplete or corrupt.*MNIST/raw"):
        count_labels("mnist")
