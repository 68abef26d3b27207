import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.detection_data import make_annotated_images, write_coco, write_voc, write_yolo

import grcnn
from grcnn.datasets.box_layouts import read_box_source
from grcnn.datasets.task_inference import is_detection_dataset
from grcnn.detect.ground_truth import load_ground_truths
from grcnn.io.annotations.image_index import ImageIndex

IMAGES, OTHER_IMAGES = make_annotated_images(6), make_annotated_images(3, seed=1)


def read_objects(source):
    return {
        split: [
            [(label, tuple(box.round(6))) for label, box in zip(ground_truth.labels, ground_truth.boxes, strict=True)]
            for ground_truth in load_ground_truths(samples, split)
        ]
        for split, samples in read_box_source(source).items()
    }


def list_objects(images):
    return [objects for _, objects in images]


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1), "utf-8")


@pytest.fixture
def coco(tmp_path):
    return write_coco(tmp_path / "coco", IMAGES)


@pytest.fixture
def voc(tmp_path):
    return write_voc(tmp_path / "voc", IMAGES)


@pytest.fixture
def yolo(tmp_path):
    (write_yolo(tmp_path / "yolo", IMAGES) / "classes.txt").write_text("square\ndisc\n")
    return tmp_path / "yolo"


def test_all_formats_give_the_same_objects(coco, voc, yolo, tmp_path):
    dataset = [
        (image, {"boxes": np.array([box for _, box in objects]), "labels": [kind for kind, _ in objects]})
        for image, objects in IMAGES
    ]
    flat_yolo = write_yolo(tmp_path / "a", IMAGES, labels=".", images=".")
    (flat_yolo / "obj.names").write_text("square\r\ndisc\r\n\r\n")
    sources = [coco, coco / "annotations", coco / "annotations" / "instances.json", voc, voc / "Annotations", yolo]
    sources += [
        flat_yolo,
        write_voc(tmp_path / "b", IMAGES, ".", "."),
        write_coco(tmp_path / "c", IMAGES, None, "a.json", "."),
    ]
    for source in [*sources, dataset]:
        assert read_objects(source) == {"all": list_objects(IMAGES)}, source
    assert [source for source in sources if not is_detection_dataset(source)] == []


def test_splits_may_reuse_file_names(tmp_path):
    for split, images in (("train", IMAGES), ("val", OTHER_IMAGES)):
        write_coco(tmp_path / "coco", images, None, f"annotations/instances_{split}2017.json", f"{split}2017")
        write_coco(tmp_path / "roboflow" / split, images, None, "_annotations.coco.json", ".")
        write_voc(tmp_path / "voc" / split, images)
        write_yolo(tmp_path / "yolo", images, labels=f"labels/{split}", images=f"images/{split}")
        write_yolo(tmp_path / "exported" / split, images)
    (tmp_path / "coco" / "annotations" / "captions_val2017.json").write_text('{"images": [{"file_name": ""}]}')
    (tmp_path / "yolo" / "pets.yaml").write_text(
        "path: /else/where\ntrain: images/train\nval: images/val\nnames:\n  0: square\n  1: disc"
    )
    (tmp_path / "exported" / "data.yaml").write_text(
        "train: ../train/images\nval: ../val/images\ntest: ../test/images\nnames: [square, disc]"
    )
    for source in [*tmp_path.iterdir(), tmp_path / "yolo" / "pets.yaml"]:
        assert read_objects(source) == {"train": list_objects(IMAGES), "val": list_objects(OTHER_IMAGES)}, source
        sources = read_box_source(source)["val"].images
        assert [image.decode().tobytes() for image in sources] == [image.tobytes() for image, _ in OTHER_IMAGES]
    assert read_objects(tmp_path / "exported" / "val") == {"all": list_objects(OTHER_IMAGES)}


