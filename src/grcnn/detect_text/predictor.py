"""From images to text line quadrilaterals."""

import math
from collections.abc import Iterator
from itertools import product
from typing import cast

import cv2
import numpy as np

from grcnn.detect_text.geometry import OUTPUT_STRIDE
from grcnn.detect_text.postprocessing import TextLines, decode_lines
from grcnn.detect_text.results import DetectedLine, DetectedLines
from grcnn.detect_text.scaling import (
    MAX_SCALED_PIXELS,
    choose_finer_scale,
    choose_initial_scale,
    list_coarser_scales,
    merge_coarse_lines,
    resize_image,
)
from grcnn.errors import InputError, UsageError
from grcnn.io.images import ImageSource
from grcnn.runtime.predictor import BasePredictor, Failure
from grcnn.transforms.preprocessing import PADDING_STEP, Preprocessing, compute_padded_size

TILE_SIZE = 1536
_TILE_MARGIN = 128  # the context on each side of a tile's own pixels
_MIN_CONTRAST = 8  # an image with a smaller range of values is blank


class TextDetector(BasePredictor[DetectedLines]):
    default_top = 1_000_000

    def detect_lines(
        self, image: np.ndarray, *, scale: float | None = None, min_score: float | None = None
    ) -> TextLines:
        """The lines of a uint8 image, [H, W] or RGB [H, W, 3], in its own pixels.

        `scale` resizes the image for the network. By default the image is reduced to about the model's input size, and
        processed again at a larger scale if its print is too small, and at smaller ones for large text.
        `min_score` defaults to the model's.
        """
        if image.dtype != np.uint8 or not image.size or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
            raise UsageError(f"`image` must be uint8 [H, W] or [H, W, 3], got {image.dtype} {list(image.shape)}")
        height, width = image.shape[:2]
        if scale is not None:
            if not 0 < scale <= (max_scale := math.sqrt(MAX_SCALED_PIXELS / (height * width))):
                raise UsageError(f"`scale` must be in (0, {max_scale:.3g}] for {width}x{height} pixels, got {scale!r}")
            return self._detect_with_scale(image, scale, min_score)
        pixel_budget = math.prod(self._preprocessing.size)
        lines = self._detect_with_scale(image, choose_initial_scale(height, width, pixel_budget), min_score)
        finer_scale = choose_finer_scale(lines, height, width)
        coarser_scales = list_coarser_scales(lines.scale, height, width)
        if finer_scale is not None and np.ptp(image) >= _MIN_CONTRAST:
            lines = self._detect_with_scale(image, finer_scale, min_score)
        for coarser_scale in coarser_scales:
            lines = merge_coarse_lines(lines, self._detect_with_scale(image, coarser_scale, min_score))
        return lines

    @property
    def _preprocessing(self) -> Preprocessing:
        return cast(Preprocessing, self.config.preprocessing)

    def _detect_with_scale(self, image: np.ndarray, scale: float, min_score: float | None) -> TextLines:
        resized, factors = resize_image(image, scale)
        height, width = resized.shape[:2]
        pixels = cv2.cvtColor(resized, cv2.COLOR_GRAY2RGB) if resized.ndim == 2 else resized
        padded_width, padded_height = compute_padded_size(width, height)
        fill = np.median(np.concatenate([pixels[-1], pixels[:, -1]]), 0).tolist()
        padded = cv2.copyMakeBorder(
            pixels, 0, padded_height - height, 0, padded_width - width, cv2.BORDER_CONSTANT, value=fill
        )
        output = self._run_tiles(padded)[:, : -(-height // OUTPUT_STRIDE), : -(-width // OUTPUT_STRIDE)]
        settings = self.runner.network_config
        lines = decode_lines(output, settings.kernel_threshold, settings.min_score if min_score is None else min_score)
        return lines._replace(polygons=lines.polygons / factors, scale=scale)

    def _run_tiles(self, pixels: np.ndarray) -> np.ndarray:
        """The network's output for all of `pixels`. It is stitched before decoding, so no line is cut at a seam."""
        output = None
        for spans in product(*map(_split_axis, pixels.shape[:2])):
            (rows, columns), interior, target = zip(*spans, strict=True)
            [tile] = self.runner.run_batch(self._preprocessing.normalize(pixels[None, rows, columns]))
            if output is None:
                output = np.empty((len(tile), *(side // OUTPUT_STRIDE for side in pixels.shape[:2])), np.float32)
            output[:, *target] = tile[:, *interior]
        return cast(np.ndarray, output)

    def _predict_images(
        self, images: Iterator[ImageSource], top: int, min_confidence: float, batch_size: int | None = None
    ) -> Iterator[tuple[ImageSource, DetectedLines | Failure]]:
        """`batch_size` has no effect: each image has its own size, and one fills the processor."""
        for source in images:
            try:
                lines = self.detect_lines(np.asarray(source.decode()), min_score=min_confidence or None)
            except InputError as error:
                yield source, Failure(source.name, str(error))
                continue
            lines = lines.select(np.sort(np.argsort(-lines.scores, kind="stable")[:top]))
            polygons = lines.polygons.astype(float).round(2).tolist()
            detected = (
                DetectedLine(tuple(map(tuple, polygon)), round(float(score), 4), round(float(direction_score), 4))
                for polygon, score, direction_score in zip(polygons, lines.scores, lines.direction_scores, strict=True)
            )
            yield source, DetectedLines(source.name, tuple(detected))


def _split_axis(length: int) -> Iterator[tuple[slice, slice, slice]]:
    """For each tile: its input pixels, the part of its output that is kept, and where that goes in the whole output."""
    count = max(math.ceil((length - 2 * _TILE_MARGIN) / (TILE_SIZE - 2 * _TILE_MARGIN)), 1)
    step = math.ceil((length - 2 * _TILE_MARGIN) / count / PADDING_STEP) * PADDING_STEP
    for index in range(count):
        start, is_last = index * step, index == count - 1
        first = start + (_TILE_MARGIN if index else 0)
        last = length if is_last else start + step + _TILE_MARGIN
        interior, target = (
            slice((first - origin) // OUTPUT_STRIDE, (last - origin) // OUTPUT_STRIDE) for origin in (start, 0)
        )
        yield slice(start, length if is_last else last + _TILE_MARGIN), interior, target
