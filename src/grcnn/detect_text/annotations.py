"""Reading quadrilateral annotations in PaddleOCR's and ICDAR 2015's formats."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from grcnn.datasets.samples import UNSPLIT, Samples, Splits
from grcnn.datasets.sources import is_path, read_split_mapping
from grcnn.errors import InputError, UsageError
from grcnn.io.directories import find_files, infer_split_from_path, is_image_name
from grcnn.utils.text import read_text

_IGNORED_TRANSCRIPTIONS = ("###", "*")
_PADDLE_ROW = re.compile(r"([^\t]+)\t\s*(\[.*)")
_ICDAR_ROW = re.compile(r"((?:\s*-?\d+(?:\.\d+)?\s*,){7}\s*-?\d+(?:\.\d+)?)\s*(?:,(.*))?")
_SNIFFED_FILE_COUNT, _SNIFFED_LENGTH = 4, 4096

Coordinate = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]


class Region(msgspec.Struct):
    points: Annotated[list[tuple[Coordinate, Coordinate]], msgspec.Meta(min_length=3)]
    transcription: str = ""
    difficult: bool = False  # as PPOCRLabel writes it


class AnnotatedImage(NamedTuple):
    image: np.ndarray  # uint8 [H, W, 3]
    polygons: np.ndarray  # float32 [N, 4, 2], clockwise from the text's top left; they may reach beyond the image
    ignored: np.ndarray  # bool [N]: illegible lines, which count as neither text nor background


def decode_regions(label: str) -> tuple[np.ndarray, np.ndarray]:
    """The `polygons` and `ignored` arrays of a label from `read_quadrilateral_source`."""
    regions = msgspec.json.decode(label, type=list[Region])
    polygons = np.array([_to_quadrilateral(np.array(region.points, np.float32)) for region in regions], np.float32)
    ignored = [region.difficult or region.transcription in _IGNORED_TRANSCRIPTIONS for region in regions]
    return polygons.reshape(-1, 4, 2), np.array(ignored, bool)


def _to_quadrilateral(points: np.ndarray) -> np.ndarray:
    """Four corners, clockwise from the one nearest to the first point. Other polygons become rotated rectangles."""
    import cv2  # it changes LD_LIBRARY_PATH, and every training run imports this module

    corners = points if len(points) == 4 else cv2.boxPoints(cv2.minAreaRect(points))
    offsets = corners - corners.mean(0)
    corners = corners[np.argsort(np.arctan2(offsets[:, 1], offsets[:, 0]))]
    return np.roll(corners, -np.linalg.norm(corners - points[0], axis=1).argmin(), 0)


def is_quadrilateral_source(source: Any) -> bool:
    """Whether one of the first text files at or just below `source` starts with a row of either format."""
    if not is_path(source):
        return False
    root = Path(source)
    levels = (islice(root.glob("*/" * depth + "*.txt"), _SNIFFED_FILE_COUNT) for depth in range(3))
    for path in filter(Path.is_file, chain([root], *levels)):
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            row = file.readline(_SNIFFED_LENGTH).strip()
        if _ICDAR_ROW.fullmatch(row) or (_PADDLE_ROW.fullmatch(row) and '"points"' in row):
            return True
    return False


def read_quadrilateral_source(source: Any) -> Splits:
    """From a label file, a directory, or a mapping of split names to those. Each label is a JSON list of `Region`."""
    if isinstance(source, Mapping):
        return read_split_mapping(source, read_quadrilateral_source)
    if not is_path(source):
        raise UsageError(f"`data` for a text detector must be a path, got a {type(source).__name__}")
    if not (root := Path(source)).exists():
        raise InputError(f"{root}: no such directory or file")
    directory = root if root.is_dir() else root.parent
    files = find_files(root) if root.is_dir() else [root]
    images = defaultdict(list)
    for path in filter(lambda path: is_image_name(path.name), files):
        images[path.stem].append(path)
    entries: dict[str, dict[Path, str]] = defaultdict(dict)
    for path in (path for path in files if path.suffix.lower() == ".txt" or path == root):
        split = infer_split_from_path(path, directory) or UNSPLIT
        rows = [
            (number, row) for number, row in enumerate(read_text(path, errors="replace").split("\n"), 1) if row.strip()
        ]
        candidates = images.get(path.stem) or images.get(path.stem.removeprefix("gt_"), [])
        if rows and _PADDLE_ROW.fullmatch(rows[0][1]):
            entries[split].update(_read_paddle_rows(path, rows))
        elif candidates:
            matching = [image for image in candidates if infer_split_from_path(image, directory) == split]
            beside = [image for image in candidates if image.parent == path.parent]
            if len(candidates := beside or matching or candidates) > 1:
                raise InputError(f"{path}: matches both {candidates[0]} and {candidates[1]}; rename one")
            entries[split][candidates[0]] = _read_icdar_rows(path, rows)
        elif rows and _ICDAR_ROW.fullmatch(rows[0][1].strip()):
            raise InputError(f"{path}: found no image for it; `data` must be a directory with images and labels")
    if not entries:
        raise InputError(
            f"{root}: found no quadrilaterals; expected a PaddleOCR label file (image path, a tab, a JSON list) "
            "or ICDAR files (gt_NAME.txt with rows of x1,y1,...,x4,y4,text)"
        )
    if UNSPLIT in entries and len(entries) > 1:  # a list of all images, beside the lists of the splits
        assigned = {image for split, labels in entries.items() if split != UNSPLIT for image in labels}
        entries["train"].update(
            {image: label for image, label in entries.pop(UNSPLIT).items() if image not in assigned}
        )
    return {split: Samples.from_files(labels.items()) for split, labels in entries.items()}


def _read_paddle_rows(path: Path, rows: list[tuple[int, str]]) -> Iterator[tuple[Path, str]]:
    for number, row in rows:
        if not (match := _PADDLE_ROW.fullmatch(row)):
            raise InputError(f"{path}:{number}: expected an image path, a tab and a JSON list")
        try:
            regions = msgspec.json.decode(match[2], type=list[Region])
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path}:{number}: invalid regions: {error}") from error
        # PPOCRLabel's paths start with the name of the directory that holds the label file.
        candidates = [parent / match[1].replace("\\", "/") for parent in (path.parent, path.absolute().parent.parent)]
        yield next(filter(Path.is_file, candidates), candidates[0]), msgspec.json.encode(regions).decode()


def _read_icdar_rows(path: Path, rows: list[tuple[int, str]]) -> str:
    regions = []
    for number, row in rows:
        match = _ICDAR_ROW.fullmatch(row.strip())
        points = np.array(match[1].split(","), float).reshape(4, 2) if match else None
        if not match or points is None or np.abs(points).max() > 1e6:
            raise InputError(f"{path}:{number}: expected x1,y1,x2,y2,x3,y3,x4,y4,text in pixels")
        # ICDAR 2017 puts the script's name before the text.
        regions.append(Region(points.tolist(), match[2] or "", (match[2] or "").endswith(",###")))
    return msgspec.json.encode(regions).decode()
