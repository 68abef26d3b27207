"""From the network's output to line quadrilaterals."""

import itertools
import math
from typing import NamedTuple

import cv2
import numpy as np

from grcnn.detect_text import geometry

# In line heights.
_MIN_LENGTH_FOR_FIT = 2.5  # a shorter kernel takes its angle from the network and not from its own shape
_MIN_LONG_LENGTH = 7.0  # a longer kernel's angle is reliable
_MAX_FRAGMENT_GAP, _MAX_FRAGMENT_OFFSET = 0.4, 0.3  # along the line and across it
_MIN_PAGE_LINE_COUNT = 4
_MIN_PAGE_AGREEMENT = math.cos(4 * math.radians(2.5))
_MAX_SNAP_ANGLE = math.radians(12)


class TextLines(NamedTuple):
    polygons: np.ndarray  # float32 [N, 4, 2], clockwise from the top left of the text
    scores: np.ndarray  # float32 [N]: the mean kernel probability
    direction_scores: np.ndarray  # float32 [N] in [0, 1]: 0 where the line could as well be upside down
    scale: float = 1.0  # by which the image was resized for the network

    @property
    def heights(self) -> np.ndarray:
        return np.linalg.norm(self.polygons[:, 2:].sum(1) - self.polygons[:, :2].sum(1), axis=1) / 2

    @property
    def widths(self) -> np.ndarray:
        return np.linalg.norm(self.polygons[:, 1:3].sum(1) - self.polygons[:, ::3].sum(1), axis=1) / 2

    def select(self, index: np.ndarray) -> TextLines:
        return TextLines(self.polygons[index], self.scores[index], self.direction_scores[index], self.scale)


