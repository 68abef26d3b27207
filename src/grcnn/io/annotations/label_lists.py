"""Label lists: a file's path and its label on each line, as people, tools and spreadsheets write them."""

import io
import os
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from grcnn.errors import InputError
from grcnn.io.annotations.label_columns import (
    LABEL_HEADINGS,
    PATH_HEADINGS,
    TEXT_HEADINGS,
    fold_heading,
    infer_columns,
    is_split_heading,
    parse_split_value,
)
from grcnn.io.annotations.label_rows import (
    IMAGE_SUFFIX_SET,
    STROKE_SUFFIX_SET,
    Row,
    SuffixSet,
    detect_delimiter,
    split_line,
    split_on_first_delimiter,
)
from grcnn.io.directories import MAX_PATH_LENGTH
from grcnn.utils.deadlines import listing_deadline
from grcnn.utils.text import normalize_label, read_text, read_text_prefix

LIST_SUFFIXES = (".csv", ".tsv", ".txt")
_PATH_LIKE = re.compile(r"\S*\w\.[a-zA-Z]\w{1,4}|(?>\S+?[/\\])(?>\S*\d)\S*")
_PADDLEOCR_DETECTION_ROW = re.compile(r'\t\[\s*\{\s*"(transcription|points)"')
_PPOCRLABEL_STATE_FILE = "fileState.txt"


class LabelListEntry(NamedTuple):
    path: Path
    label: str
    line_number: int
    split: str | None  # if the list has a split column


def is_readme_or_license(path: Path) -> bool:
    return path.stem.lower().startswith(("readme", "licen"))


def is_label_list(path: Path, *, texts: bool = False) -> bool:
    if path.suffix.lower() not in LIST_SUFFIXES or is_readme_or_license(path) or path.name == _PPOCRLABEL_STATE_FILE:
        return False
    prefix = read_text_prefix(path)
    return IMAGE_SUFFIX_SET.occurs_in(prefix) or (texts and STROKE_SUFFIX_SET.occurs_in(prefix))


def is_text_detection_list(path: Path) -> bool:
    """Whether `path` lists whole pages with JSON quadrilaterals, as PPOCRLabel's Label.txt does."""
    return bool(_PADDLEOCR_DETECTION_ROW.search(read_text_prefix(path)))


def read_label_list(path: Path, *, texts: bool = False) -> list[LabelListEntry]:
    """Paths are relative to the list. Lines above the first path are a title or a header.

    With `texts`, labels are transcriptions and may be empty, and the files may hold pen strokes.
    """
    text = read_text(path)
    if is_text_detection_list(path):
        raise InputError(
            f"{path}: lists text boxes on whole pages, not labels; train the model dbnet on it, or export its crops "
            "(rec_gt.txt) for a recognizer"
        )
    suffixes = STROKE_SUFFIX_SET if texts and not IMAGE_SUFFIX_SET.occurs_in(text) else IMAGE_SUFFIX_SET
    preamble, header, rows = _read_table(path, text, suffixes, texts)
    path_column = next(column for column, cell in enumerate(rows[0].cells) if suffixes.matches(cell))
    file_rows = [row for row in rows if suffixes.matches(row.get_cell(path_column))]
    columns = infer_columns(path, header, file_rows, path_column, texts=texts)
    used = {columns.label, *(column for cells in (header, rows[0].cells) for column, cell in enumerate(cells) if cell)}
    min_cell_count = max(min(len(row.cells) for row in file_rows), (columns.label or 0) + 1, len(header))

    entries = []
    prefixes = [f"{path.parent / directory}{os.sep}" for directory in ("", "images", path.stem)]
    for row in rows:
        listing_deadline.check()
        name, location = row.get_cell(path_column), f"{path}, line {row.line_number}"
        if row.cells == header or (name.startswith("#") and not suffixes.matches(name)):
            continue
        if not suffixes.matches(name):
            raise InputError(f"{location}: {name!r} is not an image path; fix or remove the line")
        # In a transcription, a delimiter that only some lines end with is part of the text.
        ends_with_delimiter = texts and len(row.cells) > min_cell_count and "\t" not in text
        if ends_with_delimiter or any(cell and column not in used for column, cell in enumerate(row.cells)):
            raise InputError(f"{location}: too many fields; quote a label that contains the delimiter")
        if not ((label := columns.get_label(row, location)) or texts):
            raise InputError(f"{location}: {name} has no label; add one or remove the line")
        file, split = _resolve_path(prefixes, name, location), columns.get_split(row, location)
        entries.append(LabelListEntry(file, normalize_label(label, path), row.line_number, split))
    _validate_preamble(path, preamble, entries)
    return entries


