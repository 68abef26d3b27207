"""Heuristic over-segmentation (LeCun et al. 1998, section V): more cuts than characters, so that none is missed."""

import numpy as np

from grcnn.models.configs.recognition import FRAME_PIXELS, MAX_SEGMENT_FRAMES
from grcnn.utils.jit import kernel

_LATERAL_COST = 0.04  # of a horizontal step, in fully inked pixels
_CLEAR_CUT_COST = 0.5
_MAX_PIECE_FRAMES = 4
_MIN_INK_MASS = 0.4


@kernel
def compute_piece_map(ink: np.ndarray) -> np.ndarray:
    """Float [H, W] -> for each pixel, the frame index of the nearest kept cut to its left.

    A cut is the vertical seam with the least ink that crosses the middle row near a frame boundary. It is kept if it
    is clear, if it is a local minimum of cost, or if the current piece has reached `_MAX_PIECE_FRAMES`.
    """
    height, width = ink.shape
    cost, middle, frame_count = np.clip(ink, 0, 1) ** 2, height // 2, width // FRAME_PIXELS
    above, below = _accumulate_costs(cost[: middle + 1]), _accumulate_costs(cost[middle:][::-1].copy())
    crossing_costs = above[-1] + below[-1] - cost[middle]
    cuts, cut_costs, mass = (
        np.zeros((frame_count + 1, height), np.int64),
        np.zeros(frame_count + 1),
        np.zeros(frame_count),
    )
    cuts[frame_count] = width
    for frame in range(1, frame_count):
        first = frame * FRAME_PIXELS - FRAME_PIXELS // 2
        x = first + crossing_costs[first : first + FRAME_PIXELS].argmin()
        cut_costs[frame] = crossing_costs[x]
        _backtrack(above, x, cuts[frame, : middle + 1])
        _backtrack(below, x, cuts[frame, middle:][::-1])
        for y in range(height):
            cuts[frame, y] = max(cuts[frame, y], cuts[frame - 1, y])
    for frame in range(frame_count):
        for y in range(height):
            mass[frame] += cost[y, cuts[frame, y] : cuts[frame + 1, y]].sum()

    piece_map, last_cut = np.zeros((height, width), np.float32), 0
    for frame in range(frame_count):
        if frame and max(mass[frame - 1], mass[frame]) < _MIN_INK_MASS:
            last_cut = frame if frame - last_cut >= MAX_SEGMENT_FRAMES else last_cut
        elif frame - last_cut >= _MAX_PIECE_FRAMES or cut_costs[frame] <= max(
            _CLEAR_CUT_COST, min(cut_costs[frame - 1], cut_costs[frame + 1])
        ):
            last_cut = frame
        for y in range(height):
            piece_map[y, cuts[frame, y] : cuts[frame + 1, y]] = last_cut
    return piece_map


@kernel
def _accumulate_costs(cost: np.ndarray) -> np.ndarray:
    """Return the minimum cost of a seam from the first row to each pixel."""
    total = cost.copy()
    for y in range(1, len(cost)):
        for x in range(cost.shape[1]):
            neighbor = min(total[y - 1, max(x - 1, 0)], total[y - 1, min(x + 1, cost.shape[1] - 1)])
            total[y, x] += min(total[y - 1, x], neighbor + _LATERAL_COST)
    return total


@kernel
def _backtrack(total: np.ndarray, x: int, out: np.ndarray) -> None:
    for y in range(len(total) - 1, -1, -1):
        out[y], best = x, total[max(y - 1, 0), x]
        for neighbor in (max(out[y] - 1, 0), min(out[y] + 1, total.shape[1] - 1)):
            if y and total[y - 1, neighbor] + _LATERAL_COST < best:
                x, best = neighbor, total[y - 1, neighbor] + _LATERAL_COST
