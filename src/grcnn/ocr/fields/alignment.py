"""Alignment of a page to the form on which its boxes were measured."""

import math

import cv2
import numpy as np
from PIL import Image

from grcnn.ocr.document import Page
from grcnn.ocr.geometry import rotate_points

_FEATURE_SIDE, _MAX_FEATURE_COUNT = 1200, 3000
_MAX_DISTANCE_RATIO = 0.8  # Lowe's test, between the best and the second match
_MIN_INLIER_COUNT, _MIN_INLIER_FRACTION = 15, 0.2
_MAX_REPROJECTION_ERROR = 3.0  # pixels, at `_FEATURE_SIDE`


class Template:
    """The SIFT features of a blank or filled copy of a form."""

    def __init__(self, image: Image.Image) -> None:
        self.size = image.size
        self._points, self._descriptors, _ = _extract_features(image)

    @property
    def has_features(self) -> bool:
        return len(self._points) >= _MIN_INLIER_COUNT

    def estimate_homography(self, image: Image.Image) -> np.ndarray | None:
        """The [3, 3] matrix from the template's pixels to those of `image`; None if `image` is another form."""
        points, descriptors, scale = _extract_features(image)
        if len(points) < _MIN_INLIER_COUNT:
            return None
        pairs = cv2.BFMatcher().knnMatch(self._descriptors, descriptors, k=2)
        # One match for each point of the page, or a repeated letter could collapse the estimate.
        matches = {a.trainIdx: a.queryIdx for a, b in pairs if a.distance < _MAX_DISTANCE_RATIO * b.distance}
        if len(matches) < _MIN_INLIER_COUNT:
            return None
        source, target = self._points[list(matches.values())], points[list(matches)]
        homography, inliers = cv2.findHomography(source, target, cv2.USAC_MAGSAC, _MAX_REPROJECTION_ERROR / scale)
        if homography is None or inliers.sum() < max(_MIN_INLIER_COUNT, _MIN_INLIER_FRACTION * len(matches)):
            return None
        # A logo or a heading that two forms share covers a small part of the template only.
        matched_area = cv2.contourArea(cv2.convexHull(source[inliers.ravel() > 0]))
        return homography if matched_area >= 0.25 * cv2.contourArea(cv2.convexHull(self._points)) else None


def _extract_features(image: Image.Image) -> tuple[np.ndarray, np.ndarray, float]:
    """The [N, 2] keypoints in pixels of `image`, their descriptors, and the scale at which they were found."""
    scale = _FEATURE_SIDE / max(image.size)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    gray = np.asarray(image.convert("L").resize(size, Image.Resampling.BILINEAR))
    keypoints, descriptors = cv2.SIFT.create(_MAX_FEATURE_COUNT).detectAndCompute(gray, None)
    return np.array([keypoint.pt for keypoint in keypoints], np.float32).reshape(-1, 2) / scale, descriptors, scale


def get_upright_homography(page: Page) -> tuple[np.ndarray, tuple[int, int]]:
    """Without a template: the rotation about the center from the upright page to the input, and the upright size."""
    size = (page.height, page.width) if page.orientation % 180 else (page.width, page.height)
    rotation = rotate_points(np.eye(2), math.radians(page.orientation + page.skew)).T
    offset = np.array([page.width, page.height]) / 2 - rotation @ np.array(size) / 2
    return np.vstack([np.column_stack([rotation, offset]), [0, 0, 1]]), size


def transform_points(points: np.ndarray, homography: np.ndarray) -> np.ndarray:
    projected = points @ homography[:, :2].T + homography[:, 2]
    return projected[..., :2] / projected[..., 2:]


def warp_to_form(image: Image.Image, homography: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """`image` in the frame of the form, in gray."""
    gray = image.convert("L")
    coefficients = (homography / homography[2, 2]).ravel()[:8].tolist()
    background = int(np.argmax(gray.histogram()))
    return gray.transform(
        size, Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BICUBIC, fillcolor=background
    )
