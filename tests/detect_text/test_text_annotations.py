import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from grcnn.detect_text.annotations import decode_regions, is_quadrilateral_source, read_quadrilateral_source
from grcnn.errors import InputError

BOX = [[10, 5], [50, 5], [50, 20], [10, 20]]
ICDAR_ROW = "10,5,50,5,50,20,10,20"


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("L", (64, 32)).save(root / name)
        else:
            (root / name).write_bytes(text.encode())


def make_paddle_row(name, points=BOX, **fields):
    return f"{name}\t{json.dumps([{'transcription': 'a', 'points': points} | fields])}\n"


def test_icdar_release_layout_pairs_equal_names_by_split(tmp_path):
    files = {
        "ch4_training_images/img_1.jpg": None,
        "ch4_test_images/img_1.jpg": None,
        "ch4_training_localization_transcription_gt/gt_img_1.txt": f"\ufeff{ICDAR_ROW},1,000\r\n{ICDAR_ROW},###\r\n",
        "Challenge4_Test_Task1_GT/gt_img_1.txt": "",
        "readme.txt": "The data set",
    }
    write_files(tmp_path, files)
    splits = read_quadrilateral_source(tmp_path)
    assert is_quadrilateral_source(tmp_path)
    assert {name: Path(part.images[0].name).parent.name for name, part in splits.items()} == {
        "train": "ch4_training_images",
        "test": "ch4_test_images",
    }
    polygons, ignored = decode_regions(splits["train"].labels[0])
    assert (polygons.tolist(), ignored.tolist()) == ([BOX, BOX], [False, True])
    assert decode_regions(splits["test"].labels[0])[0].shape == (0, 4, 2)


def test_ppocrlabel_paths_start_at_the_parent_directory(tmp_path):
    write_files(tmp_path, {"scans/a.png": None, "scans/Label.txt": make_paddle_row("scans\\a.png", difficult=True)})
    [samples] = read_quadrilateral_source(tmp_path / "scans" / "Label.txt").values()
    assert samples.images[0].decode().size == (64, 32)
    assert decode_regions(samples.labels[0])[1].tolist() == [True]


def test_list_of_all_images_does_not_leak_validation_into_training(tmp_path):
    rows = [make_paddle_row(name) for name in ("a.png", "b.png")]
    write_files(tmp_path, {"a.png": None, "b.png": None, "Label.txt": "".join(rows), "val.txt": rows[1]})
    splits = read_quadrilateral_source(tmp_path)
    names = {split: [Path(image.name).name for image in part.images] for split, part in splits.items()}
    assert names == {"train": ["a.png"], "val": ["b.png"]}


@pytest.mark.parametrize(
    "points",
    [
        [BOX[0], BOX[3], BOX[2], BOX[1]],
        [BOX[0], BOX[1], BOX[3], BOX[2]],
        [BOX[0], [30, 5], *BOX[1:3], [30, 20], BOX[3]],
    ],
)
def test_polygons_become_clockwise_quadrilaterals(points):
    np.testing.assert_allclose(decode_regions(json.dumps([{"points": points}]))[0], [BOX], atol=1e-3)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels.txt": make_paddle_row("a.png") + "a.png\t[{]"}, "labels.txt:2: invalid regions"),
        ({"labels.txt": make_paddle_row("a.png", BOX[:2])}, "labels.txt:1: invalid regions"),
        ({"a.png": None, "gt_a.txt": f"{ICDAR_ROW},a\n1,2,3,4,b"}, "gt_a.txt:2: expected x1,y1"),
        ({"gt_a.txt": f"{ICDAR_ROW},a"}, "found no image"),
        ({"a.png": None}, "found no quadrilaterals"),
    ],
)
def test_invalid_annotations_name_file_and_row(tmp_path, files, message):
    write_files(tmp_path, files)
    with pytest.raises(InputError, match=message):
        read_quadrilateral_source(tmp_path)


def test_other_label_files_are_not_taken_for_quadrilaterals(tmp_path):
    write_files(tmp_path, {"gt.txt": "a.png\t[sic]\n", "labels/a.txt": "0 0.5 0.5 0.2 0.2\n"})
    assert not is_quadrilateral_source(tmp_path)
