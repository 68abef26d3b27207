"""From an input to the uint8 array that a network receives, identically in training and prediction."""

import math
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from PIL import Image, ImageOps

from grcnn.errors import InputError
from grcnn.io.annotations.boxes import Box
from grcnn.io.directories import STROKE_SUFFIXES
from grcnn.io.image_conversion import rescale_white_level
from grcnn.io.images import ImageSource
from grcnn.io.strokes.types import Strokes
from grcnn.transforms.amap import PEN_CHANNELS, normalize_strokes, render_amap
from grcnn.transforms.glyphs import normalize_glyph
from grcnn.transforms.ink import MAX_ASPECT_RATIO, crop_to_ink

Side = Annotated[int, msgspec.Meta(ge=1, le=4096)]
PADDING_STEP = 32  # with `Fit.SCALED`, sides are padded to a multiple of it
_WIDTH_STEP = 16  # few distinct widths make full batches
_CROP_FRACTION = 224 / 256
_MAX_PAGE_HEIGHT_RATIO = 4  # height over width
_PEN_MARGIN = 0.2  # on each side, as a fraction of the height


class Fit(StrEnum):
    """How an input is resized to `Preprocessing.size`. The values are stored in checkpoints."""

    STRETCH = "stretch"  # resize the whole image
    CROP = "crop"  # ImageNet's protocol: resize to cover 8/7 of the size, then center-crop
    GLYPH = "glyph"  # find one character, and center it light on black as in MNIST
    LINE = "line"  # resize to the height, keeping the aspect ratio; the width is a minimum
    INK = "ink"  # as LINE, cropped to the handwriting, which becomes light on black
    PEN = "pen"  # deskew pen strokes, and render them as an AMAP of that height
    PAGE = "page"  # resize to the width, keeping the aspect ratio
    SCALED = "scaled"  # keep the aspect ratio, with the two values as limits of the short and long side; then pad


FIXED_SIZE_FITS = (Fit.STRETCH, Fit.CROP, Fit.GLYPH)
VARIABLE_WIDTH_FITS = (Fit.LINE, Fit.INK, Fit.PEN)


class TransformedImage(NamedTuple):
    pixels: np.ndarray  # uint8, [H, W, C]
    box: Box  # the part of the input that they cover


class Preprocessing(msgspec.Struct, frozen=True, kw_only=True):
    size: tuple[Side, Side]  # height, width
    mean: tuple[Annotated[float, msgspec.Meta(ge=-1e3, le=1e3)], ...]  # per channel, for pixels in [0, 1]
    std: tuple[Annotated[float, msgspec.Meta(ge=1e-6)], ...]
    fit: Fit = Fit.STRETCH
    border: Annotated[int, msgspec.Meta(ge=0)] = 0  # black padding around a glyph, included in `size`
    white: Annotated[int, msgspec.Meta(ge=1, le=65535)] | None = None  # white level of 16-bit files; None: per file
    width_growth: Annotated[float, msgspec.Meta(ge=1, le=2)] = 1.0  # ratio of successive line widths; 1: every step

    def __post_init__(self) -> None:
        valid_channels = (PEN_CHANNELS,) if self.fit == Fit.PEN else (1, 3)
        if len(self.mean) != len(self.std) or self.channels not in valid_channels:
            raise ValueError("mean and std need 1 value each for grayscale, 3 for color, or 5 for pen strokes")
        if 2 * self.border >= min(self.size):
            raise ValueError(f"border must be less than half of size {self.size}, got {self.border}")

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def fill_color(self) -> tuple[int, ...]:
        """The color that normalizes closest to 0."""
        return tuple(round(255 * min(max(value, 0), 1)) for value in self.mean)

    def compute_scaled_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the resized width and height before padding, for `Fit.SCALED` or `Fit.STRETCH`."""
        if self.fit != Fit.SCALED:
            return self.size[1], self.size[0]
        scale = min(min(self.size) / min(width, height), max(self.size) / max(width, height))
        return max(1, round(width * scale)), max(1, round(height * scale))

    def compute_width(self, height: float, width: float) -> int:
        """Return the output width for an input of that size."""
        if self.fit not in VARIABLE_WIDTH_FITS:
            return self.size[1]
        exact_steps = width * self.size[0] / height / _WIDTH_STEP
        steps = 1 if self.width_growth > 1 else math.ceil(exact_steps)
        while steps * (next_steps := max(steps + 1, math.floor(steps * self.width_growth))) < exact_steps**2:
            steps = next_steps  # until it is the ladder's nearest width by ratio
        return max(self.size[1], steps * _WIDTH_STEP)

    def prepare_input(self, source: ImageSource) -> np.ndarray:
        """-> uint8, [H, W, C]."""
        return self.transform_input(source).pixels

    def transform_input(self, source: ImageSource) -> TransformedImage:
        if self.fit == Fit.PEN:
            return _transform_strokes(self, source)
        # No reduced-size decoding, or a file and its pixels would give different results.
        return self._transform_image(source.decode(), source.name, 1.0)

    def prepare_image(self, image: Image.Image, name: str = "an image", stretch: float = 1.0) -> np.ndarray:
        """Like `prepare_input`, for a decoded image. `stretch` scales the width of a `Fit.LINE` output."""
        return self._transform_image(image, name, stretch).pixels

    def normalize(self, pixels: np.ndarray) -> np.ndarray:
        """uint8, [N, H, W, C] -> float32, [N, C, H, W], in channels-last memory format."""
        batch_size, height = pixels.shape[:2]
        # Row by row, because NumPy is slow when its inner loop has only three elements.
        rows = pixels.reshape(batch_size, height, -1).astype(np.float32)
        rows -= np.resize(255 * np.array(self.mean, np.float32), rows.shape[2])
        rows /= np.resize(255 * np.array(self.std, np.float32), rows.shape[2])
        return rows.reshape(pixels.shape).transpose(0, 3, 1, 2)

    def _transform_image(self, image: Image.Image, name: str, stretch: float) -> TransformedImage:
        try:
            output, box = _IMAGE_TRANSFORMS[self.fit](self, rescale_white_level(image, self.white), stretch)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        pixels = np.asarray(output if output.mode == (mode := _get_mode(self)) else output.convert(mode))
        return TransformedImage(np.atleast_3d(pixels), box or (0, 0, *image.size))


def compute_padded_size(width: float, height: float) -> tuple[int, int]:
    return math.ceil(width / PADDING_STEP) * PADDING_STEP, math.ceil(height / PADDING_STEP) * PADDING_STEP


type _Output = tuple[Image.Image, Box | None]  # the box is None for the whole input


def _stretch_image(config: Preprocessing, image: Image.Image, _stretch: float) -> _Output:
    return _resize_image(image, *config.size[::-1]), None


def _crop_center(config: Preprocessing, image: Image.Image, _stretch: float) -> _Output:
    """Equivalent to torchvision's Resize and CenterCrop, but it resizes only the part that is kept."""
    height, width = config.size
    scale = max(height / image.height, width / image.width) / _CROP_FRACTION
    scaled_width, scaled_height = (int(side * scale + 1e-6) for side in image.size)
    left, top = round((scaled_width - width) / 2), round((scaled_height - height) / 2)
    x_ratio, y_ratio = image.width / scaled_width, image.height / scaled_height
    right, bottom = min(image.width, (left + width) * x_ratio), min(image.height, (top + height) * y_ratio)
    box = (left * x_ratio, top * y_ratio, right, bottom)
    return image.resize((width, height), Image.Resampling.BILINEAR, box), None


