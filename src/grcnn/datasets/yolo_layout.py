"""YOLO's layout: a label file is beside its image, or at the image's path with `labels` in place of `images`."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from msgspec.structs import replace

from grcnn.datasets.samples import UNSPLIT
from grcnn.errors import InputError, format_list
from grcnn.io.annotations.boxes import AnnotatedImage
from grcnn.io.annotations.image_index import IMAGE_DIRECTORY_NAMES, ImageIndex
from grcnn.io.annotations.yolo import NAMES_FILES, YoloConfig, read_class_names, read_yolo_config, read_yolo_objects
from grcnn.io.directories import MAX_PATH_LENGTH, SPLIT_NAMES, find_images, infer_split_from_path, parse_split_name
from grcnn.io.images import FileImage
from grcnn.utils.logging import logger
from grcnn.utils.text import read_text

_MAX_SUFFIX_PARTS = 16


def read_yolo_layout(
    root: Path, files: list[Path], index: ImageIndex, yaml: Path | None
) -> dict[str, list[AnnotatedImage]]:
    """As in Ultralytics, an image without a label file is background."""
    top_files = [file for file in files if len(file.relative_to(root).parts) <= 2]
    yamls = [yaml] if yaml else [file for file in top_files if file.suffix.lower() in (".yaml", ".yml")]
    configs = {file: config for file in yamls if (config := read_yolo_config(file))}
    if len(configs) > 1:
        raise InputError(f"found several YOLO configs ({format_list(list(map(str, configs)))}); pass one as `data`")
    sources = [source for file, config in configs.items() for source in _resolve_splits(file, config)]
    images = [
        (split, image) for split, path in sources or _find_lists(top_files) for image in _list_images(path, index)
    ]
    images = images or [(infer_split_from_path(image.parent, root) or UNSPLIT, image) for image in index.images]
    label_files = {image: file for _, image in images if (file := _find_label_file(image))}
    if not label_files:
        return {}
    if all(map(_is_in_image_directory, label_files)):  # then other images are previews or masks
        images = [(split, image) for split, image in images if _is_in_image_directory(image)]

    used_files = set(label_files.values())
    config = _complete_config(next(iter(configs.values()), None), root, files, used_files)
    objects = read_yolo_objects(sorted(used_files), config)
    categories, splits = {name: number for number, name in config.classes.items()}, defaultdict(list)
    for split, image in images:
        image_objects = objects[label_files[image]] if image in label_files else ()
        splits[split].append(AnnotatedImage(FileImage(str(image)), image_objects, categories, normalized=True))
    background_count = sum(image not in label_files for _, image in images)
    background = f" {background_count:,} images have none, and are background." * bool(background_count)
    logger.info(f"Reading YOLO boxes from {len(used_files):,} label files.{background}")
    candidates = (file for file in files if file.suffix.lower() == ".txt" and "labels" in file.relative_to(root).parts)
    unused = [str(f) for f in candidates if f.absolute() not in used_files and f.name.lower() not in NAMES_FILES]
    if unused:
        logger.warning(f"{len(unused):,} label files belong to none of these images: {format_list(unused, 3)}")
    return dict(splits)


def _complete_config(config: YoloConfig | None, root: Path, files: list[Path], label_files: set[Path]) -> YoloConfig:
    """Find the class names. `root` may be one split, or only its images, so the search includes its parents."""
    directory, directories = root.absolute(), {file.parent for file in label_files}
    for _ in range(2):
        if not config and (parse_split_name(directory.name) or directory.name.lower() in IMAGE_DIRECTORY_NAMES):
            directories.add(directory := directory.parent)
            config = read_yolo_config(file) if (file := directory / "data.yaml").is_file() else None
    if config and config.names:
        return config
    lists = [file for file in files if file.name.lower() in NAMES_FILES or file.suffix.lower() == ".names"]
    lists += filter(Path.is_file, (parent / name for parent, name in product(sorted(directories), NAMES_FILES)))
    names = [read_class_names(file) for file in lists]
    if any(other != names[0] for other in names):
        raise InputError(f"the lists of class names differ ({format_list(list(map(str, lists)))}); keep one")
    config = config or YoloConfig()
    if any(names):
        return replace(config, names=names[0])
    if re.fullmatch(r"[0-9]{1,5}", str(config.nc)):  # Ultralytics' default names
        return replace(config, names=[f"class_{index}" for index in range(int(config.nc))])
    logger.info("Found no class names in a data.yaml or classes.txt, so classes are named by their indices.")
    return config


def _resolve_splits(yaml: Path, config: YoloConfig) -> Iterator[tuple[str, Path]]:
    """Yield the image directories or lists of each split."""
    visited_paths = set()
    entries_by_split = {"train": config.train, "val": config.val or config.validation or config.valid}
    for split, entries in (entries_by_split | {"test": config.test}).items():
        for entry in filter(None, [entries] if isinstance(entries, str) else entries or []):
            path = next(filter(os.path.exists, _iter_candidate_paths(yaml.parent, config.path or "", entry)), None)
            if path is None and split == "train":
                raise InputError(f"{yaml}: its training images, {entry}, are not found; fix the path")
            if path is None:
                logger.warning(f"{yaml}: its {split} images, {entry}, are not found.")
            elif path.resolve() not in visited_paths:  # a small data set often lists its training images as val too
                visited_paths.add(path.resolve())
                yield split, path.resolve() if ".." in path.parts else path


def _iter_candidate_paths(yaml_directory: Path, dataset_path: str, entry: str) -> Iterator[Path]:
    """Yield the paths that Ultralytics tries, then, for a data set that was moved, suffixes under `yaml_directory`."""
    base, relative = Path(dataset_path.replace("\\", "/")), Path(entry.replace("\\", "/"))
    starts_with_parent = relative.parts[:1] == ("..",)
    # A relative `path` starts from the working directory or from Ultralytics' default `datasets` directory.
    for root in (base, yaml_directory / base, "datasets" / base) if dataset_path else (yaml_directory,):
        yield root / relative
        if starts_with_parent:  # as Roboflow writes them
            yield root.joinpath(*relative.parts[1:])
    parts = (base / relative).parts
    suffixes = [Path(*parts[start:]) for start in range(1, len(parts))[-_MAX_SUFFIX_PARTS:]]
    yield from (yaml_directory / suffix for suffix in suffixes if ".." not in suffix.parts)


def _find_lists(files: list[Path]) -> list[tuple[str, Path]]:
    """Return Darknet's train.txt and the like, which list only image paths."""
    lists = [(SPLIT_NAMES.get(file.stem.lower()), file) for file in files if file.suffix.lower() == ".txt"]
    return [
        (split, file) for split, file in lists if split and re.match(r"\s*+.+\.[a-zA-Z]{3,4}\s*(\n|$)", read_text(file))
    ]