def test_voc_image_sets_and_difficult_flags_are_read(voc):
    (lists := voc / "ImageSets" / "Main").mkdir(parents=True)
    for name, text in (
        ("train", "0\r\n1\r\n\r\n"),
        ("val", "\ufeff2.png\n"),
        ("trainval", "0\n1\n2"),
        ("disc_val", "2 1"),
    ):
        (lists / f"{name}.txt").write_text(text, "utf-8")
    replace_text(
        voc / "Annotations" / "2.xml", "</name>", "</name><difficult>1</difficult><part><name>rim</name></part>"
    )
    assert read_objects(voc) == {"train": list_objects(IMAGES[:2]), "val": list_objects(IMAGES[2:3])}
    assert load_ground_truths(read_box_source(lists / "val.txt")["all"], "val")[0].crowd.tolist() == [True, False]
    (lists / "val.txt").rename(lists / "VAL.TXT")
    assert read_box_source(voc).keys() == {"train", "val"}


def test_yolo_names_stay_text_and_polygons_give_their_bounds(yolo):
    (yolo / "data.yaml").write_text("names: [no, 007]\ndownload: touch here")
    (yolo / "labels" / "0.txt").write_text("0 0.25 0.5 0.5 0.25 0.75 1\n\n1.0\t.5\t.5\t1\t1")
    assert read_objects(yolo)["all"][0] == [("no", (24, 16, 72, 64)), ("007", (0, 0, 96, 64))]


def test_degenerate_and_outlying_boxes_are_dropped_or_clipped(tmp_path, capsys):
    boxes = [(5, 5, 5, 20), (80, 50, 120, 70), (100, 0, 130, 20), (9, 9, 4, 9), (1, 1, 9, 9)]
    objects = read_objects(write_coco(tmp_path, [(IMAGES[0][0], [("disc", box) for box in boxes])]))
    assert [box for _, box in objects["all"][0]] == [(80, 50, 96, 64), (1, 1, 9, 9)]
    log = capsys.readouterr().err
    assert "3 all boxes have no area" in log
    assert "1 all boxes extend outside" in log


def test_boxes_refer_to_the_upright_image(coco):
    exif = Image.Exif()
    exif[0x0112] = 6
    IMAGES[0][0].transpose(Image.Transpose.ROTATE_90).save(coco / "images" / "0.png", exif=exif)
    assert read_objects(coco)["all"] == list_objects(IMAGES)
    IMAGES[0][0].save(coco / "images" / "0.png", exif=exif)
    with pytest.raises(grcnn.InputError, match=r"0\.png: is 64x96.*EXIF"):
        read_objects(coco)


@pytest.mark.parametrize(
    ("kind", "file", "old", "new", "message"),
    [
        (
            "coco",
            "annotations/instances.json",
            '"category_id": 0',
            '"category_id": 7',
            r"annotations\[0\]: its category_id",
        ),
        ("coco", "annotations/instances.json", '"0.png"', '"gone.png"', "not found: gone.png"),
        ("coco", "annotations/instances.json", '"bbox": [', '"bbox": [1, ', "4 finite numbers"),
        ("coco", "annotations/instances.json", "]}]}", "", "corrupt"),
        ("coco", "annotations/instances.json", '"id": 1', '"id": 0', "the same id"),
        ("voc", "Annotations/1.xml", "</xmin>", ",5</xmin>", r"1\.xml, object 1: .*decimal point"),
        ("voc", "Annotations/1.xml", "</annotation>", "", "not well-formed"),
        ("voc", "Annotations/1.xml", "<width>96", "<width>960", "resized after label"),
        ("yolo", "labels/1.txt", "1 ", "2 ", r"1\.txt, line 1: 2 is not a class index"),
        ("yolo", "labels/1.txt", "\n", "\n0 40 30 10 10\n", "line 2: .*normalized"),
        ("yolo", "labels/1.txt", "\n", "\n0 nan .5 .1 .1\n", "line 2: .*finite numbers"),
    ],
)
def test_invalid_annotation_is_reported_with_its_location(request, kind, file, old, new, message):
    replace_text(request.getfixturevalue(kind) / file, old, new)
    with pytest.raises(grcnn.InputError, match=message):
        read_objects(request.getfixturevalue(kind))


