"""MNIST's character normalization: light on black, in a 20-pixel box, centered on the centroid."""

import numpy as np
from PIL import Image

_GLYPH_FRACTION = 20 / 28
_MAX_WORKING_SIDE = 1024
_MIN_CONTRAST = 16  # gray levels between ink and background


def are_mnist_normalized(images: list[Image.Image]) -> bool:
    """Whether `images` were normalized as MNIST's were, so that new inputs must be too."""
    if any(image.size != (28, 28) for image in images):
        return False
    return np.mean([_is_normalized(np.asarray(image.convert("L"))) for image in images]).item() > 0.95


def have_plain_background(images: list[Image.Image]) -> bool:
    """Whether most of `images` are marks on a uniform background."""

    def is_mostly_background(image: Image.Image) -> bool:
        gray = np.asarray(image.convert("L"), np.float32)
        deviation = np.abs(gray - np.median(gray))
        return bool(deviation.max() >= _MIN_CONTRAST and np.mean(deviation < deviation.max() / 5) > 0.6)

    return np.mean([is_mostly_background(image) for image in images]).item() > 0.8


def normalize_glyph(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """A grayscale image of one character, of any size, polarity and position -> `size` (height, width)."""
    if image.size == (28, 28) and _is_normalized(np.asarray(image)):
        return image.resize(size[::-1], Image.Resampling.BILINEAR)
    ink = _isolate_ink(np.asarray(image.reduce(max(1, max(image.size) // _MAX_WORKING_SIDE)), np.float32))
    canvas = Image.new("L", size[::-1])
    if ink is not None:
        scale = _GLYPH_FRACTION * min(size[0] / ink.shape[0], size[1] / ink.shape[1])
        height, width = (max(1, round(side * scale)) for side in ink.shape)
        resized = np.asarray(Image.fromarray(ink).resize((width, height), Image.Resampling.BOX))
        row, column = _compute_centroid(resized)
        glyph = Image.fromarray(np.rint(resized * (255 / resized.max())).astype(np.uint8))
        canvas.paste(glyph, (round(size[1] / 2 - column), round(size[0] / 2 - row)))
    return canvas


def _is_normalized(pixels: np.ndarray) -> bool:
    rows, columns = np.nonzero(pixels)
    if not len(rows) or not 16 <= max(np.ptp(rows), np.ptp(columns)) + 1 <= 21:
        return False
    return all(abs(center - 14) <= 1 for center in _compute_centroid(pixels))


def _compute_centroid(ink: np.ndarray) -> tuple[float, float]:
    rows, columns = (np.average(np.arange(len(mass)), weights=mass) for mass in (ink.sum(1), ink.sum(0)))
    return float(rows), float(columns)


def _isolate_ink(gray: np.ndarray) -> np.ndarray | None:
    """Crop the character, with ink near 1 and the background at 0. Return None for a blank image."""
    from scipy import ndimage

    border = np.concatenate([gray[0], gray[-1], gray[:, 0], gray[:, -1]])
    smooth = ndimage.uniform_filter(gray, max(1, min(gray.shape) // 200))
    background = np.median(np.concatenate([border, gray[::4, ::4].ravel()]))
    inner = smooth[tuple(slice(side // 16, side - side // 16) for side in gray.shape)]  # the edges may show the desk
    if background - inner.min() > inner.max() - background:
        smooth = 255 - smooth
    # The top-hat transform removes shadows and uneven illumination.
    ink = ndimage.white_tophat(smooth, size=max(3, max(gray.shape) // 2), mode="nearest")
    if ink.max() < _MIN_CONTRAST:
        return None
    ink = _remove_frames(ink)
    ink = np.clip((ink / ink.max() - 0.2) / 0.6, 0, 1)
    components, _ = ndimage.label(ink > 0.2, np.ones((3, 3)))
    areas = np.bincount(components.ravel())
    areas[0] = 0
    strokes = (areas >= 0.08 * areas.max())[components]  # smaller components are noise
    box = ndimage.find_objects(strokes.astype(np.uint8))[0]
    ink = (ink * ndimage.binary_dilation(strokes))[box]
    # Thin strokes would fade when downscaled, so they are dilated to a tenth of the box, as in MNIST.
    stroke_width = 2 * np.percentile(
        ndimage.distance_transform_edt(np.pad(strokes[box], 1))[1:-1, 1:-1][strokes[box]], 90
    )
    if (dilation := round(max(ink.shape) / 10 - stroke_width)) > 1:
        ink = ndimage.maximum_filter(np.pad(ink, dilation // 2), size=dilation)
    return ink.astype(np.float32)


def _remove_frames(ink: np.ndarray) -> np.ndarray:
    """Remove a form's box, and edges and shadows at the border, provided that a character remains."""
    from scipy import ndimage

    components, _ = ndimage.label(ink > max(_MIN_CONTRAST, 0.2 * ink.max()) - 1, np.ones((3, 3)))
    boxes = ndimage.find_objects(components)
    extents = np.array([max(components[box].shape) for box in boxes])
    large_components = [i for i in np.argsort(-extents)[:20] if extents[i] >= max(8, max(ink.shape) / 25)]
    middle = components[tuple(slice(side // 4, side - side // 4) for side in ink.shape)]

    def encloses(outer: int, inner: int) -> bool:
        is_inside = all(a.start < b.start and b.stop < a.stop for a, b in zip(boxes[outer], boxes[inner], strict=True))
        return is_inside and extents[inner] > extents[outer] / 5 and outer + 1 not in components[boxes[inner]]

    def touches_border(component: int) -> bool:
        touches = any(
            span.start == 0 or span.stop == side for span, side in zip(boxes[component], ink.shape, strict=True)
        )
        return touches and component + 1 not in middle

    frames = [i for i in large_components if touches_border(i) or any(encloses(i, other) for other in large_components)]
    if not frames or len(frames) == len(large_components):
        return ink
    return ink * ~ndimage.binary_dilation(np.isin(components, np.add(frames, 1)), iterations=2)
