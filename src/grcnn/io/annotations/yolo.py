"""YOLO label files: a row per object, with its class index and its normalized center and size, or its polygon."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from grcnn.errors import InputError
from grcnn.io.annotations.boxes import MAX_OBJECTS, ObjectAnnotation, compute_bounds, parse_box, parse_numbers
from grcnn.io.directories import MAX_PATH_LENGTH
from grcnn.utils.text import MAX_LABEL_LENGTH, normalize_label, read_text

NAMES_FILES = ("classes.txt", "_darknet.labels", "labels.txt")
MAX_YAML_BYTES, MAX_LABEL_FILE_BYTES = 1_000_000, 20_000_000
_MAX_COORDINATE = 2  # a larger value is in pixels, not that of a box partly outside the image
_MAX_INSPECTED_ROWS = 1000
_MIN_KEYPOINT_ROW_FRACTION = 0.8
_KEYPOINT_MARGIN = 0.1  # outside the box, as a fraction of its size
_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_LABEL_LENGTH)]
_Path = Annotated[str, msgspec.Meta(max_length=MAX_PATH_LENGTH)]
_Paths = _Path | Annotated[list[_Path], msgspec.Meta(max_length=1000)] | None


class YoloConfig(msgspec.Struct, dict=True):
    """Ultralytics' data.yaml. Its `download` script is never run."""

    names: list[_Name] | dict[int, _Name] = []
    nc: Any = None  # the class count, which matters only without `names`
    path: _Path | None = None
    train: _Paths = None
    val: _Paths = None
    validation: _Paths = None
    valid: _Paths = None
    test: _Paths = None
    kpt_shape: list[int] | None = None  # if keypoints follow each box
    task: str | None = None

    @cached_property
    def classes(self) -> dict[int, str]:
        indexed_names = self.names.items() if isinstance(self.names, dict) else enumerate(self.names)
        normalize = cache(normalize_label)  # YAML aliases can repeat a long name arbitrarily often
        return {index: normalize(name) for index, name in indexed_names}


class YoloRow(NamedTuple):
    class_index: int
    values: list[float]
    location: str


def read_yolo_config(path: Path) -> YoloConfig | None:
    """Return None for other kinds of YAML."""
    import yaml

    text = read_text(path, MAX_YAML_BYTES)
    try:
        content = yaml.load(text, yaml.BaseLoader)  # every scalar stays text: a class may be named no, or 007
        if not isinstance(content, dict) or not ("names" in content or content.keys() >= {"nc", "train"}):
            return None
        return msgspec.convert(content, YoloConfig, strict=False, str_keys=True)
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: not valid YOLO YAML ({' '.join(str(error).split())})") from error


def read_class_names(path: Path) -> dict[int, str]:
    lines = filter(None, map(str.strip, read_text(path).splitlines()))
    return dict(enumerate(normalize_label(line, path) for line in lines))


def read_yolo_objects(paths: Sequence[Path], config: YoloConfig) -> dict[Path, tuple[ObjectAnnotation, ...]]:
    """Read all label files of a data set. Only together do they show whether long rows are polygons."""
    long_rows: list[YoloRow] = []
    for path in paths[:: 1 + len(paths) // _MAX_INSPECTED_ROWS]:
        long_rows += [row for row in _read_rows(path) if len(row.values) >= 6][:10]
    has_keypoints = bool(config.kpt_shape) or config.task == "pose"
    if long_rows and not has_keypoints and config.task not in ("segment", "obb"):
        has_keypoints = _detect_keypoints(long_rows)
    return {path: tuple(_convert_row(row, config.classes, has_keypoints) for row in _read_rows(path)) for path in paths}


def _read_rows(path: Path) -> list[YoloRow]:
    rows: list[YoloRow] = []
    for line_number, line in enumerate(read_text(path, MAX_LABEL_FILE_BYTES).splitlines(), 1):
        if line.strip() and len(rows) <= MAX_OBJECTS:  # `AnnotatedImage` rejects more
            (first, *values), location = line.split(), f"{path}, line {line_number}"
            if not ((digits := first.removesuffix(".0")).isdecimal() and len(digits) < 10):
                raise InputError(f"{location}: {first[:20]} is not a class index")
            rows.append(YoloRow(int(digits), parse_numbers(values, location), location))
    return rows


def _convert_row(row: YoloRow, classes: Mapping[int, str], has_keypoints: bool) -> ObjectAnnotation:
    """A confidence or keypoints may follow a box, and are ignored."""
    if classes and row.class_index not in classes:
        raise InputError(f"{row.location}: {row.class_index} is not a class index; fix it, or the list of names")
    if len(row.values) >= 6 and len(row.values) % 2 == 0 and not has_keypoints:
        box = compute_bounds(row.values)
    else:
        x, y, width, height = parse_box(row.values[:4], row.location)
        box = compute_bounds((x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    if max(map(abs, box)) > _MAX_COORDINATE:
        raise InputError(f"{row.location}: YOLO coordinates must be normalized to [0, 1]; divide by the image size")
    return ObjectAnnotation(classes.get(row.class_index, str(row.class_index)), box)


def _detect_keypoints(rows: Sequence[YoloRow]) -> bool:
    """Whether long rows are boxes with keypoints rather than polygons. Raises if they could be either."""
    has_flags = all(len(row.values) % 3 == 1 and set(row.values[6::3]) <= {0, 1, 2} for row in rows)
    if has_flags and any(2 in row.values[6::3] or len(row.values) > 13 for row in rows):  # not just image borders
        return True
    if len({len(row.values) for row in rows}) > 1 or len(rows[0].values) % 2:
        return False
    values = np.array([row.values for row in rows])
    if (values[:, 4:].reshape(len(rows), -1, 2) == -1).all(2).any():  # marks a missing landmark
        return True
    if values.shape[1] > 6 and _are_convex(values[:, ::2] + 1j * values[:, 1::2]):  # as oriented boxes are
        return False
    for dimension_count in (2, 3) if values.shape[1] % 3 == 1 else (2,):  # the third is a visibility or a confidence
        keypoints = values[:, 4:].reshape(len(rows), -1, dimension_count)[..., :2]
        is_inside = abs(keypoints - values[:, None, :2]) <= values[:, None, 2:4] * (0.5 + _KEYPOINT_MARGIN)
        if (is_inside.all(2) | (keypoints == 0).all(2)).all(1).mean() >= _MIN_KEYPOINT_ROW_FRACTION:
            raise InputError(
                f"{rows[0].location}: ambiguous: rows of {values.shape[1]} coordinates could be polygons, or boxes "
                f"with keypoints; in data.yaml, set 'kpt_shape: [{keypoints.shape[1]}, {dimension_count}]' for "
                "keypoints or 'task: segment'"
            )
    return False


def _are_convex(polygons: np.ndarray) -> bool:
    """`polygons` is complex, [N, vertices]. A convex one turns in one direction, and once around, unlike a star."""
    edges = np.roll(polygons, -1, 1) - polygons
    turns = np.angle(np.roll(edges, -1, 1) * edges.conj())
    return bool((abs(turns).sum(1) < 2 * np.pi + 1e-6).all())
