"""The schema of `fields`: the named regions of a form, and each one's grammar."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, overload

import msgspec

from grcnn.errors import InputError
from grcnn.utils.settings import decode_toml
from grcnn.utils.text import read_text

MAX_FIELD_COUNT, MAX_FORM_BYTES = 10_000, 5_000_000
Length = Annotated[float, msgspec.Meta(ge=1e-3, lt=1e9)]
Coordinate = Annotated[float, msgspec.Meta(gt=-1e9, lt=1e9)]
FileName = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")]


class FieldGrammar(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    pattern: str | None = None
    lexicon: FileName | Annotated[list[str], msgspec.Meta(min_length=1)] | None = None  # a file, or the words
    amounts: str | None = None
    decimals: int | None = None


class Field(FieldGrammar, frozen=True, kw_only=True):
    box: tuple[Coordinate, Coordinate, Coordinate, Coordinate]  # left, top, right, bottom

    def __post_init__(self) -> None:
        if self.box[2] <= self.box[0] or self.box[3] <= self.box[1]:
            raise ValueError(f"the box of {self.name} is empty; write it as left, top, right, bottom")


class Form(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    fields: Annotated[list[Field], msgspec.Meta(min_length=1, max_length=MAX_FIELD_COUNT)]
    size: tuple[Length, Length] | None = None  # of the page that the boxes were measured on; None: of each scan


@overload
def read_form(source: Any) -> Form: ...
@overload
def read_form[F: msgspec.Struct](source: Any, form_type: type[F]) -> F: ...
def read_form(source: Any, form_type: Any = Form) -> Any:
    """`source` is a TOML or JSON file, or its content. Fields are a list, or a table by name.

    The paths of a field's `lexicon`, and of a `template` if `form_type` has one, are relative to the file.
    """
    content, name, directory = source, "fields", Path()
    try:
        if isinstance(source, str | os.PathLike):
            name, directory, content = os.fspath(source), Path(source).parent, _decode_file(Path(source))
        if not isinstance(content, Mapping):
            content = {"fields": content}
        elif "fields" not in content:
            names = set(form_type.__struct_fields__)
            options = {key: value for key, value in content.items() if key in names and not isinstance(value, Mapping)}
            content = {"fields": {key: value for key, value in content.items() if key not in options}} | options
        if isinstance(table := content["fields"], Mapping):
            rows = [{"name": key, **(row if isinstance(row, Mapping) else {"box": row})} for key, row in table.items()]
            content = {**content, "fields": rows}
        form = msgspec.convert(content, form_type)
    except msgspec.ValidationError as error:
        cause = re.sub(r"\$\.fields\[(\d+)\]", lambda match: _get_field_name(content, int(match[1])), str(error))
        hint = "a field has a box = [left, top, right, bottom] and a grammar; in OCR, a label may replace the box"
        raise InputError(f"{name}: {cause}; {hint}") from error
    fields = [_resolve_path(field, "lexicon", directory) for field in form.fields]
    return _resolve_path(msgspec.structs.replace(form, fields=fields), "template", directory)


def _resolve_path[S: msgspec.Struct](struct: S, attribute: str, directory: Path) -> S:
    path = getattr(struct, attribute, None)
    return msgspec.structs.replace(struct, **{attribute: str(directory / path)}) if isinstance(path, str) else struct


def _decode_file(path: Path) -> Any:
    text = read_text(path, MAX_FORM_BYTES)
    try:
        return msgspec.json.decode(text) if path.suffix.lower() == ".json" else decode_toml(text)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        hint = "it must be TOML or JSON, with each \\ within double quotes doubled"
        raise InputError(f"{path}: {error}; {hint}") from error


def _get_field_name(content: Mapping[str, Any], index: int) -> str:
    field = content["fields"][index]
    return str((isinstance(field, Mapping) and field.get("name")) or f"field {index + 1}")