def test_masks_and_previews_are_neither_images_nor_classes(voc, yolo):
    shutil.copytree(voc / "JPEGImages", voc / "SegmentationClass")
    shutil.copytree(yolo / "images", yolo / "previews")
    (voc / "notes.json").write_bytes('[{"file_name": "é"}]'.encode("cp1252"))
    assert {Path(annotated.name).parent.name for annotated in read_box_source(voc)["all"].images} == {"JPEGImages"}
    assert read_objects(yolo) == read_objects(voc)
    assert is_detection_dataset(voc)
    assert is_detection_dataset(yolo)


def test_missing_images_are_not_taken_from_another_split(tmp_path):
    for split, images in (("train", IMAGES), ("val", OTHER_IMAGES)):
        write_coco(tmp_path, images, None, f"annotations/{split}.json", split)
    shutil.rmtree(tmp_path / "val")
    with pytest.raises(grcnn.InputError, match="images missing"):
        read_box_source(tmp_path)


def test_roboflow_export_resolves_its_parent_relative_paths(tmp_path):
    export = write_yolo(tmp_path / "v2" / "train", IMAGES).parent
    write_yolo(export / "test", [(image, []) for image, _ in OTHER_IMAGES])
    (export / "data.yaml").write_text(
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [square, disc]"
    )
    assert read_objects(export) == read_objects(export / "train" / "images") == {"all": list_objects(IMAGES)}
    assert len(read_box_source(export, unlabelled=True)["test"]) == 3


def test_darknet_lists_keypoints_and_confidences_are_read(tmp_path):
    write_yolo(tmp_path, IMAGES, images="JPEGImages")
    (tmp_path / "train.txt").write_text("C:\\data\\JPEGImages\\0.png\r\n")
    (tmp_path / "Valid.txt").write_text("data/JPEGImages/1.png")
    (tmp_path / "pose.yaml").write_text("kpt_shape: [2, 3]\nnames: [square, disc]")
    for name, suffix in (("0", " .4 .4 2 .5 .5 2\n"), ("1", " 0.91\n")):
        replace_text(tmp_path / "labels" / f"{name}.txt", "\n", suffix)
    assert read_objects(tmp_path) == {"train": list_objects(IMAGES[:1]), "val": list_objects(IMAGES[1:2])}


def test_image_index_distinguishes_frames_of_many_videos():
    index = ImageIndex(Path(f"data/video{video}/frames/{frame}.jpg") for video in range(20) for frame in range(2))
    assert index.find_by_name("video7/frames/1.jpg", Path("data/a.json")) == Path("data/video7/frames/1.jpg")
    assert index.find_by_stem(Path("data/video7/xml/1.xml"), "") == Path("data/video7/frames/1.jpg")


def test_class_directories_with_sidecars_are_not_detection_data(tmp_path):
    for kind in ("cats", "dogs"):
        write_voc(tmp_path / kind, IMAGES, ".", ".")
    (tmp_path / "notes.json").write_text(json.dumps({"file_name": "x"}))
    assert not is_detection_dataset(tmp_path)


@pytest.mark.parametrize(
    "content",
    [b"", b'{"annotations": [{"category_id": 1', '{"images": [{"file_name": "a"}]}'.encode("utf-16-le")],
)
def test_corrupt_training_file_is_an_error(coco, content):
    (coco / "annotations" / "instances.json").rename(coco / "annotations" / "val.json")
    (coco / "annotations" / "train.json").write_bytes(content)
    with pytest.raises(grcnn.InputError, match=r"train\.json"):
        read_box_source(coco)


