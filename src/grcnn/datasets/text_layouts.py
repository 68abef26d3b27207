"""Recognizing the layout of a text recognition data set."""

import re
from collections.abc import Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from grcnn.datasets.list_layouts import find_label_lists, has_conventional_name, read_label_lists, read_list_splits
from grcnn.datasets.samples import UNSPLIT, Samples, Splits, add_split
from grcnn.datasets.sources import is_path, read_split_mapping
from grcnn.datasets.torch_dataset import contains_tensors, read_torch_dataset
from grcnn.datasets.transcription_layouts import (
    contains_transcription_files,
    fill_labels_from_sidecars,
    is_sidecar,
    read_transcription_files,
)
from grcnn.errors import InputError, UsageError, format_list
from grcnn.io.annotations.lmdb import read_lmdb
from grcnn.io.directories import contains_images, is_image_name, is_stroke_file_name, list_directory, parse_split_name
from grcnn.io.images import FileImage, InvalidInput
from grcnn.io.inputs import iter_inputs
from grcnn.io.regions import ImageRegion
from grcnn.io.strokes.files import read_strokes
from grcnn.utils.logging import logger
from grcnn.utils.text import normalize_label, read_text

_SYNTH90K_LIST = re.compile(r"annotation(_\w+)?\.txt")
_MAX_DEPTH = 4
_UNIPEN_SPLITS = {".tra": "train", ".tes": "test"}


def read_text_source(source: Any, *, pen: bool = False) -> Splits:
    """With `pen`, a Dataset's arrays are strokes, and a directory may hold stroke files that contain their labels."""
    if isinstance(source, Mapping):
        return read_split_mapping(source, partial(read_text_source, pen=pen))
    if not is_path(source):
        return {UNSPLIT: _read_dataset(source, pen)}
    if not (path := Path(source)).exists():
        raise InputError(f"{source}: no such file or directory; check the path")
    if not (splits := _read_file(path) if path.is_file() else _read_directory(path, _MAX_DEPTH, pen)):
        raise InputError(
            f"{path}: found no labels; add a gt.txt with an image path, a tab and its text on each line, "
            "a .gt.txt beside each image, or transcribed pages in ALTO or PAGE XML"
        )
    return splits


def _read_dataset(dataset: Any, pen: bool) -> Samples:
    samples = read_torch_dataset(dataset)
    if pen:
        inputs = iter_inputs((dataset[index][0] for index in range(len(samples))), pen=True)
        samples.images = list(islice(inputs, len(samples) + 1))
        if len(samples.images) != len(samples.labels):
            raise UsageError("an item's file holds several stroke samples; pass that file itself as `data`")
    if contains_tensors(samples):
        raise UsageError("a recognizer does its own preprocessing; the Dataset must return images, arrays or paths")
    return samples


def _read_file(path: Path) -> Splits:
    if is_image_name(path.name):
        raise InputError(f"{path}: a single image is not a data set; pass a label list or its directory")
    if is_stroke_file_name(path.name):
        return _read_stroke_files([path])
    if path.suffix.lower() == ".xml":
        return {UNSPLIT: samples} if (samples := read_transcription_files([path])) else {}
    if path.suffix == ".mdb":
        return {UNSPLIT: Samples(*read_lmdb(path.parent))}
    if path.suffix == ".mat":
        return {UNSPLIT: _read_synthtext(path)}
    if _SYNTH90K_LIST.fullmatch(path.name) and path.with_name("lexicon.txt").exists():
        return {UNSPLIT: _read_synth90k(path)}
    return fill_labels_from_sidecars(read_list_splits(path, UNSPLIT, texts=True))


