"""No image that a model was trained on is ever validated or evaluated on."""

import shutil
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from PIL import Image
from support.detection_data import make_annotated_images, write_voc, write_yolo
from support.factories import QUICK, write_shapes

import grcnn
from grcnn.datasets.box_layouts import read_box_source
from grcnn.datasets.fingerprints import compute_digests, match_filters, select_evaluation_samples
from grcnn.datasets.samples import Samples
from grcnn.datasets.sources import read_source
from grcnn.datasets.splits import make_splits
from grcnn.io.images import InMemoryImage
from grcnn.utils.bloom_filter import BloomFilter


def make_samples(ids, prefix="image"):
    """Equal ids give identical images."""
    images = [InMemoryImage(np.uint8([divmod(id_, 256)]), f"{prefix}{index}") for index, id_ in enumerate(ids)]
    return Samples(images, [str(id_ % 2) for id_ in ids])


def get_ids(samples):
    return sorted(int(image.content[0, 0]) * 256 + int(image.content[0, 1]) for image in samples.images)


def make_config(data_splits=None, **fields):
    defaults = {"held_out": [], "trained_on": [], "training_filters": []}
    return SimpleNamespace(**defaults | (data_splits.provenance if data_splits else fields))


def split_ids(ids, validation=None, seed=0, **options):
    return make_splits({"set": {"all": make_samples(ids)}}, validation, seed, **options)


def write_random_labels(directory, count, seed=0):
    rng = np.random.default_rng(seed)
    for index in range(count):
        (class_directory := directory / "abcd"[index % 4]).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize((16, 16), Image.Resampling.NEAREST)
        image.save(class_directory / f"{index}.png")
    return directory


@pytest.mark.parametrize("stratify", [True, False])
@pytest.mark.parametrize("copy_count", [2, 7])
def test_duplicates_stay_on_one_side(stratify, copy_count):
    splits = split_ids([*range(100)] * copy_count, stratify=stratify).splits
    assert not set(get_ids(splits["train"])) & set(get_ids(splits["val"]))
    assert (len(splits["train"]), len(splits["val"])) == (90 * copy_count, 10 * copy_count)


def test_duplicates_with_different_labels_stay_on_one_side():
    samples = make_samples([*range(100)] * 2)
    samples.labels = ["a"] * 100 + ["b"] * 100
    splits = make_splits({"set": {"all": samples}}, None, 0).splits
    assert len(splits["val"]) == 20
    assert not set(get_ids(splits["train"])) & set(get_ids(splits["val"]))


def test_duplicates_across_datasets_are_not_trained_on():
    sources = {name: {"all": make_samples(range(100), name)} for name in ("first", "second")}
    splits = make_splits(sources, None, 0).splits
    assert len(splits["val"]) == 20
    assert not set(get_ids(splits["train"])) & set(get_ids(splits["val"]))


def test_class_of_identical_images_stays_in_training():
    splits = split_ids([0] * 20 + list(range(1, 41, 2))).splits
    assert splits["val"].labels == ["1", "1"]


def test_adding_an_image_barely_changes_the_split():
    before, after = (set(get_ids(split_ids(range(count), 0.25).splits["val"])) for count in (120, 121))
    assert len(before) == 30
    assert len(before - after) <= 1


def test_images_in_two_given_splits_leave_training_and_are_counted(capsys):
    given = {"train": make_samples(range(20)), "val": make_samples(range(17, 25)), "test": make_samples([0, 30])}
    splits = make_splits({"set": given}, None, 0, extra_validation=make_samples([1])).splits
    assert get_ids(splits["train"]) == list(range(2, 17))
    assert "Excluding 5 images from training" in capsys.readouterr().err


def test_validation_split_that_copies_the_training_split_is_replaced():
    splits = make_splits({"set": {"train": make_samples(range(40)), "val": make_samples(range(40))}}, None, 0).splits
    assert sorted(get_ids(splits["train"]) + get_ids(splits["val"])) == list(range(40))
    assert len(splits["val"]) == 4


@pytest.mark.parametrize("layout", ["csv", "yolo", "voc"])
def test_file_listed_in_two_splits_leaves_training(layout, tmp_path):
    images = make_annotated_images(5)
    if layout == "csv":
        write_shapes(tmp_path, 2)
        rows = "bar/0.png,a,train\ndisc/0.png,b,train\nbar/1.png,a,train\nbar/1.png,a,val\n"
        (tmp_path / "labels.csv").write_text("path,label,split\n" + rows)
    elif layout == "yolo":
        write_yolo(tmp_path, images[:2], labels="labels/a", images="images/a")
        write_yolo(tmp_path, images[2:3], labels="labels/val", images="images/val")
        (tmp_path / "data.yaml").write_text("train: images\nval: images/val\nnames: [square, disc]")
    else:
        (lists := write_voc(tmp_path, images) / "ImageSets/Main").mkdir(parents=True)
        (lists / "train.txt").write_text("0\n1\n2\n")
        (lists / "val.txt").write_text("2\n")
    source = read_source(tmp_path) if layout == "csv" else read_box_source(tmp_path)
    splits = make_splits({"set": source}, None, 0).splits
    assert (len(source["train"]), len(splits["train"]), len(splits["val"])) == (3, 2, 1)


def test_fine_tuning_keeps_the_split_over_generations():
    first = split_ids(range(100))
    second = split_ids(range(200), seed=1, parent=make_config(first))
    third = split_ids(range(200), 0.5, seed=2, parent=make_config(second))
    first_val, second_val, third_val = (set(get_ids(run.splits["val"])) for run in (first, second, third))
    assert first_val == {id_ for id_ in second_val if id_ < 100}
    assert len(second_val) == 20
    assert third_val == second_val