def read_first_boxes(source):
    return [box for _, box in read_objects(source)["all"][0]]


def test_only_voc_difficult_objects_are_flagged_difficult(voc, coco):
    replace_text(voc / "Annotations/0.xml", "</name>", "</name><difficult>1</difficult>")
    replace_text(coco / "annotations/instances.json", '"bbox"', '"iscrowd": 1, "bbox"')
    objects = [read_box_source(source)["all"].images[0].objects for source in (voc, coco)]
    assert [[(item.crowd, item.difficult) for item in items] for items in objects] == [
        [(True, True), (False, False)],
        [(True, False), (False, False)],
    ]


@pytest.mark.parametrize(
    ("degrees", "expected"), [(90, (45, 20, 55, 40)), (180, (40, 25, 60, 35)), (-53.130102354, (40, 19, 60, 41))]
)
def test_cvat_rotation_gives_the_rotated_bounds(degrees, expected, tmp_path):
    images = [(IMAGES[0][0], [("disc", (40, 25, 60, 35))])]
    coco, voc = write_coco(tmp_path / "coco", images), write_voc(tmp_path / "voc", images)
    replace_text(coco / "annotations/instances.json", '"bbox"', f'"attributes": {{"rotation": {degrees}}}, "bbox"')
    attribute = f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
    replace_text(voc / "Annotations/0.xml", "</bndbox>", "</bndbox>" + attribute)
    assert read_first_boxes(coco) == read_first_boxes(voc) == [expected]


def test_swapped_corners_give_the_same_box(tmp_path):
    swapped = [(IMAGES[0][0], [("disc", (60, 50, 20, 10))])]
    voc = write_voc(tmp_path / "voc", [(IMAGES[0][0], [("disc", (59, 49, 21, 11))])])  # VOC adds 1 to the first corner
    for source in (write_coco(tmp_path / "coco", swapped), write_yolo(tmp_path / "yolo", swapped), voc):
        assert read_first_boxes(source) == [(20, 10, 60, 50)]
    with pytest.raises(grcnn.InputError, match="swapped corners or is xywh"):
        read_box_source([(IMAGES[0][0], {"boxes": [(60, 50, 20, 10)], "labels": [1]})])


@pytest.mark.parametrize(
    ("row", "config", "expected"),
    [
        (".5 .5 .5 .5 .3 .3 2 .4 .3 1", "", (24, 16, 72, 48)),
        (".5 .5 .5 .5 .3 .3 -1 -1", "", (24, 16, 72, 48)),
        (".5 .5 .5 .5 .75 .25 .25 .375 .5 .25", "kpt_shape: [3, 2]", (24, 16, 72, 48)),
        (".5 .5 .5 .5 .75 .25 .25 .375 .5 .25", "task: segment", (24, 16, 72, 32)),
        (".5 .5 .625 .5 .625 .625 .5 .625", "", (48, 32, 60, 40)),
        (".5 .5 .5 .5 .75 .25 .25 .375 .5 .25", "", None),
    ],
    ids=["visibility", "missing landmark", "declared keypoints", "declared polygon", "oriented box", "ambiguous"],
)
def test_long_yolo_rows_are_keypoints_or_polygons(row, config, expected, tmp_path):
    (write_yolo(tmp_path, IMAGES[:1]) / "labels/0.txt").write_text(f"0 {row}\n")
    (tmp_path / "data.yaml").write_text(f"names: [disc]\n{config}")
    if expected:
        assert read_first_boxes(tmp_path) == [expected]
    else:
        with pytest.raises(grcnn.InputError, match=r"0\.txt, line 1: ambiguous.*kpt_shape: \[3, 2\]"):
            read_box_source(tmp_path)


