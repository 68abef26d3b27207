"""Splitting a label list into rows of cells, whatever its delimiter and quoting."""

import csv
import io
import re
from functools import cached_property
from typing import NamedTuple

from grcnn.errors import InputError
from grcnn.io.directories import IMAGE_SUFFIXES, STROKE_SUFFIXES
from grcnn.utils.text import normalize_label


class SuffixSet:
    def __init__(self, suffixes: tuple[str, ...]) -> None:
        self.suffixes = suffixes

    @cached_property
    def pattern(self) -> str:
        return rf"(?<=[^\s*])(?:{'|'.join(map(re.escape, self.suffixes))})"  # not the bare ".png" of a title

    def matches(self, name: str) -> bool:
        return name.lower().endswith(self.suffixes)

    def occurs_in(self, text: str) -> bool:
        return bool(re.search(self.pattern, text, re.IGNORECASE))


IMAGE_SUFFIX_SET, STROKE_SUFFIX_SET = SuffixSet(IMAGE_SUFFIXES), SuffixSet(STROKE_SUFFIXES)


class Row(NamedTuple):
    line_number: int
    cells: list[str]

    def get_cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def detect_delimiter(text: str, suffixes: SuffixSet) -> str:
    """Return the character that follows the first path or, if the path comes last, one that precedes it."""
    after_path = re.compile(rf'(?:{suffixes.pattern})(?: *+")? *+([\t,;]|(?<= )(?=\S)|$)', re.IGNORECASE)
    for line in io.StringIO(text):
        if match := after_path.search(line.rstrip()):
            if match.end() < len(line.rstrip()) or match[1]:
                return match[1] or " "
            return next((delimiter for delimiter in "\t;," if delimiter in line), " ")
    return " "


def split_line(line: str, delimiter: str, suffixes: SuffixSet, location: str) -> list[str]:
    return [cell.strip() for cell in _split_cells(line, delimiter, suffixes, location)]


def split_on_first_delimiter(line: str, delimiter: str, *, keep_quotes: bool) -> list[str]:
    """Split as EasyOCR does: the label is the rest of the line, unless it is a field that CSV had to quote.

    Without `keep_quotes`, any quoted field is unquoted.
    """
    name, _, label = (part.strip() for part in line.partition(delimiter))
    unquoted = _unquote(label)
    return [name, unquoted.strip() if not keep_quotes or delimiter in unquoted or '"' in unquoted else label]


def _split_cells(line: str, delimiter: str, suffixes: SuffixSet, location: str) -> list[str]:
    if delimiter == " ":  # both the path and the label may contain spaces
        match = re.match(rf'\s*+"?(.*?(?:{suffixes.pattern}))"?(?:\s+(.*))?$', line, re.IGNORECASE)
        return [match[1], _unquote(match[2] or "")] if match else [line]
    icdar = re.fullmatch(r'([^",]+), +"(.*)"\s*', line) if delimiter == "," else None
    if icdar and '\\"' in icdar[2]:
        return [icdar[1], icdar[2].replace('\\"', '"')]
    try:
        return next(csv.reader([line.rstrip(" ")], delimiter=delimiter, skipinitialspace=True, strict=True), [])
    except csv.Error:
        if icdar:  # some ICDAR files do not escape quotes
            return [icdar[1], icdar[2]]
        cells = line.split(delimiter)
        # A label that is one quotation mark, or a tab-separated one that starts with one.
        if delimiter == "\t" or all(cell.strip() == '"' or '"' not in cell for cell in cells):
            return cells
        if len(line) > csv.field_size_limit():  # then the length is the cause, not the quotes
            normalize_label(max(cells, key=len), location)
        raise InputError(
            f'{location}: unbalanced quotes; keep a field on one line, and write a " inside quotes as ""'
        ) from None


def _unquote(text: str) -> str:
    match = re.fullmatch(r'"((?:[^"]|"")*+)"\s*', text)
    return match[1].replace('""', '"') if match else text
