"""The page and scene generator."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from grcnn.detect_text.annotations import AnnotatedImage
from grcnn.detect_text.generator.backgrounds import Backgrounds
from grcnn.detect_text.generator.degradations import photograph_scene, print_sheet
from grcnn.detect_text.generator.layouts import PageLayout
from grcnn.detect_text.generator.sampling import Sampler
from grcnn.detect_text.generator.scanned_lines import ScannedLines
from grcnn.detect_text.generator.scenes import Scene
from grcnn.detect_text.generator.sheet import Sheet
from grcnn.detect_text.generator.texts import TextSource
from grcnn.detect_text.generator.typesetting import Typesetter
from grcnn.errors import InputError, UsageError

_PROCESS_WEIGHTS: dict[str, dict[str, float]] = {
    "form": {"copier": 6, "scanner": 2.5, "digital": 1.5},
    "receipt": {"thermal": 7, "scanner": 1, "copier": 1, "digital": 0.7},
    "article": {"digital": 4, "scanner": 3, "copier": 3},
}
_MIN_HEIGHT_OVER_BLUR = 7.5  # a line of fewer blur sigmas is illegible


class PageGeneratorSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    fonts: tuple[str, ...] = ()  # files or directories; empty: the system's and matplotlib's DejaVu
    backgrounds: tuple[str, ...] = ()  # photographs without text, or directories of them; empty: procedural
    text_files: tuple[str, ...] = ()  # UTF-8 prose; empty: pseudo-words
    handwritten_lines: tuple[str, ...] = ()  # directories of scanned lines; empty: handwriting fonts only
    scene_fraction: float = 0.5  # of the images; the others are documents


class PageGenerator:
    """Each image follows from the settings and the arguments of `generate_image` alone."""

    def __init__(self, settings: PageGeneratorSettings) -> None:
        if not 0 <= settings.scene_fraction <= 1:
            raise UsageError(f"scene_fraction must be in [0, 1], got {settings.scene_fraction!r}")
        self.settings = settings
        self._typesetter = Typesetter(settings.fonts)
        self._backgrounds = Backgrounds(settings.backgrounds)
        self._scans = ScannedLines(settings.handwritten_lines)
        try:
            corpus = " ".join(Path(name).expanduser().read_text("utf-8-sig") for name in settings.text_files)
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"text_files={list(settings.text_files)} must be UTF-8 text files: {error}") from error
        self._texts = TextSource(corpus.split())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.settings,)

    def generate_image(self, seed: int | str, size: int = 768) -> AnnotatedImage:
        rng = Sampler(f"page {seed}")
        is_scene = rng.bernoulli(self.settings.scene_fraction)
        image, lines, blur_sigma = self._draw_scene(rng, size) if is_scene else self._draw_document(rng, size)
        polygons = np.array(lines, np.float32).reshape(-1, 4, 2)
        polygons = polygons[((polygons.max(1) > 0) & (polygons.min(1) < size)).all(1)]
        heights = np.linalg.norm(polygons[:, 3] - polygons[:, 0], axis=1)
        return AnnotatedImage(image, polygons, heights < max(_MIN_HEIGHT_OVER_BLUR * blur_sigma, 5))

    def _draw_document(self, rng: Sampler, size: int) -> tuple[np.ndarray, list[np.ndarray], float]:
        kind = rng.choose_weighted({"form": 4.5, "receipt": 3.2, "article": 2.3})
        height = rng.log_uniform(9, 22) if rng.bernoulli(0.55 if kind == "receipt" else 0.8) else rng.uniform(20, 42)
        supersampling = 2 if height < 18 else 1
        sheet = Sheet(rng, self._typesetter, size * supersampling)
        if not rng.bernoulli(0.02):
            PageLayout(sheet, self._texts, self._backgrounds, self._scans, kind, height * supersampling).fill_sheet()
        image = print_sheet(rng, sheet, size, height * supersampling, rng.choose_weighted(_PROCESS_WEIGHTS[kind]))
        polygons = [polygon / supersampling for polygon in sheet.polygons]
        if height < 12 or not rng.bernoulli(0.18):
            return image, polygons, 0.0
        scene = Scene(rng, self._typesetter, self._texts, self._backgrounds, size)
        scene.add_page(image, np.clip(np.array(polygons, np.float32), -2, size + 2))
        return photograph_scene(rng, scene.image, rng.uniform(0.3, height / 16)), scene.polygons, 0.0

    def _draw_scene(self, rng: Sampler, size: int) -> tuple[np.ndarray, list[np.ndarray], float]:
        scene = Scene(rng, self._typesetter, self._texts, self._backgrounds, size)
        for _ in range(rng.choice((0, 2, 4, 9))):
            scene.add_clutter()
        sign_count = 0 if rng.bernoulli(0.06) else max(round(rng.uniform(12, 38) * (size / 768) ** 2), 1)
        heights = [
            rng.log_uniform(12, 48) if rng.bernoulli(0.975) else rng.log_uniform(48, 180) for _ in range(sign_count)
        ]
        for height in sorted(heights, reverse=True):
            scene.add_sign(min(height, size / 3))
        blur_sigma = rng.log_uniform(0.55, 2.5)
        return photograph_scene(rng, scene.image, blur_sigma), scene.polygons, blur_sigma