@pytest.mark.parametrize("visibility", ["1", ".93"])
def test_yolo_keypoints_with_a_third_value_are_not_polygons(visibility, tmp_path):
    row = f"0 .4 .375 .4 .5 .3 .3 {visibility} .5 .3 {visibility}\n"
    (write_yolo(tmp_path, IMAGES[:1]) / "labels/0.txt").write_text(row)
    with pytest.raises(grcnn.InputError, match=r"ambiguous.*kpt_shape: \[2, 3\]"):
        read_box_source(tmp_path)


@pytest.mark.parametrize(
    "paths",
    [
        "path: {root}/real\ntrain: images",
        "train: {root}/real/images",
        "train: ../real/images",
        "path: real\ntrain: images",
    ],
)
def test_existing_yolo_path_wins_over_one_beside_the_yaml(paths, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_yolo(tmp_path / "real", IMAGES)
    write_yolo(write_yolo(tmp_path / "project", OTHER_IMAGES) / "real", OTHER_IMAGES)
    (yaml := tmp_path / "project/data.yaml").write_text(paths.format(root=tmp_path) + "\nnames: [square, disc]")
    assert read_objects(yaml) == read_objects(yaml.parent) == {"all": list_objects(IMAGES)}


def test_yolo_config_with_nc_validation_and_relative_lists(tmp_path):
    for name, images in (("first", IMAGES), ("second", OTHER_IMAGES)):
        (write_yolo(tmp_path / name, images) / "list.txt").write_text("./images/0.png\n")
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/data.yaml").write_text("nc: 2\ntrain: ../first/list.txt\nvalidation: ../second/list.txt")
    splits = read_box_source(tmp_path / "configs")
    assert [Path(samples.images[0].name).parts[-3] for samples in splits.values()] == ["first", "second"]
    assert (list(splits), splits["val"].images[0].categories) == (["train", "val"], {"class_0": 0, "class_1": 1})
    assert is_detection_dataset(tmp_path / "configs")


def test_labelme_shapes_give_their_bounds(tmp_path):
    shapes = [
        {"label": "a", "points": [[60, 10], [20, 50]], "shape_type": "rectangle"},
        {"label": "b", "points": [[1, 2], [9, 3], [4, 8]]},
        {"label": "c", "points": [[30, 30], [33, 34]], "shape_type": "circle"},
        {"label": "d", "points": [[1, 1], [9, 9]], "shape_type": "line"},
    ]
    IMAGES[0][0].save(tmp_path / "0.png")
    (tmp_path / "0.json").write_text(json.dumps({"shapes": shapes, "imagePath": "..\\old.png", "imageData": None}))
    assert read_objects(tmp_path) == {"all": [[("a", (20, 10, 60, 50)), ("b", (1, 2, 9, 8)), ("c", (25, 25, 35, 35))]]}
    assert is_detection_dataset(tmp_path)


def test_full_coco_directory_ignores_image_info_files(tmp_path):
    for split, images in (("train", IMAGES), ("val", OTHER_IMAGES)):
        write_coco(tmp_path, images, None, f"annotations/instances_{split}2017.json", f"{split}2017")
    for name in ("test2017", "test-dev2017", "unlabeled2017"):
        content = {"images": [{"id": 1, "file_name": "absent.jpg"}], "categories": []}
        (tmp_path / f"annotations/image_info_{name}.json").write_text(json.dumps(content))
    assert read_objects(tmp_path) == {"train": list_objects(IMAGES), "val": list_objects(OTHER_IMAGES)}
    assert is_detection_dataset(tmp_path)


@pytest.mark.parametrize(
    ("declaration", "message"), [('<?xml version="1.0" encoding="GB2312"?>', "encoding GB2312"), ("", "not UTF-8 text")]
)
def test_xml_in_a_legacy_encoding_names_the_encoding(declaration, message, voc):
    path = voc / "Annotations/0.xml"
    path.write_bytes((declaration + path.read_text().replace("disc", "圆盘")).encode("gb2312"))
    with pytest.raises(grcnn.InputError, match=message):
        read_box_source(voc)
