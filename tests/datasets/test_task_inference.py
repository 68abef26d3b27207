import json

import lmdb
import pytest
from PIL import Image
from support.detection_data import make_annotated_images, write_coco, write_voc, write_yolo
from support.factories import write_shapes
from support.handwriting_data import format_inkml, make_strokes

import grcnn
from grcnn.datasets.task_inference import infer_text_modality
from grcnn.engine.planner import RunPlanner

WORDS = [f"word{number}" for number in range(10)]


def write_list(directory, labels, name="gt.txt", separator="\t"):
    for number in range(len(labels)):
        Image.new("L", (64, 32), number).save(directory / f"{number}.png")
    (directory / name).write_text("".join(f"{number}.png{separator}{label}\n" for number, label in enumerate(labels)))
    return directory / name


@pytest.mark.parametrize(
    ("labels", "modality"),
    [
        (WORDS, "texts"),
        ([*WORDS, "the", "the", ""], "texts"),
        (WORDS * 2, None),
        (WORDS + WORDS[:7], "texts"),
        (WORDS + ["cat", "dog"] * 10, None),
        (["cat", "dog", "cat", ""], None),
        (WORDS[:3], None),
    ],
    ids=["words", "with a blank", "two of each", "most twice", "a long tail", "a class missing", "too few to tell"],
)
def test_list_is_text_only_if_its_labels_are_mostly_distinct(labels, modality, tmp_path, capsys):
    list_path = write_list(tmp_path, labels)
    assert (infer_text_modality(list_path), infer_text_modality(tmp_path), capsys.readouterr().err) == (
        modality,
        modality,
        "",
    )


def test_class_directories_stay_classes_despite_sidecars(tmp_path):
    for name in WORDS:
        (tmp_path / "faces" / name).mkdir(parents=True)
        Image.new("L", (8, 8)).save(tmp_path / "faces" / name / "1.png")
    pets = write_shapes(tmp_path / "pets", 10)
    write_list(pets / "disc", WORDS, "captions.txt")
    (pets / "bar/0.inkml").write_text(format_inkml(make_strokes("1"), "1"))
    assert [infer_text_modality(source) for source in (tmp_path / "faces", pets, "cifar10", [("0.png", "a")])] == [
        None
    ] * 4


def test_invalid_stroke_file_is_reported_by_the_stroke_parser(tmp_path):
    (tmp_path / "ink").mkdir()
    (tmp_path / "ink/1.inkml").write_text(format_inkml(make_strokes("1")))
    with pytest.raises(grcnn.InputError, match=r"1\.inkml: has no text label"):
        grcnn.train(data=tmp_path / "ink", out=tmp_path / "run")


def test_detection_data_is_not_text(tmp_path):
    for write in (write_coco, write_voc, write_yolo):
        write(tmp_path / write.__name__, make_annotated_images(10))
    assert {infer_text_modality(path) for path in (*tmp_path.iterdir(), *tmp_path.rglob("*.json"))} == {None}


def test_text_layouts_are_text_even_if_words_repeat(tmp_path):
    write_list(tmp_path, [0, 1] * 5, "annotation_train.txt", " ")
    (tmp_path / "lexicon.txt").write_text("exit\nstop\n")
    with lmdb.open(str(tmp_path / "packed")) as store, store.begin(write=True) as entries:
        entries.put(b"num-samples", b"2")
        for number in (1, 2):
            entries.put(b"image-%09d" % number, (tmp_path / "0.png").read_bytes())
            entries.put(b"label-%09d" % number, b"exit")
    assert {
        infer_text_modality(path) for path in (tmp_path, tmp_path / "annotation_train.txt", tmp_path / "packed")
    } == {"texts"}


class Planned(Exception):
    pass


@pytest.mark.parametrize(
    ("data", "model", "expected"),
    [
        (["crops"], None, "crnn_tiny"),
        (["generated"], None, "crnn_tiny"),
        (["generated", "shapes"], None, "crnn_tiny"),
        (["crops"], "grcnn_tiny", "grcnn_tiny"),
        (["crops", "shapes"], None, "grcnn_tiny"),
        (["ink"], None, "pen"),
        (["listed.txt"], None, "pen"),
        (["generated", "ink.json"], None, "pen"),
    ],
)
def test_training_selects_the_task_from_the_data(data, model, expected, tmp_path, monkeypatch):
    def plan_run(request):
        raise Planned(request.architecture)

    monkeypatch.setattr(RunPlanner, "plan_run", staticmethod(plan_run))
    monkeypatch.chdir(tmp_path)
    for directory in ("crops", "ink"):
        (tmp_path / directory).mkdir()
    write_list(tmp_path / "crops", WORDS)
    write_shapes(tmp_path / "shapes", 2)
    (tmp_path / "ink/1.inkml").write_text(format_inkml(make_strokes("1"), "1"))
    (tmp_path / "listed.txt").write_text("ink/1.inkml\t1\n")
    (tmp_path / "ink.json").write_text(json.dumps([{"strokes": [[[0, 0], [0, 9]]], "text": "1"}] * 2))
    with pytest.raises(Planned, match=f"^{expected}$"):
        grcnn.train(model, data, "run")
