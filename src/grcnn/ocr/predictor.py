"""The OCR pipeline: from files to pages of text."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from grcnn.errors import InputError, UsageError
from grcnn.ocr.document import Page, Word
from grcnn.ocr.geometry import estimate_text_angle, find_covered, get_heights, slice_quad, to_polygon
from grcnn.ocr.reading_order import arrange_blocks
from grcnn.ocr.recognition import recognize_page_lines, recognize_quads
from grcnn.ocr.rules import find_rules
from grcnn.ocr.sources import PageContent, PageSource, iter_pages
from grcnn.ocr.text_layer import TextLayer, select_text_layer
from grcnn.ocr.words import RecognizedLine
from grcnn.runtime.predictor import Failure

if TYPE_CHECKING:
    from grcnn.detect_text.predictor import TextDetector
    from grcnn.ocr.fields.extraction import FieldExtractor
    from grcnn.read.predictor import TextPredictor

MAX_LINES = 20_000  # on a page
_PREVIEW_DPI, _MIN_PREVIEW_SIDE = 150, 1600


@dataclass(frozen=True, kw_only=True)
class OcrOptions:
    """From `OcrPipeline.create_options`."""

    force_ocr: bool = False
    min_confidence: float | None = None
    field_extractor: FieldExtractor | None = None


class OcrPipeline:
    """Call it with paths, directories, PIL images, arrays or file contents as `bytes`. Threads may share it."""

    def __init__(self, detector: TextDetector, recognizer: TextPredictor) -> None:
        self.detector, self.recognizer = detector, recognizer

    def __call__(self, inputs: Any, **options: Any) -> list[Page]:
        """A `Page` for each page, with the options of `stream`. A page that cannot be read raises `InputError`."""
        pages = []
        for result in self.stream(inputs, **options):
            if isinstance(result, Failure):
                raise InputError(result.error)
            pages.append(result)
        return pages

    def stream(
        self,
        inputs: Any,
        *,
        pages: str | Iterable[int] | None = None,
        fields: Any = None,
        force_ocr: bool = False,
        min_confidence: float | None = None,
    ) -> Iterator[Page | Failure]:
        """Yield one page at a time, and a `Failure` for each page or file that cannot be read.

        `pages` has page numbers from 1, as "1-3,7" or a list. `fields` is a TOML or JSON file, or a dict.
        `force_ocr` ignores the text layer of a PDF. Words under `min_confidence` are dropped, and fields rejected.
        """
        options = self.create_options(fields=fields, force_ocr=force_ocr, min_confidence=min_confidence)
        return (self.read_page(source, options) for source in iter_pages(inputs, pages))

    def create_options(
        self, *, fields: Any = None, force_ocr: bool = False, min_confidence: float | None = None
    ) -> OcrOptions:
        """Validate the options and compile the grammars. No file is opened unless `fields` itself is a path."""
        if min_confidence is not None and not (isinstance(min_confidence, Real) and 0 <= min_confidence <= 1):
            raise UsageError(f"`min_confidence` must be in [0, 1], got {min_confidence!r}")
        extractor = None
        if fields is not None:
            from grcnn.ocr.fields.extraction import FieldExtractor  # which imports SciPy
            from grcnn.ocr.fields.schema import load_form

            extractor = FieldExtractor(load_form(fields), self.recognizer, min_confidence)
        return OcrOptions(force_ocr=force_ocr, min_confidence=min_confidence, field_extractor=extractor)

    def read_page(self, source: PageSource, options: OcrOptions | None = None) -> Page | Failure:
        """Read one page from `iter_pages`."""
        try:
            return self._read_page(source, options or OcrOptions())
        except InputError as error:
            message = str(error) if str(error).startswith(source.name) else f"{source.name}: {error}"
        except MemoryError:
            message = f"{source.name}: out of memory; reduce the page's resolution"
        return Failure(source.name, message)

    def _read_page(self, source: PageSource, options: OcrOptions) -> Page:
        content = source.load()
        render = cache(content.render)
        if options.force_ocr or not content.words:
            layer, gray = TextLayer([], False), np.asarray(render().convert("L"))
        else:
            layer, gray = self._read_text_layer(content)
        recognized = [] if layer.is_complete else self._recognize_image(render(), content.aspect_ratio, layer.lines)
        lines = layer.lines + [line.words for line in recognized]
        quads = np.array([word.polygon for line in lines for word in line])
        degrees = math.degrees(angle := estimate_text_angle(quads))
        rules = find_rules(gray, content.size, angle, float(np.median(get_heights(quads)))) if lines else None
        quarter_turns = round(degrees / 90)
        page = Page(
            input=source.input,
            page_index=source.page_index,
            width=content.size[0],
            height=content.size[1],
            dpi=content.dpi,
            orientation=quarter_turns % 4 * 90,
            skew=round(degrees - 90 * quarter_turns, 2) + 0.0,
            blocks=arrange_blocks(lines, rules),
        )
        if options.field_extractor:
            frames = {word: frames for line in recognized for word, frames in zip(*line, strict=True)}
            page = replace(page, fields=options.field_extractor.extract_fields(page, frames, render))
        if min_confidence := options.min_confidence:
            kept = [[word for word in line if word.confidence >= min_confidence] for line in lines]
            page = replace(page, blocks=arrange_blocks(kept, rules))
        return page

    def _read_text_layer(self, content: PageContent) -> tuple[TextLayer, np.ndarray]:
        """The usable words, and the gray preview of the page that they were checked against."""
        scale = min(max(_PREVIEW_DPI / content.dpi[0] if content.dpi else 1, _MIN_PREVIEW_SIDE / max(content.size)), 2)
        size = max(round(content.size[0] * scale), 1), max(round(content.size[1] * scale), 1)
        preview = np.asarray(content.render(size, grayscale=True))
        recognize = partial(recognize_quads, self.recognizer, preview, refine=False)
        return select_text_layer(content.words, preview, scale, recognize), preview

    def _recognize_image(
        self, image: Image.Image, aspect_ratio: float, known_lines: list[list[Word]]
    ) -> list[RecognizedLine]:
        """The text of `image` that `known_lines` do not hold. `aspect_ratio` is that of its pixels."""
        size = np.array(image.size)
        if aspect_ratio != 1:
            square_size = np.rint(size * (max(1 / aspect_ratio, 1), max(aspect_ratio, 1))).astype(int).tolist()
            image = image.resize(square_size, Image.Resampling.BICUBIC)
        detections = self.detector.detect_lines(np.asarray(image))
        if (line_count := len(detections.polygons)) > MAX_LINES:
            raise InputError(f"{line_count:,} text lines, over the limit of {MAX_LINES:,} on a page; split the page")
        known = np.array([word.polygon for line in known_lines for word in line])
        if len(known):
            is_new = [not _is_line_covered(quad, known) for quad in detections.polygons]
            detections = detections.select(np.flatnonzero(is_new))
        lines = []
        for line in recognize_page_lines(self.recognizer, np.asarray(image.convert("L")), detections):
            word_quads = (np.array([word.polygon for word in line.words]) * (size / image.size)).clip(0, size)
            if len(indices := np.flatnonzero(find_covered(word_quads, known) < 0)):
                words = [replace(line.words[index], polygon=to_polygon(word_quads[index])) for index in indices]
                lines.append(RecognizedLine(words, [line.frames[index] for index in indices]))
        return lines


def _is_line_covered(quad: np.ndarray, known: np.ndarray) -> bool:
    """Whether the `known` words leave no gap in the line that is wider than a space."""
    width, height = np.linalg.norm(quad[[1, 3]] - quad[0], axis=1)
    steps = np.linspace(0, 1, min(round(3 * width / max(height, 1)), 600) + 2)
    nearby = known[((known.max(1) >= quad.min(0)) & (known.min(1) <= quad.max(0))).all(1)]
    slices = np.array([slice_quad(quad, start, end) for start, end in pairwise(steps)])
    is_missing = find_covered(slices, nearby) < 0
    return not is_missing.all() and not (is_missing[1:] & is_missing[:-1]).any()