def decode_lines(output: np.ndarray, kernel_threshold: float, min_score: float) -> TextLines:
    """Fit a quadrilateral to each connected kernel of `output`, [10, H / 4, W / 4], in the network's input pixels."""
    _, rows, columns = output.shape
    logits = output[geometry.KERNEL_LOGITS].reshape(2, 2, rows, columns).transpose(2, 0, 3, 1).reshape(2 * rows, -1)
    is_kernel = np.ascontiguousarray(logits > np.log(kernel_threshold / (1 - kernel_threshold)))
    label_map: np.ndarray = cv2.connectedComponents(is_kernel.view(np.uint8), connectivity=4)[1]
    row, column = np.divmod(np.flatnonzero(is_kernel), 2 * columns)
    if not len(row):
        return TextLines(np.zeros((0, 4, 2), np.float32), np.zeros(0, np.float32), np.zeros(0, np.float32))
    # Points and directions are complex numbers, x + iy.
    points = (column + 0.5 + 1j * (row + 0.5)) * geometry.KERNEL_STRIDE
    probability = 1 / (1 + np.exp(-logits[row, column].astype(np.float64)))
    labels, attributes = label_map[row, column] - 1, output[:, row // 2, column // 2]
    lines = _fit_lines(labels, points, probability, attributes)
    if (groups := _group_fragments(lines)).max() + 1 < len(groups):
        labels = groups[labels]
        lines = _fit_lines(labels, points, probability, attributes)
    # The smallest true kernel, of a narrow lone character, covers 0.2 squared heights.
    is_large = np.bincount(labels) * geometry.KERNEL_STRIDE**2 >= 0.06 * lines.heights**2
    return lines.select((lines.scores >= min_score) & is_large)


def _fit_lines(labels: np.ndarray, points: np.ndarray, probability: np.ndarray, attributes: np.ndarray) -> TextLines:
    """One line for each label. The arguments have an entry for each kernel pixel, `attributes` along its last axis."""
    order = np.argsort(labels, kind="stable")
    labels, points, probability, attributes = labels[order], points[order], probability[order], attributes[:, order]
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    mass = np.add.reduceat(probability, starts)

    def average(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values * probability, starts, axis=-1) / mass

    center = average(points)
    points -= center[labels]
    pixel_heights = geometry.REFERENCE_HEIGHT * np.exp(attributes[geometry.LOG_HEIGHT].clip(-3, 5))
    height, shear = average(pixel_heights), average(attributes[geometry.SHEAR]).clip(-1, 1)
    direction, axis = ([1, 1j] @ average(attributes[channels]) for channels in (geometry.DIRECTION, geometry.AXIS))
    moment = average(points**2)  # its argument is twice the angle of the principal axis
    length = np.sqrt(12 * np.abs(moment)) / height
    angle, is_flat = _snap_to_page(np.angle(np.where(length > _MIN_LENGTH_FOR_FIT, moment, axis)) / 2, length)
    tangent = np.exp(1j * angle)
    agreement = (direction / tangent).real
    tangent, shear = np.where(agreement < 0, -tangent, tangent), np.where(is_flat, 0, shear)

    local = points / tangent[labels]
    along = local.real - shear[labels] * local.imag
    taper = np.where(is_flat, 0, average(along * pixel_heights) / (average(along**2) + height**2))  # perspective
    corners = []
    for extreme, sign in ((np.minimum, -1), (np.maximum, 1)):
        end = extreme.reduceat(along, starts)
        end_height = np.clip(height + taper * end, 0.6 * height, 1.6 * height)
        end += sign * (geometry.KERNEL_STRIDE / 4 + geometry.END_SHRINK * end_height)
        corners += [center + tangent * (end + side * end_height / 2 * (shear + 1j)) for side in (-sign, sign)]
    polygons = np.stack([*corners[1:], corners[0]], 1)
    return TextLines(
        np.stack([polygons.real, polygons.imag], -1).astype(np.float32),
        (mass / np.bincount(labels)).astype(np.float32),
        np.abs(agreement).clip(0, 1).astype(np.float32),
    )


def _snap_to_page(angles: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the long lines are parallel, give their angle to the short lines near it.

    Returns the angles, and which lines lie on that flat page and so have neither shear nor perspective.
    """
    is_long = lengths > _MIN_LONG_LENGTH
    if is_long.sum() >= _MIN_PAGE_LINE_COUNT:
        resultant = np.average(np.exp(4j * angles[is_long]), weights=lengths[is_long])  # modulo quarter turns
        if abs(resultant) > _MIN_PAGE_AGREEMENT:
            deviations = np.angle(np.exp(4j * angles) / resultant) / 4
            is_flat = np.abs(deviations) < _MAX_SNAP_ANGLE
            return np.where(is_flat & ~is_long, angles - deviations, angles), is_flat
    return angles, np.zeros(len(angles), bool)


def _group_fragments(lines: TextLines) -> np.ndarray:
    """A group index for each line, shared by collinear lines of similar height whose ends nearly touch."""
    corners, heights, widths = lines.polygons @ np.array([1, 1j]), lines.heights, lines.widths
    ends = np.stack([corners[:, 0] + corners[:, 3], corners[:, 1] + corners[:, 2]], 1).ravel() / 2
    outward = np.exp(1j * np.angle(ends - np.repeat(corners.mean(1), 2)))
    end, other_end = _find_nearby_pairs(ends, np.repeat(heights, 2) * 0.7)
    line, other = end // 2, other_end // 2
    offset = (ends[other_end] - ends[end]) / outward[end] / heights[line]
    is_joined = (
        (widths[line] >= widths[other])  # the longer line has the more reliable axis
        & (np.abs(offset.real) < _MAX_FRAGMENT_GAP)
        & (np.abs(offset.imag) < _MAX_FRAGMENT_OFFSET)
        & ((outward[other_end] / outward[end]).real < -0.9)
        & (np.abs(np.log(heights[line] / heights[other])) < 0.25)
    )
    groups, pairs = np.arange(len(heights)), np.stack([line, other])[:, is_joined]
    while (groups[pairs[0]] != groups[pairs[1]]).any():
        np.minimum.at(groups, pairs, groups[pairs[::-1]])
    return np.unique(groups, return_inverse=True)[1]


def _find_nearby_pairs(points: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """[2, P] indices of the complex `points` within the radius of the upper one, in both orders.

    This sweep along y takes less time than importing SciPy's k-d tree.
    """
    order = np.argsort(points.imag)
    points, radii, pairs = points[order], radii[order], [np.zeros((2, 0), int)]
    stops, active = np.searchsorted(points.imag, points.imag + radii), np.arange(len(points))
    for shift in itertools.count(1):
        if not len(active := active[active + shift < stops[active]]):
            break
        near = active[np.abs(points[active + shift] - points[active]) < radii[active]]
        pairs += [np.stack([near, near + shift]), np.stack([near + shift, near])]
    return order[np.concatenate(pairs, 1)]
