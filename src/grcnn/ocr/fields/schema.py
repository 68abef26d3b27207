"""The fields file of `grcnn ocr`: that of `grcnn predict`, with labels, grammar-only fields and a template."""

import os
from typing import Annotated, Any, Literal

import msgspec

from grcnn.errors import InputError
from grcnn.read.forms.schema import MAX_FIELD_COUNT, Coordinate, FieldGrammar, FileName, Form, read_form

Phrase = Annotated[str, msgspec.Meta(pattern=r"\S", max_length=200)]
Phrases = Annotated[list[Phrase], msgspec.Meta(min_length=1, max_length=200)]


class PageField(FieldGrammar, frozen=True, kw_only=True, forbid_unknown_fields=True):
    box: tuple[Coordinate, Coordinate, Coordinate, Coordinate] | None = None  # left, top, right, bottom
    label: Phrase | Phrases | None = None
    exclude: Phrase | Phrases | None = None
    prefer: Literal["first", "last", "largest", "final", "none"] | None = None
    min_confidence: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None

    def __post_init__(self) -> None:
        if self.box and (self.box[2] <= self.box[0] or self.box[3] <= self.box[1]):
            raise ValueError(f"the box of {self.name} is empty; write it as left, top, right, bottom")
        if not (self.box or self.label or self.pattern or self.lexicon or self.has_amounts):
            raise ValueError(f"{self.name} needs a box, a label, or a grammar: pattern, lexicon or amounts")
        if self.exclude and not self.label:
            raise ValueError(f"exclude of {self.name} needs a label")
        if self.prefer in ("largest", "final") and not self.has_amounts:
            raise ValueError(f"prefer = {self.prefer!r} of {self.name} needs amounts")

    @property
    def has_amounts(self) -> bool:
        return self.amounts not in (None, "none")

    @property
    def labels(self) -> list[str]:
        return [self.label] if isinstance(self.label, str) else self.label or []

    @property
    def excluded_labels(self) -> list[str]:
        return [self.exclude] if isinstance(self.exclude, str) else self.exclude or []


class PageForm(Form, frozen=True, kw_only=True, forbid_unknown_fields=True):
    fields: Annotated[list[PageField], msgspec.Meta(min_length=1, max_length=MAX_FIELD_COUNT)]  # type: ignore[assignment]
    template: FileName | None = None


def load_form(source: Any) -> PageForm:
    """Only a file may name other files, so a dict from an untrusted client is safe."""
    form = read_form(source, form_type=PageForm)
    names_files = form.template is not None or any(isinstance(field.lexicon, str) for field in form.fields)
    if names_files and not isinstance(source, str | os.PathLike):
        raise InputError("fields: only a local fields file may name a template or a lexicon file; list the words")
    if len({field.name for field in form.fields}) < len(form.fields):
        raise InputError("fields: two fields have the same name")
    return form
