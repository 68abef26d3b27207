"""JPEG quantization of the luminance, without encoding a file."""

import numpy as np

from grcnn.utils.jit import inline_kernel, kernel

_ORDER = np.arange(8)
_COSINES = (np.cos(np.outer(_ORDER, _ORDER + 0.5) * np.pi / 8) * np.where(_ORDER, 0.5, 8**-0.5)[:, None]).astype("f4")
# A smooth approximation of the standard's table at quality 50.
_STEPS = (np.minimum(11 + 1.4 * np.add.outer(_ORDER**2, _ORDER**2), 105) / 255).astype("f4")


@inline_kernel
def _apply_dct(blocks: np.ndarray, out: np.ndarray, inverse: bool) -> None:
    """The cosine transform along the first axis of [8, 8, blocks], which then becomes the second."""
    for i in range(8):
        for j in range(8):
            for block in range(blocks.shape[2]):
                total = np.float32(0)
                for k in range(8):
                    total += (_COSINES[k, i] if inverse else _COSINES[i, k]) * blocks[k, j, block]
                out[j, i, block] = total


@kernel
def simulate_jpeg(image: np.ndarray, coarseness: float, left: int, top: int) -> None:
    """Round each block's frequencies; `coarseness` 1 is quality 50. The grid starts `left` and `top` pixels early."""
    channels, height, width = image.shape
    column_count, row_count = (left + width + 7) // 8, (top + height + 7) // 8
    blocks, scratch = (
        np.empty((8, 8, column_count * row_count), np.float32),
        np.empty((8, 8, column_count * row_count), np.float32),
    )
    gray = image[channels // 2]
    for y in range(8 * row_count):
        row = gray[min(max(y - top, 0), height - 1)]
        for x in range(8 * column_count):
            blocks[y & 7, x & 7, (y >> 3) * column_count + (x >> 3)] = row[min(max(x - left, 0), width - 1)]
    _apply_dct(blocks, scratch, False)
    _apply_dct(scratch, blocks, False)
    for i in range(8):
        for j in range(8):
            step = _STEPS[i, j] * np.float32(coarseness)
            for block in range(column_count * row_count):
                blocks[i, j, block] = np.rint(blocks[i, j, block] / step) * step - blocks[i, j, block]
    _apply_dct(blocks, scratch, True)
    _apply_dct(scratch, blocks, True)
    for channel in range(channels):
        for y in range(top, top + height):
            row = image[channel, y - top]
            for x in range(width):
                row[x] += blocks[y & 7, (x + left) & 7, (y >> 3) * column_count + ((x + left) >> 3)]
