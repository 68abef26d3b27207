"""Deciding which columns of a label list hold the path, the label and the split."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from grcnn.errors import InputError, format_list
from grcnn.io.annotations.label_rows import Row
from grcnn.io.directories import SPLIT_NAMES, parse_split_name
from grcnn.utils.logging import logger

# Headings, as `fold_heading` returns them.
PATH_HEADINGS = {"path", "filepath", "file", "filename", "fname", "name", "image", "imagepath", "imagename", "img"}
TEXT_HEADINGS = {"text", "texts", "transcription", "transcript", "words", "word", "sentence", "gt", "groundtruth"}
_GENERIC_HEADINGS = {"label", "labels", "target"}
_CLASS_HEADINGS = {"class", "classname", "category"}
LABEL_HEADINGS = TEXT_HEADINGS | _GENERIC_HEADINGS | _CLASS_HEADINGS
_SPLIT_HEADING = re.compile(r".*split.*|.*partition.*|(train|val|valid|test){2,}")
_LIKELY_SPLIT_HEADINGS = {"set", "subset", "phase", "usage"}
_POSSIBLE_SPLIT_HEADINGS = _LIKELY_SPLIT_HEADINGS | {"dataset", "stage", "mode"}  # these often mean something else
_FLAG_HEADING = re.compile(
    r"(?:is|in|for|used?for)?(train|val|valid|test|dev|eval|h[eo]ldout)(?:ing|ation)?(?:set|image|sample|data|flag)?"
)
_BOOLEANS = dict.fromkeys(("1", "1.0", "true", "t", "yes", "y"), True)
_BOOLEANS |= dict.fromkeys(("0", "0.0", "false", "f", "no", "n"), False)
_VALIDATION_VALUE = re.compile("dev|eval|h[eo]ldout")
_CODE = re.compile(r"-?[\d.]+|[a-zA-Z]{1,3}")
_NUMBER = re.compile(r"-?\d+(\.\d*)?")


@dataclass(frozen=True)
class Columns:
    path: int
    label: int | None  # None if the labels are one-hot
    one_hot: dict[int, str]  # the class of each column
    split: int | None
    flags: dict[int, str]  # boolean columns such as `is_valid`, with the split that each marks
    header: list[str]

    def get_label(self, row: Row, location: str) -> str:
        if self.label is not None:
            return row.get_cell(self.label)
        classes = [name for column, name in self.one_hot.items() if _parse_boolean(row.get_cell(column))]
        if len(classes) != 1:
            raise InputError(f"{location}: a one-hot row must mark exactly one class, got {len(classes)}")
        return classes[0]

    def get_split(self, row: Row, location: str) -> str | None:
        if self.split is not None:
            if split := parse_split_value(value := row.get_cell(self.split)):
                return split
            column = format_column(self.header, self.split)
            raise InputError(
                f"{location}: the split column {column} must be train, val or test, got {value[:40]!r}; "
                "if the column means something else, rename it"
            )
        values = {split: _parse_boolean(row.get_cell(column)) for column, split in self.flags.items()}
        if None in values.values():
            columns = format_list([format_column(self.header, column) for column in self.flags])
            raise InputError(f"{location}: the split column {columns} must be true or false")
        default = None if not values else "test" if "train" in values else "train"
        return next((split for split in ("test", "val", "train") if values.get(split)), default)


def fold_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def format_column(header: Sequence[str], column: int) -> str:
    return repr(header[column][:40]) if column < len(header) and header[column] else str(column + 1)


def parse_split_value(value: str) -> str | None:
    """Like `parse_split_name`, but also for `dev`, `eval`, `holdout` and FER2013's `PublicTest`."""
    if _VALIDATION_VALUE.fullmatch(fold_heading(value)):
        return "val"
    return parse_split_name(re.sub("(?<=[a-z])(?=[A-Z])", " ", value))


def is_split_heading(heading: str) -> bool:
    name = fold_heading(heading)
    return bool(name in _POSSIBLE_SPLIT_HEADINGS or _SPLIT_HEADING.fullmatch(name) or _FLAG_HEADING.fullmatch(name))


