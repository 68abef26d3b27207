"""Recognizing the layout of a detection data set: COCO, Pascal VOC, LabelMe, YOLO, or a user's Dataset."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from grcnn.datasets.samples import UNSPLIT, Samples, Splits
from grcnn.datasets.sources import is_path, read_split_mapping
from grcnn.datasets.torch_dataset import DatasetItem
from grcnn.datasets.yolo_layout import read_yolo_layout
from grcnn.errors import InputError, UsageError, format_list
from grcnn.io.annotations.boxes import AnnotatedImage, ObjectAnnotation, parse_box
from grcnn.io.annotations.coco import is_coco_file, read_coco
from grcnn.io.annotations.image_index import ImageIndex
from grcnn.io.annotations.labelme import is_labelme_file, read_labelme
from grcnn.io.annotations.voc import read_image_set, read_voc
from grcnn.io.digests import compute_digest
from grcnn.io.directories import SPLIT_NAMES, contains_images, find_files, infer_split_from_path, list_directory
from grcnn.utils.logging import logger
from grcnn.utils.text import normalize_label

ANNOTATION_DIRECTORY_NAMES = ("annotations", "labels")
type _ImagesBySplit = dict[str, list[AnnotatedImage]]


def read_box_source(source: Any, *, unlabelled: bool = False) -> Splits:
    """A sample's label is a digest of its objects, so that a resumed run detects changed annotations.

    A split without any box counts as unlabeled, and is skipped unless `unlabelled` is set.
    """
    if isinstance(source, Mapping):
        return read_split_mapping(source, read_box_source)
    if not is_path(source):
        splits = {UNSPLIT: _read_dataset(source)}
    elif not Path(source).exists():
        raise InputError(f"{source}: no such file or directory; check the path")
    elif not (splits := _read_annotations(Path(source), unlabelled)):
        raise InputError(f"{source}: found no COCO or LabelMe JSON, VOC XML or YOLO labels; check the path")
    empty = [split for split, images in splits.items() if not any(image.objects for image in images)]
    if empty and len(empty) < len(splits) and not unlabelled:
        logger.info(f"{source}: skipping {' and '.join(empty)}, whose images have no boxes.")
        splits = {split: images for split, images in splits.items() if split not in empty}
    if len(splits) == 1 and "test" not in splits:
        splits = {UNSPLIT: next(iter(splits.values()))}
    if UNSPLIT in splits and len(splits) > 1:
        logger.warning(f"{source}: skipping {len(splits.pop(UNSPLIT)):,} images that are in no split.")
    return {split: Samples(list(images), list(map(_digest_objects, images))) for split, images in splits.items()}


def _digest_objects(image: AnnotatedImage) -> str:
    """Run directories store a digest of this exact text, so it must not change."""
    items = [f"Thing(label={x.label!r}, box={x.box!r}, crowd={x.crowd!r}, area={x.area!r})" for x in image.objects]
    return compute_digest(f"({', '.join(items)}{',' * (len(items) == 1)})".encode())


def _read_annotations(path: Path, unlabelled: bool) -> _ImagesBySplit:
    """Return an empty dict if there are none."""
    root = path if path.is_dir() else _find_root(path)
    if path.is_dir() and path.name.lower() in ANNOTATION_DIRECTORY_NAMES and not contains_images(path):
        root = path.absolute().parent
    files = find_files(root)
    index = ImageIndex(files)
    if path.is_file() and path.suffix.lower() == ".json":
        return {UNSPLIT: [read_labelme(path, index)] if is_labelme_file(path) else read_coco(path, index)}
    if path.is_file() and path.parent.absolute().parent.name == "ImageSets":
        return _read_voc_layout(root, files, index, {UNSPLIT: path})
    if path.is_file():
        return read_yolo_layout(root, files, index, path) if path.suffix.lower() in (".yaml", ".yml") else {}
    splits: _ImagesBySplit = {}
    if index.images:
        splits = _read_coco_layout(root, files, index, unlabelled)
        splits = splits or _read_voc_layout(root, files, index, _find_image_sets(files))
        _validate_shared_images(splits, path)
    return splits or read_yolo_layout(root, files, index, None) or _read_labelme_layout(root, files, index)


def _validate_shared_images(splits: _ImagesBySplit, path: Path) -> None:
    """If one split's images are missing, its file names may resolve to another split's images."""
    first_uses: dict[str, tuple[str, AnnotatedImage]] = {}
    for split, images in splits.items():
        for image in images:
            first_split, first = first_uses.setdefault(image.name, (split, image))
            if first_split != split and first.objects != image.objects:
                raise InputError(
                    f"{path}: {first_split} and {split} give {image.name} different boxes; are some images missing?"
                )


def _find_root(annotation: Path) -> Path:
    """Return the directory that also contains the images of the file `annotation`."""
    directory = Path(os.path.normpath(annotation.absolute())).parent
    if directory.parent.name == "ImageSets":
        return directory.parent.parent
    is_separate = directory.name.lower() in ANNOTATION_DIRECTORY_NAMES or not list_directory(directory)[0]
    return directory.parent if is_separate and not contains_images(directory) else annotation.parent


def _read_coco_layout(root: Path, files: list[Path], index: ImageIndex, unlabelled: bool) -> _ImagesBySplit:
    splits = {
        file: infer_split_from_path(file.with_suffix(""), root) or UNSPLIT for file in filter(is_coco_file, files)
    }
    # COCO's image_info files list images without annotations, and several may describe one split.
    image_lists = [file for file in splits if file.name.startswith("image_info")]
    if len(image_lists) < len(splits) and not (unlabelled and len(image_lists) == 1):
        splits = {file: split for file, split in splits.items() if file not in image_lists}
    description = format_list(list(map(str, splits)))
    if len(set(splits.values())) < len(splits):
        raise InputError(f"found several COCO files ({description}); pass one of them as `data`")
    if splits:
        logger.info(f"Reading COCO boxes from {description}.")
    return {split: read_coco(file, index) for file, split in splits.items()}


def _find_image_sets(files: Iterable[Path]) -> dict[str, Path]:
    lists = {
        file.stem.lower(): file
        for file in files
        if file.parts[-3:-1] == ("ImageSets", "Main") and file.suffix.lower() == ".txt"
    }
    splits = {SPLIT_NAMES[name]: file for name, file in lists.items() if name in SPLIT_NAMES}
    if "train" not in splits and "trainval" in lists:  # which includes the validation images
        return {"train": lists["trainval"]} | {split: file for split, file in splits.items() if split == "test"}
    return splits


def _read_voc_layout(root: Path, files: list[Path], index: ImageIndex, lists: Mapping[str, Path]) -> _ImagesBySplit:
    annotations = [file for file in files if file.suffix.lower() == ".xml"]
    selected = [(infer_split_from_path(file.parent, root) or UNSPLIT, file) for file in annotations]
    if lists:
        by_stem, selected = {normalize_label(file.stem): file for file in annotations}, []
        if len(by_stem) < len(annotations):
            raise InputError(f"{root}: contains several VOC data sets with the same names; pass each as `data`")
        for split, list_path in lists.items():
            stems = [name if name in by_stem else Path(name).stem for name in read_image_set(list_path)]
            if missing := [stem for stem in stems if stem not in by_stem]:
                raise InputError(f"{list_path}: found no XML file for {format_list(missing, 5)}; fix the list")
            selected += [(split, by_stem[stem]) for stem in dict.fromkeys(stems)]
    splits: _ImagesBySplit = defaultdict(list)
    for split, file in selected:
        if image := read_voc(file, index):
            splits[split].append(image)
    _log_file_counts("VOC", splits, len(annotations if lists else index.images), "list" if lists else "XML file")
    return dict(splits)


def _read_labelme_layout(root: Path, files: list[Path], index: ImageIndex) -> _ImagesBySplit:
    splits: _ImagesBySplit = defaultdict(list)
    for file in filter(is_labelme_file, files):
        splits[infer_split_from_path(file.parent, root) or UNSPLIT].append(read_labelme(file, index))
    _log_file_counts("LabelMe", splits, len(index.images), "JSON file")
    return dict(splits)


def _log_file_counts(format_name: str, splits: _ImagesBySplit, image_count: int, missing_from: str) -> None:
    if count := sum(map(len, splits.values())):
        skipped = f" Skipping {image_count - count:,} images that are in no {missing_from}." * (image_count > count)
        logger.info(f"Reading {format_name} boxes from {count:,} files.{skipped}")


def _read_dataset(dataset: Any) -> list[AnnotatedImage]:
    """Items are (image, {"boxes": [N, 4] as xyxy, "labels": [N]}), as for torchvision's detectors."""
    images = []
    try:
        for index in range(len(dataset)):
            target = dataset[index][1]
            boxes, labels = (x.tolist() if hasattr(x, "tolist") else x for x in (target["boxes"], target["labels"]))
            objects = [
                ObjectAnnotation(normalize_label(str(label)), parse_box(box, f"item {index}"))
                for box, label in zip(boxes, labels, strict=True)
            ]
            if swapped := [item.box for item in objects if item.box[2] < item.box[0] or item.box[3] < item.box[1]]:
                raise InputError(f"item {index}: the box {swapped[0]} has swapped corners or is xywh; pass xyxy")
            images.append(AnnotatedImage(DatasetItem(dataset, index), tuple(objects)))
    except (TypeError, KeyError, IndexError, ValueError, AttributeError) as error:
        raise UsageError(
            'for a detector, `data` must be a path, or items of (image, {"boxes": xyxy, "labels": names})'
        ) from error
    return images