def _read_table(path: Path, text: str, suffixes: SuffixSet, texts: bool) -> tuple[list[Row], list[str], list[Row]]:
    """Return the non-empty rows above the first path, the header, and the remaining rows."""
    delimiter, lines = detect_delimiter(text, suffixes), [line.strip("\n") for line in io.StringIO(text)]
    preamble, rows, is_rest_of_line = list[Row](), list[Row](), False
    for number, line in enumerate(lines, 1):
        listing_deadline.check()
        if is_rest_of_line and not line.lstrip().startswith('"'):
            cells = split_on_first_delimiter(line, delimiter, keep_quotes=preamble[-1].cells[1] == "words")
        else:
            cells = split_line(line, delimiter, suffixes, f"{path}, line {number}")
        if rows or any(map(suffixes.matches, cells)):
            rows += [Row(number, cells)] * any(cells)
        elif any(cells):
            preamble.append(Row(number, cells))
            is_rest_of_line = texts and _has_unquoted_texts(cells, lines[number:], delimiter)
    if not rows:
        raise InputError(f"{path}: no line names an image; write `image.png,label` on each line, with the suffix")
    header = preamble[-1].cells if preamble else []
    if delimiter == " " or not (texts or header or any(len(row.cells) != 2 for row in rows)):
        header, rows = _split_columns_on_spaces(header, rows, suffixes)
    return preamble, header, rows


def _has_unquoted_texts(header: list[str], lines: list[str], delimiter: str) -> bool:
    """Whether all that follows a line's first delimiter is its text, as in EasyOCR's `filename,words` lists."""
    if delimiter not in ",;" or len(header) != 2 or fold_heading(header[1]) not in TEXT_HEADINGS:
        return False
    lines = list(filter(None, map(str.strip, lines)))
    if len(lines) > 1 and all(line.endswith(delimiter) for line in lines):  # a spreadsheet's padding
        return False
    return header[1] == "words" or any(line.count(delimiter) == 1 for line in lines)  # else there is a third column


def _split_columns_on_spaces(header: list[str], rows: list[Row], suffixes: SuffixSet) -> tuple[list[str], list[Row]]:
    """A label may contain spaces, so only a header or a column of split names shows that there are more columns."""
    headings = header[0].split() if header else []
    if len(headings) < 3 or fold_heading(headings[0]) not in PATH_HEADINGS:
        words = [row.cells[1].split() for row in rows if len(row.cells) > 1 and " " in row.cells[1]]
        for index, candidate in ((-1, ["path", "label", "split"]), (0, ["path", "split", "label"])):
            splits = [split for row_words in words if (split := parse_split_value(row_words[index]))]
            if 2 * len(splits) > len(rows) and len(set(splits)) > 1:
                headings = candidate
                break
        else:
            return [], rows
    elif not any(is_split_heading(heading) or fold_heading(heading) in LABEL_HEADINGS for heading in headings):
        return [], rows  # it is a title

    # The first column that is not a split takes all the words that the others leave.
    leading_count = next((index for index, name in enumerate(headings[1:]) if not is_split_heading(name)), 0)
    trailing_count = len(headings) - 2 - leading_count

    def split_row(row: Row) -> Row:
        if not suffixes.matches(row.cells[0]):
            return Row(row.line_number, headings if row.cells == header else row.cells)
        *leading, rest = row.get_cell(1).split(maxsplit=leading_count) or [""]
        cells = [cell.strip('"') for cell in rest.rsplit(maxsplit=trailing_count)]
        return Row(row.line_number, [row.cells[0], *leading, *cells])

    return headings, list(map(split_row, rows))


def _validate_preamble(path: Path, preamble: list[Row], entries: list[LabelListEntry]) -> None:
    """A first line with a mistyped path must not be mistaken for a title."""
    labels = {entry.label for entry in entries} - LABEL_HEADINGS
    for line_number, cells in preamble:
        words = [cell for cell in cells if cell] if len(cells) > 1 else cells[0].split(maxsplit=1)
        is_numbered = words == [str(column) for column in range(len(words))]  # pandas writes such a header
        if len(words) < 2 or is_numbered or words[0].startswith("#") or PATH_HEADINGS & set(map(fold_heading, words)):
            continue
        has_label = len(cells) > 1 and " " not in words[0] and labels.intersection(words[1:])
        if _PATH_LIKE.fullmatch(words[0]) or (has_label and not labels <= set(words[1:] if len(words) > 2 else ())):
            raise InputError(f"{path}, line {line_number}: {words[0]!r} is not an image path; fix or remove the line")


def _resolve_path(prefixes: list[str], name: str, location: str) -> Path:
    """Accept backslashes, either Unicode normal form, and a path that is relative to any of `prefixes`."""
    name = name[:MAX_PATH_LENGTH].replace("\\", "/")
    for prefix in [""] if os.path.isabs(name) else prefixes:  # noqa: PTH117
        for spelling in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
            if os.path.isfile(prefix + spelling):  # noqa: PTH113 (`Path` would double the time per row)
                return Path(prefix + spelling)
    raise InputError(f"{location}: there is no {name}; paths are relative to the list's directory")
