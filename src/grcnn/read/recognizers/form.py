"""Reads the named fields of a form, each under its own grammar."""

from typing import Any

from grcnn.errors import InputError, UsageError
from grcnn.io.images import ImageSource, InMemoryImage
from grcnn.read.decoding.constraints import Constraints, GrammarCache, create_cache_key
from grcnn.read.decoding.grammars import Grammar
from grcnn.read.forms.field_extraction import extract_fields
from grcnn.read.forms.schema import FieldGrammar, read_form
from grcnn.read.recognizers.base import DecodingOptions, LineRecognizer
from grcnn.read.results import Reading, build_reading


class FormRecognizer:
    def __init__(self, recognizer: LineRecognizer, fields: Any, grammars: GrammarCache, defaults: Constraints) -> None:
        self._recognizer, self._form = recognizer, read_form(fields)
        self._grammars = [get_field_grammar(field, grammars, defaults) for field in self._form.fields]

    def recognize_fields(
        self, page: ImageSource, options: DecodingOptions, min_confidence: float
    ) -> list[Reading | InputError]:
        """Return a result for each field, or one error for the page."""
        try:
            crops = list(extract_fields(page.decode(), self._form, page.name))
        except InputError as error:
            return [error]
        images = [InMemoryImage(crop.image, page.name) for crop in crops]
        recognitions = self._recognizer.recognize_batch(images, self._grammars, options)
        results: list[Reading | InputError] = []
        for field, crop, recognition in zip(self._form.fields, crops, recognitions, strict=True):
            if isinstance(recognition, InputError):
                results.append(InputError(f"the field {field.name} of {recognition}"))
                continue
            recognition = recognition._replace(page_box=crop.box)
            reading = build_reading(page.name, recognition, self._recognizer.symbols, min_confidence)
            results.append(reading.as_field(field.name, crop.columns, overflows=crop.overflows))
        return results


def get_field_grammar(field: FieldGrammar, grammars: GrammarCache, defaults: Constraints) -> Grammar | None:
    """A field's own lexicon, pattern or amounts replace all of those in `defaults`."""
    constraints = defaults
    if field.lexicon or field.pattern or field.amounts:
        lexicon = create_cache_key(field.lexicon)
        constraints = Constraints(defaults.lm_weight, defaults.decimals, lexicon, field.pattern, field.amounts)
    if field.decimals is not None:
        constraints = constraints._replace(decimals=field.decimals)
    try:
        return grammars.get_grammar(constraints)
    except UsageError as error:
        raise UsageError(f"the field {field.name}: {error}") from error
