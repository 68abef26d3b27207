"""Converting every pixel format and EXIF orientation to upright 8-bit grayscale or RGB, as an image viewer does."""

import struct
import sys
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from grcnn.errors import InputError

_WHITE_LEVEL_KEY = "grcnn white"
_MIN_LIGHT_VALUE = 192  # a lighter foreground would be invisible on white
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_GRAY_ALPHA_16 = "LA;16B"


def convert_for_display(image: Image.Image, low_bytes: np.ndarray | None = None) -> Image.Image:
    """Return `image` upright, in mode L or RGB; itself if it already is. `low_bytes` is from `decode_low_bytes`."""
    image.load()  # Pillow applies a TIFF's orientation here
    converted = _convert_mode(image) if low_bytes is None else _convert_16_bit_color(image, low_bytes)
    if (transpose := _get_exif_transpose(image)) is not None:
        converted = converted.transpose(transpose)
        converted.info = {_WHITE_LEVEL_KEY: get_white_level(converted)}  # drop the EXIF, which is now applied
    return converted


def select_raw_decoder(image: ImageFile.ImageFile) -> ImageFile.ImageFile:
    """Let a 16-bit color PPM decode like other 16-bit files. Pillow's own decoder would round it to 8 bits."""
    if image.format == "PPM" and (tile := image.tile[0]).codec_name == "ppm" and tile.args == ("RGB", 65535):
        image.tile = [tile._replace(codec_name="raw", args="RGB;16B")]
    return image


def is_16_bit_color(image: ImageFile.ImageFile) -> bool:
    """Whether Pillow would keep only the high byte of each sample. `image` must not be loaded yet."""
    raw_mode = _get_raw_mode(image.tile[0].args) if image.tile else ""
    return raw_mode[:-1] in ("RGB;16", "RGBA;16", "RGBX;16", _GRAY_ALPHA_16[:-1])


def decode_low_bytes(image: ImageFile.ImageFile) -> np.ndarray:
    """Decode 16-bit color in the opposite byte order, so that Pillow keeps the low bytes: uint8, [H, W, 1 or 3]."""
    raw_mode = _get_raw_mode(image.tile[0].args)
    swapped = "RGBA" if raw_mode == _GRAY_ALPHA_16 else raw_mode[:-1] + _OPPOSITE_BYTE_ORDER[raw_mode[-1]]
    image.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in image.tile
    ]
    return np.asarray(image)[..., slice(1, 2) if raw_mode == _GRAY_ALPHA_16 else slice(3)]


def convert_array_to_image(array: np.ndarray) -> Image.Image:
    """Convert HxW or HxWxC (gray, gray and alpha, RGB or RGBA) of uint8, uint16, or floats in [0, 1]."""
    if array.dtype.kind not in "buif" or array.ndim not in (2, 3) or not array.size:
        raise InputError(f"not an image: expected a numeric array of shape HxW or HxWxC, got {array.shape}")
    if array.ndim == 3 and array.shape[2] > 4:
        raise InputError(f"expected shape HxWxC with 1 to 4 channels, got {array.shape}; put the channels last")
    if array.dtype.kind == "f" and not (array.min() >= 0 and array.max() <= 1):
        raise InputError("floats outside 0 to 1 are ambiguous; scale them to that range or pass uint8")
    if array.dtype.kind in "iu" and array.dtype != np.uint16 and not 0 <= array.min() <= array.max() <= 255:
        raise InputError("integers outside 0 to 255 are ambiguous; pass uint8 or uint16")
    return _quantize_to_8_bits(array[..., 0] if array.shape[2:] == (1,) else array)


def get_white_level(image: Image.Image) -> int | None:
    """Return the source value that was mapped to 255, if `image` had more than 8 bits per sample."""
    return image.info.get(_WHITE_LEVEL_KEY)


def rescale_white_level(image: Image.Image, white_level: int | None) -> Image.Image:
    """Rescale to a data set's common `white_level`, so that its darker images stay darker."""
    current_level = get_white_level(image)
    if not (white_level and current_level) or current_level == white_level:
        return image
    return image.point(lambda value: min(255, round(value * current_level / white_level)))


def _get_raw_mode(decoder_arguments: Any) -> str:
    return str(
        decoder_arguments[0] if decoder_arguments and isinstance(decoder_arguments, tuple) else decoder_arguments
    )


def _get_exif_transpose(image: Image.Image) -> Image.Transpose | None:
    """`ImageOps.exif_transpose` also rewrites the tags, and fails on any malformed one."""
    try:
        return _TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except SyntaxError, ValueError, struct.error:
        return None


def _convert_mode(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        gray = _quantize_to_8_bits(np.asarray(image))
        # Pillow inverts a WhiteIsZero TIFF only if it has at most 8 bits.
        white_is_zero = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
        return ImageOps.invert(gray) if white_is_zero else gray
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if image.has_transparency_data:
        return _flatten_alpha(image if image.mode == mode + "A" else image.convert(mode + "A"), mode)
    return image if image.mode == mode else image.convert(mode)


def _convert_16_bit_color(image: Image.Image, low_bytes: np.ndarray) -> Image.Image:
    color = _quantize_to_8_bits(np.asarray(image)[..., :3].astype(np.uint16) << 8 | low_bytes)
    if not image.has_transparency_data:
        return color
    color.putalpha(image.convert("RGBA").getchannel("A"))
    flattened = _flatten_alpha(color, "RGB")
    flattened.info = color.info
    return flattened


def _quantize_to_8_bits(values: np.ndarray) -> Image.Image:
    if values.dtype == np.uint8:
        return Image.fromarray(values)
    low, high = values.min(), values.max()
    if not (low >= 0 and high <= 65535):
        raise InputError(f"pixel values from {low} to {high} have no known range; save it with 8 or 16 bits a channel")
    if values.dtype.kind in "bf" and high <= 1:
        white_level = 1
    else:
        # Cameras store 8, 10 or 12 bits in 16-bit files, which would be nearly black at full scale.
        white_level = next(level for level in (255, 1023, 4095, 65535) if high <= level)
    scaled = np.multiply(values, 255 / white_level, dtype=np.float32)
    image = Image.fromarray(np.rint(scaled, out=scaled).astype(np.uint8))
    if white_level > 255 or values.dtype.itemsize == 2:
        image.info[_WHITE_LEVEL_KEY] = white_level
    return image


def _flatten_alpha(image: Image.Image, mode: str) -> Image.Image:
    """Composite over white, or over black if the foreground is mostly light."""
    alpha = image.getchannel("A")
    opacity = np.asarray(alpha)
    light_opacity = opacity[np.asarray(image.convert("L")) >= _MIN_LIGHT_VALUE].sum(dtype=np.int64)
    background = Image.new(mode, image.size, "black" if light_opacity > 0.75 * opacity.sum(dtype=np.int64) else "white")
    background.paste(image, mask=alpha)
    return background
