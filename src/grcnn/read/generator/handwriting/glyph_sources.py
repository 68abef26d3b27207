"""Sources of handwritten glyphs: built-in splines, and data sets of single characters."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from grcnn.datasets.samples import UNSPLIT, Samples, Splits
from grcnn.datasets.sources import read_source
from grcnn.datasets.text_layouts import read_text_source
from grcnn.errors import InputError
from grcnn.io.directories import find_files, is_image_name, is_stroke_file_name
from grcnn.io.images import ImageSource
from grcnn.io.strokes.types import Strokes, compute_reference_height
from grcnn.read.generator.rng import Rng
from grcnn.transforms.ink import is_light_on_dark
from grcnn.utils.plotting import make_thumbnail

X_HEIGHT_LINE = 0.45  # the y of the top of a lowercase x
_MAX_GLYPH_WIDTH = 1.6
_BITMAP_SIZE = 48
_CURSIVE_SUFFIX = "~"


class GlyphShape(NamedTuple):
    """In units of a digit's height, with y from 0 at a digit's top to 1 on the baseline."""

    points: np.ndarray | None  # as in `Strokes`, from x = 0
    bitmap: np.ndarray | None  # uint8, filling the box
    width: float
    top: float
    bottom: float
    is_spline: bool = False  # whether `points` are control points


class SplineGlyphs:
    """The glyphs of shapes.txt."""

    has_strokes = True

    def __init__(self) -> None:
        shapes, weights = defaultdict(list), defaultdict(list)
        for line in Path(__file__).with_name("shapes.txt").read_text("utf-8").splitlines():
            if not line.startswith(";"):
                name, weight, *tokens = line.split()
                shapes[name].append(_parse_spline(tokens))
                weights[name].append(float(weight))
        self._variants = {name: (shapes[name], list(accumulate(weights[name]))) for name in shapes}
        self.characters = frozenset(name for name in shapes if len(name) == 1)
        self.cursive_characters = frozenset(name[0] for name in shapes if name[1:] == _CURSIVE_SUFFIX)

    def sample_shape(self, rng: Rng, character: str) -> GlyphShape:
        return rng.weighted_choice(*self._variants[character])

    def sample_cursive_shape(self, rng: Rng, character: str) -> GlyphShape:
        return self.sample_shape(rng, character + _CURSIVE_SUFFIX)

    def get_vertical_extent(self, character: str) -> tuple[float, float]:
        """Return the top and bottom of the first variant of `character`, or of a digit if it has none."""
        shape = self._variants[character if character in self._variants else "0"][0][0]
        return shape.top, shape.bottom


@cache
def load_spline_glyphs() -> SplineGlyphs:
    return SplineGlyphs()


def _parse_spline(tokens: Iterable[str]) -> GlyphShape:
    rows, is_drawing = [], False
    for token in tokens:
        if token != "/":
            x, y = (int(number) / 100 for number in token.rstrip("!").split(","))
            rows += [(x, y, is_drawing), (x, y, True)][: 1 + token.endswith("!")]
        is_drawing = token != "/"
    return make_spline_shape(np.array(rows))


def make_spline_shape(points: np.ndarray) -> GlyphShape:
    points[:, 0] -= points[:, 0].min()
    return GlyphShape(points, None, points[:, 0].max(), points[:, 1].min(), points[:, 1].max(), True)


class DatasetGlyphs:
    """The training split of a data set of single characters, as images or as strokes."""

    def __init__(self, source: str) -> None:
        samples = _read_glyph_samples(source)
        self._images: dict[str, list[ImageSource]] = defaultdict(list)
        for image, label in zip(samples.images, samples.labels, strict=True):
            if len(label) == 1:
                self._images[label].append(image)
        if not self._images:
            raise InputError(f"{source}: no label is one character; hands takes data sets of single characters")
        self.characters = frozenset(self._images)
        self.has_strokes = all(isinstance(image, Strokes) for image in samples.images)
        self._shape_cache: dict[tuple[str, int], GlyphShape] = {}

    def sample_shape(self, rng: Rng, character: str) -> GlyphShape:
        index = rng.randrange(len(self._images[character]))
        if (character, index) not in self._shape_cache:
            extent = load_spline_glyphs().get_vertical_extent(character)
            self._shape_cache[character, index] = _extract_shape(self._images[character][index], *extent)
        return self._shape_cache[character, index]


def _read_glyph_samples(source: str) -> Samples:
    path = Path(source)
    names = [file.name for file in find_files(path)] if path.is_dir() else []
    is_strokes = path.is_file() or (any(map(is_stroke_file_name, names)) and not any(map(is_image_name, names)))
    return get_training_split(read_text_source(path, pen=True) if is_strokes else read_source(source))


def get_training_split(splits: Splits) -> Samples:
    """Fall back to all samples if there is no training split, so that test sets can be generated too."""
    return splits.get("train") or splits.get(UNSPLIT) or sum(splits.values(), Samples())


def _extract_shape(image: ImageSource, top: float, bottom: float) -> GlyphShape:
    height = max(bottom - top, 0.08)
    if isinstance(image, Strokes):
        points = image.points.copy() if len(image.points) else np.zeros((1, 3))
        points[:, :2] = (points[:, :2] - points[:, :2].min(0)) / compute_reference_height(points[:, :2])
        points[:, :2] *= min(height, _MAX_GLYPH_WIDTH / max(points[:, 0].max(), 1e-9))
        points[:, 1] += top
        return GlyphShape(points, None, points[:, 0].max(), top, bottom)
    gray = make_thumbnail(image.decode().convert("L"), _BITMAP_SIZE)[..., 0].copy()
    ink = gray.astype(np.float32) * (1 if is_light_on_dark(gray) else -1)
    ink = (ink - np.median(ink)).clip(0)
    rows, columns = np.nonzero(ink >= ink.max() / 4)
    ink = ink[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1] * (255 / max(float(ink.max()), 1))
    return GlyphShape(None, ink.astype(np.uint8), min(height * ink.shape[1] / len(ink), _MAX_GLYPH_WIDTH), top, bottom)