def test_fine_tuning_remembers_data_that_it_does_not_train_on():
    tuned = split_ids(range(100, 200), 0, parent=make_config(split_ids(range(100), 0)))
    selected = select_evaluation_samples("set", {"test": make_samples(range(210))}, make_config(tuned))
    assert get_ids(selected) == list(range(200, 210))


def test_fine_tuning_excludes_pretraining_images_from_a_given_validation_split():
    given = {"train": make_samples(range(100, 120)), "val": make_samples(range(15, 25))}
    splits = make_splits({"set": given}, None, 0, parent=make_config(split_ids(range(20), 0))).splits
    assert get_ids(splits["val"]) == list(range(20, 25))


@pytest.mark.parametrize("validation", [None, 0.4])
def test_resuming_reproduces_a_fine_tuning_split(validation):
    ids = [*range(50, 200), *range(150, 200)]
    run = split_ids(ids, validation, 1, parent=make_config(split_ids(range(100))))
    assert split_ids(ids, validation, 1, resumed=make_config(run)).compute_digest() == run.compute_digest()


def test_run_without_filters_resumes_with_its_split_by_name():
    resumed = split_ids([*range(50)] * 2, resumed=make_config())
    names = [[image.name for image in run.splits["val"].images] for run in (resumed, split_ids(range(100)))]
    assert names[0] == names[1]


@pytest.mark.parametrize("count", [100, 2000])
def test_checkpoint_without_filters_is_recognized_by_its_digest_lists(count):
    run = split_ids(range(count))
    sampled_digests = compute_digests(run.splits["train"])[:: 1 + len(run.splits["train"]) // 300]
    config, expected = make_config(held_out=run.provenance["held_out"], trained_on=sampled_digests), run.splits["val"]
    for split in ("all", "val"):
        selected = select_evaluation_samples("set", {split: make_samples(range(count))}, config)
        assert get_ids(selected) == get_ids(expected)
    assert get_ids(split_ids(range(count), seed=1, parent=config).splits["val"]) == get_ids(expected)
    assert len(select_evaluation_samples("set", {"all": make_samples(range(5000, 5100))}, config)) == 100


def test_evaluation_split_of_only_training_images_is_rejected(capsys):
    config, samples = make_config(split_ids(range(20), 0)), make_samples(range(10))
    for source, split in (("set", "val"), ("set", "test"), ("set/val", "all")):
        with pytest.raises(grcnn.InputError, match="trained on all 10 images"):
            select_evaluation_samples(source, {split: samples}, config)
    assert len(select_evaluation_samples("set", {"all": samples}, config)) == 10
    assert "these are training metrics" in capsys.readouterr().err


@pytest.mark.parametrize(("count", "max_bytes"), [(0, 50), (1, 50), (50_000, 270_000), (1_300_000, 700_000)])
def test_bloom_filter_is_small_and_has_no_false_negatives(count, max_bytes):
    digests = np.random.default_rng(0).integers(0, 2**64, count + 50_000, np.uint64)
    encoded = msgspec.json.encode(BloomFilter.from_digests(digests[:count]))
    bloom_filter, members, others = msgspec.json.decode(encoded, type=BloomFilter), digests[:count], digests[count:]
    assert len(encoded) <= max_bytes
    assert bloom_filter.contains(members).all()
    assert bloom_filter.contains(others).mean() == pytest.approx(bloom_filter.false_positive_rate, abs=0.01)
    assert not match_filters([bloom_filter], others).any()
    mixed = np.concatenate([members[:1000], others[:10_000]])
    assert match_filters([bloom_filter], mixed)[: min(count, 1000)].all()


def test_evaluation_ignores_names_and_locations(trained, shapes, tmp_path):
    shutil.copytree(shapes / "disc", tmp_path / "disc")
    for path in list(tmp_path.glob("disc/*")):
        path.rename(path.with_stem(f"renamed {path.stem}"))
    assert grcnn.evaluate(trained, tmp_path)["samples"] == 4


@pytest.mark.slow
def test_random_labels_score_at_chance_through_the_command(command, tmp_path):
    def train(name, *arguments):
        result = command("train", "--out", tmp_path / name, "--epochs", 12, "--set", "validation=0.25", *arguments)
        assert result.returncode == 0, result.stderr
        return msgspec.json.decode((tmp_path / name / "metrics.jsonl").read_bytes().splitlines()[-1])["val_accuracy"]

    data = tmp_path / "data"
    for path in list(write_random_labels(data / "train", 120).rglob("*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem} - Copy"))
    write_random_labels(data / "val", 120, seed=1)
    both = ("--data", data / "train", "--data", data / "val")
    assert train("run", *both, "--set", "widths=16,32", "--set", "steps=1,1") < 0.5
    assert train("tuned", *both, "--from", tmp_path / "run", "--seed", 1) < 0.5
    metrics = grcnn.evaluate(tmp_path / "tuned", data)
    assert metrics["samples"] == 32
    assert metrics["accuracy"] < 0.5


def test_fine_tuned_run_resumes(trained, shapes, tmp_path):
    run = grcnn.train(data=shapes, out=tmp_path, init_from=trained, epochs=1, seed=1, settings=QUICK)
    assert grcnn.load(run).config.held_out == grcnn.load(trained).config.held_out
    assert grcnn.train(resume=tmp_path).history == run.history
