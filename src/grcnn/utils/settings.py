"""Settings from TOML files, `KEY=VALUE` strings or Python, validated against the struct that they override."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from grcnn.errors import UsageError, format_suggestion
from grcnn.utils.text import read_text

_SECTIONS = ("model", "recipe")
_BUDGET_KEYS = ("epochs", "minutes")
_MAX_FILE_BYTES = 5_000_000
# tomllib's memory is quadratic in the number of parts of a dotted key.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}""")
_LIST_ITEM = re.compile(r"""\s*+("[^"]*"|'[^']*'|[^,]*)\s*(?:,|$)""")
_BRACKETED = re.compile(r"""\[((?:"[^"]*"|'[^']*'|[^][])*+)\]|\(((?:"[^"]*"|'[^']*'|[^()])*+)\)""")


def decode_toml(text: str) -> dict[str, Any]:
    """Raises `ValueError` or `RecursionError` with the cause."""
    if _DEEP_KEY.search(text):
        raise ValueError("a key has more than the limit of 100 dotted parts")
    return tomllib.loads(text)


def read_settings(path: Path) -> dict[str, Any]:
    try:
        return flatten_settings(decode_toml(read_text(path, _MAX_FILE_BYTES)))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML ({error}); expected lines such as lr = 0.02") from error


def merge_settings(
    file: str | os.PathLike[str] | None, settings: Mapping[str, Any] | None, arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Keyword `arguments` that are not None override `settings`, which override the TOML `file`."""
    given = {name: value for name, value in arguments.items() if value is not None}
    merged: dict[str, Any] = {}
    for layer in (read_settings(Path(file)) if file else {}, flatten_settings(settings or {}), given):
        if layer.keys() & _BUDGET_KEYS:  # a later budget replaces an earlier one of either kind
            merged = {key: value for key, value in merged.items() if key not in _BUDGET_KEYS}
        merged |= layer
    return merged


def parse_assignments(assignments: Iterable[str], struct_types: Iterable[type[msgspec.Struct]]) -> dict[str, Any]:
    """Parse each `KEY=VALUE` by the type that `KEY` has in `struct_types`. Scalars stay text for `apply_overrides`."""
    fields = [field for struct_type in struct_types for field in msgspec.structs.fields(struct_type)]
    settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UsageError(f"a setting must be written as KEY=VALUE, got {assignment!r}")
        name = _normalize_key(key.strip())
        declared = [_list_alternatives(inspect.type_info(field.type)) for field in fields if field.name == name]
        # In `KEY = VALUE`, the spaces are not part of the value.
        settings[name] = _parse_value(text.strip() if key.endswith(" ") else text, set().union(*declared))
    return settings


def _list_alternatives(info: inspect.Type) -> set[type[inspect.Type]]:
    if isinstance(info, inspect.UnionType):
        return set().union(*map(_list_alternatives, info.types))
    return {type(info)}


def _parse_value(text: str, types: set[type[inspect.Type]]) -> str | list[str] | None:
    if inspect.NoneType in types and text.strip().lower() in ("none", "null"):
        return None
    if not types & {inspect.TupleType, inspect.VarTupleType, inspect.ListType}:
        return _unquote(text if inspect.StrType in types else text.strip())
    brackets = _BRACKETED.fullmatch(text := text.strip())
    content = (brackets[1] or brackets[2] or "") if brackets else text
    items = [_unquote(item.strip()) for item in _LIST_ITEM.findall(content) if item.strip()]
    return items[0] if len(items) == 1 and not (brackets or text.endswith(",")) else items


def _unquote(text: str) -> str:
    return text[1:-1] if re.fullmatch(r""""[^"]*"|'[^']*'""", text) else text


def flatten_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Keys are unique across model and recipe, so a `[model]` table or `model.` prefix is optional."""
    flat = {}
    for key, value in settings.items():
        if key in _SECTIONS and isinstance(value, Mapping):
            flat.update(flatten_settings(value))
        else:
            flat[_normalize_key(key)] = value
    return flat


def _normalize_key(key: str) -> str:
    section, _, name = key.partition(".")
    return (name if name and section in _SECTIONS else key).replace("-", "_")


def validate_setting_names(names: Iterable[str], valid_names: list[str]) -> None:
    for name in names:
        if name not in valid_names:
            choices = ", ".join(sorted(valid_names))
            raise UsageError(f"unknown setting {name}{format_suggestion(name, valid_names)}; choose from {choices}")


def filter_settings(struct_type: type[msgspec.Struct], settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key in struct_type.__struct_fields__}


def apply_overrides[S: msgspec.Struct](defaults: S, overrides: Mapping[str, Any]) -> S:
    """Return a validated copy of `defaults` with `overrides` applied."""
    validate_setting_names(overrides, list(defaults.__struct_fields__))
    values = msgspec.structs.asdict(defaults)
    for key, value in overrides.items():
        if isinstance(values[key], tuple) and isinstance(value, str | Path | int | float):
            value = [value]
        if isinstance(value, list | tuple) and any(isinstance(item, os.PathLike) for item in value):
            value = [str(item) for item in value]
        values[key] = value
    try:
        return msgspec.convert(values, type(defaults), strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"invalid setting: {str(error).replace('`$.', '`')}") from error
