"""Test-time augmentation (TTA): further views of a low-confidence crop, and one search over all of them."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image

from grcnn import gtn
from grcnn.read.decoding.candidates import MIN_CANDIDATE_COUNT, Candidate, Search, compute_legal_mass
from grcnn.read.decoding.grammars import Grammar
from grcnn.transforms.preprocessing import Preprocessing

_HANDWRITING_TRANSFORMS = ((0.75, 0.0), (1.0, -0.3), (0.85, 0.25))  # horizontal scale and shear
_TYPICAL_PITCH = 0.55  # a character's width over the line's height
_MIN_STRETCH, _MAX_STRETCH = 1.15, 1.6  # ratios to the typical pitch
_MARGIN = 0.13  # of the height
_MIN_HUE_CONTRAST = 0.3  # the standard deviation of the hue over that of the brightness


def merge_views(searches: Sequence[Search], symbols: gtn.Symbols) -> Search:
    """Return a search whose texts have their mean probability over `searches`, one for each view.

    A text keeps the spans of the first view that finds it.
    """

    def search_views(grammar: Grammar | None, count: int, early_exit: float) -> list[Candidate]:
        if grammar is None and not early_exit:
            return max((search(None, count, 0) for search in searches), key=compute_best_probability)
        groups: dict[str, list[Candidate]] = defaultdict(list)
        total_mass = 1e-300
        for search in searches:
            candidates = search(grammar, max(count, MIN_CANDIDATE_COUNT), 1.0)
            total_mass += (mass := compute_legal_mass(candidates))
            for candidate in candidates:
                text = symbols.decode(candidate.labels)
                key = text.casefold() if grammar and grammar.ignores_case else text
                groups[key].append(candidate._replace(confidence=mass * candidate.confidence))
        merged = [
            group[0]._replace(
                confidence=sum(candidate.confidence for candidate in group) / total_mass,
                probability=sum(candidate.probability for candidate in group) / len(searches),
            )
            for group in groups.values()
        ]
        return sorted(merged, key=lambda candidate: -candidate.confidence)[:count]

    return search_views


def compute_best_probability(candidates: Sequence[Candidate]) -> float:
    return candidates[0].probability if candidates else 0.0


def create_handwriting_views(ink: np.ndarray, fixed_width: int | None = None) -> list[np.ndarray]:
    """uint8 [H, W, 1] -> a narrower view and one sheared in each direction."""
    image, views = Image.fromarray(ink[..., 0]), []
    for scale, shear in _HANDWRITING_TRANSFORMS:
        width = fixed_width or 16 * math.ceil((scale * image.width + (0.25 + abs(shear)) * image.height) / 16)
        left = (image.width - (width + shear * image.height) / scale) / 2
        matrix = (1 / scale, shear / scale, left, 0, 1, 0)
        view = image.transform((width, image.height), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)
        views.append(np.asarray(view)[..., None])
    return views


def create_print_views(
    image: Image.Image, character_count: int, preprocessing: Preprocessing, any_colors: bool
) -> list[np.ndarray]:
    """Return `image` stretched to the typical character pitch, if it differs from it.

    A network that was trained on `any_colors` gets the negative instead (padded, if it is tight), and the hue as gray.
    """
    (height, min_width), width = preprocessing.size, preprocessing.compute_width(image.height, image.width)
    stretch = min(max(_TYPICAL_PITCH * height * max(1, character_count) / width, 1 / _MAX_STRETCH), _MAX_STRETCH)
    if not any_colors or preprocessing.channels != 1:
        is_atypical = max(stretch, 1 / stretch) > _MIN_STRETCH and (stretch > 1 or width > min_width)
        return [preprocessing.prepare_image(image, stretch=stretch)] if is_atypical else []
    negative = 255 - np.asarray(image.convert("L"))
    background = np.median(np.concatenate([negative[0], negative[-1], negative[:, 0], negative[:, -1]]))
    padded = np.pad(negative, round(_MARGIN * len(negative)) * _is_tight(negative), constant_values=background)
    views = [preprocessing.prepare_image(Image.fromarray(padded), stretch=stretch)]
    if image.mode == "RGB":
        size = preprocessing.compute_width(image.height, stretch * image.width), height
        colors = np.asarray(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=3), np.float32).reshape(-1, 3)
        brightness = colors.mean(1, keepdims=True)
        chroma = colors - brightness
        chroma -= chroma.mean(0)
        hue = chroma @ np.linalg.eigh(chroma.T @ chroma)[1][:, -1]
        if hue.std() > max(_MIN_HUE_CONTRAST * brightness.std(), 2):
            views.append((25 + 200 * (hue - hue.min()) / np.ptp(hue)).astype(np.uint8).reshape(height, -1, 1))
    return views


def _is_tight(pixels: np.ndarray) -> bool:
    """Return whether the text reaches the top or bottom edge."""
    row_contrast, edge = pixels.std(1), max(1, len(pixels) // 12)
    return bool(max(row_contrast[:edge].mean(), row_contrast[-edge:].mean()) > 0.6 * row_contrast.max())