def _list_images(path: Path, index: ImageIndex) -> list[Path]:
    if path.is_dir():
        return find_images(path)

    def find_image(name: str) -> Path | None:
        """An entry is absolute or relative to its list. Otherwise, it is from another machine."""
        file = path.parent / name[:MAX_PATH_LENGTH].replace("\\", "/")
        return (
            file if file.is_file() else index.find_by_name(name, path) or (Path(name) if Path(name).is_file() else None)
        )

    images = {name: find_image(name) for name in filter(None, map(str.strip, read_text(path).splitlines()))}
    if missing := [name for name, file in images.items() if file is None]:
        raise InputError(f"{path}: images not found: {format_list(missing, 5)}; fix the list")
    return list(filter(None, images.values()))


def _is_in_image_directory(image: Path) -> bool:
    return any(part.lower() in IMAGE_DIRECTORY_NAMES for part in image.absolute().parts[-5:-1])


def _find_label_file(image: Path) -> Path | None:
    parts = image.absolute().parent.parts
    last = [index for index, part in enumerate(parts) if part.lower() in IMAGE_DIRECTORY_NAMES][-1:]
    directories = [Path(*parts[:index], name, *parts[index + 1 :]) for index in last for name in ("labels", "Labels")]
    directories += [Path(*parts), Path(*parts, "labels")]
    files = (directory / (image.stem + suffix) for directory, suffix in product(directories, (".txt", ".TXT")))
    return next((file for file in files if file.is_file()), None)
