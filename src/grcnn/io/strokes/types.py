"""Pen strokes as an `ImageSource`, and their conversion from Python values."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from PIL import Image, ImageDraw

from grcnn.errors import InputError
from grcnn.io.digests import compute_digest

MAX_POINTS = 1_000_000  # per input
MAX_STROKE_BYTES = 100_000_000  # per file
MAX_CHANNELS = 6  # x, y, time, pressure and so on
_RENDER_HEIGHT, _RENDER_MARGIN, _RENDER_LINE_WIDTH = 96, 12, 6
_IMAGE_ERROR = "looks like an image, not pen strokes; pass [x, y] for each point of a stroke"
_STROKE_KEYS = ("strokes", "drawing")
_MAX_ASPECT_RATIO = 100


@dataclass(frozen=True, slots=True, eq=False)
class Strokes:
    """`points` is [N, 3]: x, y (downward), and 0 at the first point of a stroke, else 1."""

    thread_safe: ClassVar[bool] = True
    points: np.ndarray
    name: str

    @classmethod
    def from_arrays(cls, strokes: Iterable[Any], name: str) -> Strokes:
        """Concatenate strokes of shape [n, 2 or more]."""
        arrays, point_count = [], 0
        for stroke in strokes:
            try:
                array = np.array(stroke, np.float64)
            except TypeError, ValueError, OverflowError:
                array = np.ones(1)
            if array.size and (array.ndim != 2 or array.shape[1] < 2):
                raise InputError(f"{name}: a stroke is not a list of points; each needs x and y")
            if array.size:
                validate_point_count(point_count := point_count + len(array), name)
                arrays.append(np.column_stack([array[:, :2], np.arange(len(array)) > 0]))
        points = np.concatenate(arrays) if arrays else np.zeros((0, 3))
        if not (np.abs(points) < 1e100).all():
            raise InputError(f"{name}: a coordinate is not a finite number; remove that point")
        return cls(points, name)

    @classmethod
    def from_python(cls, strokes: Any, name: str) -> Strokes:
        """Convert nested lists, dicts or arrays, as signature pads save them. A single stroke is accepted too."""
        if getattr(strokes, "dtype", None) == np.uint8 and strokes.ndim == 3:
            raise InputError(f"{name}: {_IMAGE_ERROR}")
        is_quick_draw = isinstance(strokes, Mapping) and "drawing" in strokes
        if isinstance(strokes, Mapping):
            strokes = next((strokes[key] for key in _STROKE_KEYS if key in strokes), strokes)
        try:
            point_lists, point_count = [], 0
            for stroke in [strokes] if get_nesting_depth(strokes) == 2 else strokes:
                point_lists.append(_list_points(stroke))
                validate_point_count(point_count := point_count + len(point_lists[-1]), name)
        except (TypeError, KeyError, ValueError, RecursionError) as error:
            raise InputError(f"{name}: not pen strokes; expected a list of strokes, each a list of [x, y]") from error
        if _are_transposed(point_lists, 1 if is_quick_draw else MAX_CHANNELS + 1):
            point_lists = [list(zip(*stroke, strict=True)) for stroke in point_lists]
        elif any(len(point) > 2 * MAX_CHANNELS for stroke in point_lists for point in stroke):
            raise InputError(f"{name}: {_IMAGE_ERROR}")
        return cls.from_arrays(point_lists, name)

    def iter_strokes(self) -> Iterator[np.ndarray]:
        """Yield each stroke as [n, 2]."""
        starts = np.flatnonzero(self.points[:, 2] == 0)
        return iter(np.split(self.points[:, :2], starts[1:]) if len(starts) else ())

    def decode(self, min_side: int | None = None, /) -> Image.Image:
        """Render black on white, for previews and for models that take images."""
        origin, size, reference_height = self.compute_bounds()
        width, height = (size / reference_height * _RENDER_HEIGHT).tolist()
        left, top = _RENDER_MARGIN, _RENDER_MARGIN + (_RENDER_HEIGHT - height) / 2
        image = Image.new("L", (round(width) + 2 * _RENDER_MARGIN, _RENDER_HEIGHT + 2 * _RENDER_MARGIN), 255)
        draw = ImageDraw.Draw(image)
        for stroke in self.iter_strokes():
            points = (stroke - origin) / reference_height * _RENDER_HEIGHT + (left, top)
            draw.line(points.ravel().tolist(), 0, _RENDER_LINE_WIDTH, joint="curve")
            for end in points[[0, -1]].tolist():
                draw.circle(end, _RENDER_LINE_WIDTH / 2, 0)
        return image

    def compute_bounds(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the top left corner, the width and height, and the reference height."""
        coordinates = self.points[:, :2] if len(self.points) else np.zeros((1, 2))
        return coordinates.min(0), np.ptp(coordinates, axis=0), compute_reference_height(coordinates)

    def digest(self) -> str:
        return compute_digest(self.points.tobytes())


def validate_point_count(point_count: int, name: object) -> None:
    if point_count > MAX_POINTS:
        raise InputError(f"{name}: exceeds the limit of {MAX_POINTS:,} points; split it into lines")


def compute_reference_height(coordinates: np.ndarray) -> float:
    """Return the height by which to normalize [N, 2]. It is positive even for a dash or a dot."""
    width, height = np.ptp(coordinates, axis=0).tolist()
    return max(height, width / _MAX_ASPECT_RATIO) or 1.0


def get_nesting_depth(value: Any) -> int:
    """Return 1 for a point, 2 for a stroke, 3 for strokes, 4 for several inputs, and 0 for anything else."""
    depth = 0
    while depth < 5 and (isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0):
        depth += 1
        if not len(value):
            return 3 if depth == 1 else 0
        value = next((item for item in value if not isinstance(item, list | tuple) or item), value[0])
    if isinstance(value, Mapping):
        return depth + (3 if value.keys() & _STROKE_KEYS else 1 if isinstance(value.get("x"), Real) else 2)
    return depth if isinstance(value, Real) or getattr(value, "ndim", 1) == 0 else 0


def _list_points(stroke: Any) -> list[Any]:
    if isinstance(stroke, Mapping):
        if "points" in stroke:
            return _list_points(stroke["points"])
        return list(zip(stroke["x"], stroke["y"], strict=True))
    points = islice(stroke, MAX_POINTS + 1)  # enough to exceed the limit
    return [(point["x"], point["y"]) if isinstance(point, Mapping) else list(point) for point in points]


def _are_transposed(strokes: list[Any], min_length: int) -> bool:
    """Quick, Draw! stores a stroke as a row of x, a row of y, and optionally a row of times."""
    shapes = [(len(stroke), *{len(row) for row in stroke}) for stroke in strokes if stroke]
    return all(len(shape) == 2 and shape[0] in (2, 3) for shape in shapes) and any(
        shape[1] >= min_length for shape in shapes
    )