def _read_directory(path: Path, max_depth: int, pen: bool) -> Splits:
    if database := next((path / name for name in ("data.mdb", "gt.mat") if (path / name).exists()), None):
        return _read_file(database)
    directories, files = list_directory(path)
    if (path / "lexicon.txt").exists() and (lists := [file for file in files if _SYNTH90K_LIST.fullmatch(file.name)]):
        by_split = {split: file for file in lists if (split := parse_split_name(file.stem))}
        return {split: _read_synth90k(file) for split, file in (by_split or {UNSPLIT: lists[0]}).items()}
    lists = find_label_lists([file for file in files if not is_sidecar(file)], any_name=True, texts=True)
    if lists and contains_transcription_files(path):  # then other tables that name the images are not labels
        lists = [file for file in lists if has_conventional_name(file) and file.stem.lower() != "metadata"]
    if lists:
        return fill_labels_from_sidecars(read_label_lists(lists, texts=True))
    if samples := read_transcription_files(files):
        return {UNSPLIT: samples}

    splits = _read_stroke_files([file for file in files if pen and is_stroke_file_name(file.name)])
    children = {child: _read_directory(child, max_depth - 1, pen) for child in directories} if max_depth else {}
    if children.get(path / "page"):  # Transkribus exports the same pages in both formats
        children.pop(path / "alto", None)
    for child, child_splits in children.items():
        for split, samples in child_splits.items():
            add_split(splits, parse_split_name(child.name) or split, samples)
    unlabeled = [child.name for child in children if splits and not children[child] and contains_images(child)]
    if unlabeled:
        logger.info(f"{path}: found no labels in the directories {format_list(unlabeled)}")
    return splits


def _read_stroke_files(files: list[Path]) -> Splits:
    splits: Splits = {}
    for file in files:
        items = read_strokes(file)
        split = _UNIPEN_SPLITS.get(file.suffix.lower()) or (parse_split_name(file.stem) if len(items) > 1 else None)
        samples = splits.setdefault(split or UNSPLIT, Samples())
        for strokes, label in items:
            if isinstance(strokes, InvalidInput):
                raise strokes.error
            if label is None:
                raise InputError(f"{strokes.name}: has no text label; add one, or a gt.txt that lists each file")
            samples.append(strokes, normalize_label(label, strokes.name))
    return splits


def _read_synth90k(list_path: Path) -> Samples:
    """Each line has a path and an index into the lexicon. Only the file name has the word's letter case."""
    words, samples = read_text(list_path.with_name("lexicon.txt")).splitlines(), Samples()
    for number, line in enumerate(read_text(list_path).splitlines(), 1):
        if not line.strip():
            continue
        name, _, index = line.strip().replace("\\", "/").rpartition(" ")
        if not (name and index.isdecimal() and len(index) < 10 and int(index) < len(words)):
            raise InputError(f"{list_path}, line {number}: expected a path and an index into lexicon.txt")
        word, cased_word = words[int(index)].strip(), "_".join(name.rpartition("/")[2].split("_")[1:-1])
        image = FileImage(f"{list_path.parent}/{name.strip().removeprefix('./')}")
        samples.append(image, normalize_label(cased_word if cased_word.lower() == word.lower() else word, list_path))
    return samples


def _read_synthtext(path: Path) -> Samples:
    """Each word is cropped by the bounding box of its quadrilateral."""
    from scipy.io import loadmat

    samples = Samples()
    try:
        content = loadmat(path, variable_names=["imnames", "wordBB", "txt"])
        for name, quads, texts in zip(*(content[key].ravel() for key in ("imnames", "wordBB", "txt")), strict=True):
            image, corners = FileImage(str(path.parent / name.item())), quads.reshape(2, 4, -1)
            boxes = np.concatenate([np.floor(corners.min(1)), np.ceil(corners.max(1))]).astype(int).T.tolist()
            for word, box in zip(" ".join(texts).split(), boxes, strict=True):
                samples.append(ImageRegion(image, tuple(box)), normalize_label(word, path))
    except Exception as error:  # SciPy raises arbitrary exception types on corrupt files
        raise InputError(f"{path}: corrupt, or not a SynthText file ({error}); download it again") from error
    return samples
