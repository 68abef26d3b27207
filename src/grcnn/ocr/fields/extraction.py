"""Extraction of a form's fields from a page that has been read."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from grcnn import gtn
from grcnn.errors import InputError
from grcnn.io.images import InMemoryImage, list_pages
from grcnn.ocr.document import FieldResult, Page, Word
from grcnn.ocr.fields.alignment import Template, get_upright_homography, transform_points, warp_to_form
from grcnn.ocr.fields.candidates import (
    LabelMatch,
    Region,
    Rows,
    find_labels,
    is_same_phrase,
    join_tokens,
    tokenize_page,
)
from grcnn.ocr.fields.lattices import RegionDecoder
from grcnn.ocr.fields.schema import PageField, PageForm
from grcnn.ocr.fields.search import search_field
from grcnn.ocr.geometry import box_to_quad, get_angles, get_enclosing_quad, to_polygon
from grcnn.ocr.words import WordFrames
from grcnn.read.decoding.constraints import Constraints, GrammarCache
from grcnn.read.forms.schema import FieldGrammar
from grcnn.read.recognizers.form import get_field_grammar

if TYPE_CHECKING:
    from grcnn.read.predictor import TextPredictor

DEFAULT_MIN_CONFIDENCE = 0.5
_DEFAULT_CONSTRAINTS = Constraints(lm_weight=0.5, decimals=2)


class FieldExtractor:
    """Holds the compiled grammars and the template's features. `min_confidence` is for fields that set none."""

    def __init__(self, form: PageForm, recognizer: TextPredictor, min_confidence: float | None = None) -> None:
        self._form, self._recognizer = form, recognizer
        self._min_confidence = DEFAULT_MIN_CONFIDENCE if min_confidence is None else min_confidence
        cache = GrammarCache(recognizer.symbols)
        self._grammars = {field.name: get_field_grammar(field, cache, _DEFAULT_CONSTRAINTS) for field in form.fields}
        self._template = None if form.template is None else Template(list_pages(Path(form.template))[0].decode())
        if self._template and not self._template.has_features:
            raise InputError(f"{form.template}: the template has too little print to align a page to")

    def extract_fields(
        self, page: Page, frames: Mapping[Word, WordFrames], render: Callable[[], Image.Image]
    ) -> dict[str, FieldResult]:
        """`frames` has the recognizer's output for the words of `page`, and `render` returns its image."""
        rows = tokenize_page(page)
        try:
            results = self._search_fields([field for field in self._form.fields if not field.box], rows, frames)
            if boxed := [field for field in self._form.fields if field.box]:
                results |= self._read_boxes(boxed, page, rows, frames, render())
        except gtn.GraphError as error:
            raise InputError(f"fields: {error}") from error
        return {field.name: self._apply_threshold(field, results[field.name]) for field in self._form.fields}

    def _apply_threshold(self, field: PageField, result: FieldResult) -> FieldResult:
        threshold = self._min_confidence if field.min_confidence is None else field.min_confidence
        if not result.rejected and result.confidence < threshold:
            result = replace(result, reason="low confidence")
        return replace(result, value=None) if result.rejected else result

    def _search_fields(
        self, fields: list[PageField], rows: Rows, frames: Mapping[Word, WordFrames]
    ) -> dict[str, FieldResult]:
        """The labels of all `fields` compete, so that "due date" is not also a "date"."""
        phrases = list(dict.fromkeys(label for field in fields for label in field.labels))
        regions = [match.region for match in find_labels(rows, phrases)]
        results = {}
        for field in fields:
            matches: list[LabelMatch] | None = None
            other_labels: list[Region] = []
            if field.labels:
                candidates = find_labels(rows, field.labels + field.excluded_labels)
                excluded = [match.region for match in candidates if match.label_index >= len(field.labels)]
                matches = [
                    match
                    for match in candidates
                    if not any(region.contains(match.region) for region in regions)
                    and not any(is_same_phrase(rows, region, match.region) for region in excluded)
                ]
                field_regions = {match.region for match in matches}
                other_labels = list({*regions, *(match.region for match in candidates)} - field_regions)
            grammar = self._grammars[field.name]
            decoder = RegionDecoder(self._recognizer.symbols, frames, grammar) if grammar else None
            prefer = field.prefer or ("largest" if field.labels and field.has_amounts else None)
            results[field.name] = search_field(rows, decoder, matches, other_labels, prefer)
        return results

    def _read_boxes(
        self, fields: list[PageField], page: Page, rows: Rows, frames: Mapping[Word, WordFrames], image: Image.Image
    ) -> dict[str, FieldResult]:
        homography: np.ndarray | None
        if self._template:
            homography, size = self._template.estimate_homography(image), self._template.size
        else:
            homography, size = get_upright_homography(page)
        if homography is None:
            return {field.name: FieldResult(None, None, 0.0, "page does not match the template") for field in fields}
        box_scale = np.divide(size, self._form.size or size)
        quads = {field.name: box_to_quad(*field.box or ()) * box_scale for field in fields}
        polygons = {name: to_polygon(transform_points(quad, homography)) for name, quad in quads.items()}
        inverse, pixel_fields = np.linalg.inv(homography), []
        results: dict[str, FieldResult] = {}
        centers = [transform_points(np.array([token.quad.mean(0) for token in row]), inverse) for row in rows]
        for field in fields:
            top_left, bottom_right = quads[field.name][[0, 2]]
            masks = [((top_left <= row) & (row <= bottom_right)).all(1) for row in centers]
            inside = [
                [t for t, is_inside in zip(*pair, strict=True) if is_inside] for pair in zip(rows, masks, strict=True)
            ]
            inside = [row for row in inside if row]
            tokens = [token for row in inside for token in row]
            is_text_layer = bool(tokens) and all(token.word.source == "pdf" for token in tokens)
            if field.labels or (is_text_layer and self._grammars[field.name]):
                results |= self._search_fields([field], inside, frames)
            elif is_text_layer:
                text = " ".join(map(join_tokens, inside))
                quad = get_enclosing_quad(np.array([token.quad for token in tokens]), float(get_angles(tokens[0].quad)))
                results[field.name] = FieldResult(text, text, 1.0, None, to_polygon(quad))
            else:
                pixel_fields.append(field)
        if pixel_fields:
            # The form recognizer removes the lines, boxes and combs that would disturb the page's own reading.
            specifications = [
                {key: getattr(field, key) for key in FieldGrammar.__struct_fields__}
                | {"box": quads[field.name][[0, 2]].ravel().tolist()}
                for field in pixel_fields
            ]
            aligned = InMemoryImage(warp_to_form(image, homography, size), "fields")
            for field, reading in zip(pixel_fields, self._recognizer(aligned, fields=specifications), strict=True):
                value = reading.text if reading.value is None else reading.value
                confidence = round(reading.confidence, 4)
                results[field.name] = FieldResult(reading.text, value, confidence, reading.reason, polygons[field.name])
        return results