def _center_glyph(config: Preprocessing, image: Image.Image, _stretch: float) -> _Output:
    height, width = (side - 2 * config.border for side in config.size)
    return ImageOps.expand(normalize_glyph(image.convert("L"), (height, width)), config.border), None


def _resize_line(config: Preprocessing, image: Image.Image, stretch: float) -> _Output:
    _validate_line_size(image)
    return _resize_image(image, config.compute_width(image.height, stretch * image.width), config.size[0]), None


def _extract_handwriting(config: Preprocessing, image: Image.Image, _stretch: float) -> _Output:
    _validate_line_size(image)
    ink, box = crop_to_ink(image.convert("L"), lambda w, h: (config.compute_width(h, w), config.size[0]))
    return Image.fromarray(ink), box


def _resize_page(config: Preprocessing, image: Image.Image, _stretch: float) -> _Output:
    if image.height > _MAX_PAGE_HEIGHT_RATIO * image.width:
        raise InputError(f"exceeds the limit of {_MAX_PAGE_HEIGHT_RATIO} times as high as wide; rotate it upright")
    min_height, width = config.size
    return _resize_image(image.convert("L"), width, max(min_height, round(width * image.height / image.width))), None


def _resize_and_pad(config: Preprocessing, image: Image.Image, _stretch: float) -> _Output:
    resized = _resize_image(image, *config.compute_scaled_size(*image.size))
    canvas = Image.new(_get_mode(config), compute_padded_size(*resized.size), config.fill_color)
    canvas.paste(resized)
    return canvas, None


_IMAGE_TRANSFORMS: dict[Fit, Callable[[Preprocessing, Image.Image, float], _Output]] = {
    Fit.STRETCH: _stretch_image,
    Fit.CROP: _crop_center,
    Fit.GLYPH: _center_glyph,
    Fit.LINE: _resize_line,
    Fit.INK: _extract_handwriting,
    Fit.PAGE: _resize_page,
    Fit.SCALED: _resize_and_pad,
}


def _transform_strokes(config: Preprocessing, source: ImageSource) -> TransformedImage:
    if not isinstance(source, Strokes):
        source.digest()  # reports a missing or invalid file first
        raise InputError(f"{source.name}: this model reads pen strokes, not images; pass {', '.join(STROKE_SUFFIXES)}")
    height = config.size[0]
    points = normalize_strokes(source.points, height)
    ink_width = float(points[:, 0].max(initial=0))
    width = config.compute_width(height, ink_width + 2 * _PEN_MARGIN * height)
    (left, top), (source_width, _), source_height = source.compute_bounds()
    margin = (width - ink_width) / 2
    source_margin = margin * (source_width / ink_width if ink_width > 1 else source_height / height)
    box = (left - source_margin, top, left + source_width + source_margin, top + source_height)
    return TransformedImage(render_amap(points, height, width, margin), box)


def _get_mode(config: Preprocessing) -> str:
    return "L" if config.channels == 1 else "RGB"


def _resize_image(image: Image.Image, width: int, height: int) -> Image.Image:
    if image.size == (width, height):
        return image
    return image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3)


def _validate_line_size(image: Image.Image) -> None:
    if image.width > MAX_ASPECT_RATIO * image.height:
        raise InputError(f"exceeds the limit of {MAX_ASPECT_RATIO} times as wide as high; split it")
