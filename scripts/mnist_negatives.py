"""Writes the extra training data of the `mnist` model: non-digits in the class `other`, and printed digits.

python scripts/mnist_negatives.py --mnist MNIST_DIR --fonts FONT_DIR... --out DIR

The printed digits keep the network from telling the classes apart by typeface instead of by shape.
"""

import argparse
import string
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from fontTools.ttLib import TTFont
from PIL import Image, ImageDraw, ImageFont
from scipy import interpolate, ndimage

from grcnn.datasets.sources import read_source
from grcnn.transforms.glyphs import normalize_glyph

SIDE = 64
REJECT_LABEL = "other"
# Characters that cannot be told from a handwritten 0 or 1 are left out.
NON_DIGITS = [character for character in string.ascii_letters + "#$%&*+=?@<>~-£€" if character not in "OoIl"]
# Flips and quarter turns after which a digit is no digit. They provide negatives with real pen strokes.
TRANSPOSITIONS = {
    Image.Transpose.FLIP_LEFT_RIGHT: "3679",
    Image.Transpose.FLIP_TOP_BOTTOM: "47",
    Image.Transpose.ROTATE_180: "347",
    Image.Transpose.ROTATE_90: "1345789",
    Image.Transpose.ROTATE_270: "1345789",
}

type Sample = tuple[str, Image.Image]


def distort(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Apply a random slant, aspect ratio and elastic deformation, as handwriting has."""
    y, x = np.indices((SIDE, SIDE), np.float32) - SIDE / 2
    fields = rng.normal(0, rng.uniform(0, 2.2), (2, 6, 6)).astype(np.float32)
    dy, dx = (np.asarray(Image.fromarray(field).resize((SIDE, SIDE), Image.Resampling.BICUBIC)) for field in fields)
    coordinates = [y + rng.normal(0, 0.08) * x + dy, x * np.exp(rng.normal(0, 0.15)) + rng.normal(0, 0.15) * y + dx]
    return Image.fromarray(ndimage.map_coordinates(np.asarray(image), np.add(coordinates, SIDE / 2), order=1))


def render_characters(paths: list[Path], count: int, rng: np.random.Generator) -> Iterator[Sample]:
    for path in rng.permutation(paths)[: count // 10]:
        font, code_points = ImageFont.truetype(path, 40), TTFont(path, lazy=True).getBestCmap() or {}
        per_font = max(10, count // len(paths))
        for character in (*rng.choice(NON_DIGITS, per_font * 4 // 5), *rng.choice(list(string.digits), per_font // 5)):
            if ord(character) in code_points:
                left, top, right, bottom = font.getbbox(character)
                image = Image.new("L", (SIDE, SIDE))
                ImageDraw.Draw(image).text(((SIDE - left - right) / 2, (SIDE - top - bottom) / 2), character, 255, font)
                yield character if character.isdigit() else REJECT_LABEL, distort(image, rng)


def draw_scribbles(count: int, rng: np.random.Generator) -> Iterator[Sample]:
    for _ in range(count):
        image, width = Image.new("L", (SIDE, SIDE)), int(rng.integers(2, 6))
        for _ in range(stroke_count := rng.integers(1, 4)):
            knots = rng.uniform(10, SIDE - 10, (rng.integers(2, 4) + 6 // stroke_count, 2))
            points = interpolate.CubicSpline(np.linspace(0, 1, len(knots)), knots)(np.linspace(0, 1, 50))
            ImageDraw.Draw(image).line(points.ravel().tolist(), 255, width)
        yield REJECT_LABEL, image


def transform_digits(mnist: Path, count: int, rng: np.random.Generator) -> Iterator[Sample]:
    """Yield transposed training digits, and pairs of digits side by side."""
    digits = read_source(mnist)["train"]
    for index, other in rng.integers(len(digits), size=(count, 2)):
        image = digits.images[index].decode()
        methods = [method for method, labels in TRANSPOSITIONS.items() if digits.labels[index] in labels]
        if methods and rng.random() < 0.9:
            yield REJECT_LABEL, image.transpose(methods[rng.integers(len(methods))])
        elif rng.random() < 0.4:
            halves = [np.asarray(digit)[:, 4:-4] for digit in (image, digits.images[other].decode())]
            yield REJECT_LABEL, Image.fromarray(np.pad(np.hstack(halves), ((10, 10), (4, 4))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, required=True)
    parser.add_argument("--fonts", type=Path, nargs="+", required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    sources = [draw_scribbles(1500, rng), transform_digits(arguments.mnist, 8000, rng)]
    for directory in arguments.fonts:  # each directory gets the same number of samples
        paths = sorted(path for path in directory.rglob("*") if path.suffix in (".ttf", ".otf", ".woff"))
        sources.append(render_characters(paths, 24_000 // len(arguments.fonts), rng))
    for number, (label, image) in enumerate(sample for source in sources for sample in source):
        (arguments.out / label).mkdir(parents=True, exist_ok=True)
        normalize_glyph(image, (28, 28)).save(arguments.out / label / f"{number}.png")


if __name__ == "__main__":
    main()