def infer_columns(file: Path, header: list[str], rows: list[Row], path_column: int, *, texts: bool) -> Columns:
    """`rows` are those that name a file. With `texts`, the labels are transcriptions rather than classes."""
    column_count = max(len(header), len(rows[0].cells))
    names = {column: fold_heading(Row(0, header).get_cell(column)) for column in range(column_count)}
    values = {column: [row.get_cell(column) for row in rows] for column in names if column != path_column}
    values = {column: cells for column, cells in values.items() if names[column] or cells[0]}

    has_label = not LABEL_HEADINGS.isdisjoint(names[column] for column in values)
    split = next(
        (column for column, cells in values.items() if _is_split_column(names[column], cells, len(values), has_label)),
        None,
    )
    values.pop(-1 if split is None else split, None)
    binary = [column for column, cells in values.items() if all(_parse_boolean(cell) is not None for cell in cells)]
    classes = {column: header[column] for column in binary if names[column] and not _is_flag_heading(header[column])}
    flags = {
        column: parse_split_name(match[1]) or "val"
        for column in values
        if (match := _FLAG_HEADING.fullmatch(names[column]))
        and (_is_flag_heading(header[column]) or any(_parse_boolean(cell) is not None for cell in values[column]))
    }
    named = [column for column in values if names[column] and not _is_flag_heading(header[column])]
    if not texts and len(classes) == len(named) > 1 and not _GENERIC_HEADINGS & {names[column] for column in classes}:
        flags = {column: name for column, name in flags.items() if column not in classes}  # a class may be `train`
        return Columns(path_column, None, classes, split, flags, header)

    candidates = {column: cells for column, cells in values.items() if column not in flags}
    label = _select_label_column(names, candidates, texts)
    if label is None and len(candidates) > 1:
        raise InputError(
            f"{file}, line {rows[0].line_number}: several fields could be the label "
            f"(columns {format_list([format_column(header, column) for column in candidates])}); "
            "name its column 'label', or quote a label that contains the delimiter"
        )
    if label is None:  # the first row's label is empty
        label = next(column for column in range(path_column + 1, column_count + 2) if column not in (split, *flags))
    if ignored := [format_column(header, column) for column in candidates if column != label and names[column]]:
        logger.info(f"{file}: labels are from column {format_column(header, label)}; ignoring {format_list(ignored)}.")
    return Columns(path_column, label, {}, split, flags, header)


def _parse_boolean(cell: str) -> bool | None:
    return _BOOLEANS.get(cell.lower())


def _is_flag_heading(heading: str) -> bool:
    name = fold_heading(heading)
    return name.startswith("is") and bool(_FLAG_HEADING.fullmatch(name))


def _is_split_column(name: str, cells: list[str], candidate_count: int, has_label: bool) -> bool:
    """A few odd values must not hide a split column, or its test rows would be trained on."""
    if name in LABEL_HEADINGS or (candidate_count < 2 and not is_split_heading(name)):
        return False
    splits = {cell: parse_split_value(cell) for cell in set(cells)}
    if _SPLIT_HEADING.fullmatch(name) or (name in _POSSIBLE_SPLIT_HEADINGS and any(splits.values())):
        return True
    if candidate_count < 2:
        return False
    if name in _POSSIBLE_SPLIT_HEADINGS:  # values such as 0 and 2 cannot be mapped to splits, and are reported
        return 1 < len(splits) <= 3 and (name in _LIKELY_SPLIT_HEADINGS or all(map(_CODE.fullmatch, splits)))
    split_count = sum(splits[cell] is not None for cell in cells)
    if has_label and len(splits) <= 3 and any(fold_heading(cell) in SPLIT_NAMES for cell in splits):
        return True  # such as `test` on some rows and nothing on the others
    return 2 * split_count > len(cells) and (split_count == len(cells) or len(set(splits.values()) - {None}) > 1)


def _select_label_column(names: dict[int, str], candidates: dict[int, list[str]], texts: bool) -> int | None:
    preferences = [TEXT_HEADINGS, _GENERIC_HEADINGS] if texts else [_GENERIC_HEADINGS | _CLASS_HEADINGS, TEXT_HEADINGS]
    for headings in preferences:
        if matches := [column for column in candidates if names[column] in headings]:
            exact = [column for column in matches if names[column] == "label"] or matches
            return exact[0] if len(exact) == 1 else None
    columns = list(candidates)
    # A label followed by its box, as in Tiny ImageNet.
    has_box = len(columns) == 5 and all(_NUMBER.fullmatch(candidates[column][0]) for column in columns[1:])
    return columns[0] if len(columns) == 1 or (has_box and not _NUMBER.fullmatch(candidates[columns[0]][0])) else None
