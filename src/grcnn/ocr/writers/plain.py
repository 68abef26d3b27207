"""Plain text, JSON Lines and Tesseract's TSV."""

import json
import re
from typing import BinaryIO

from grcnn.ocr.document import FieldResult, Page, Polygon
from grcnn.ocr.geometry import box_to_quad, to_polygon
from grcnn.ocr.sources import PageSource
from grcnn.ocr.writers.base import Writer, get_bounding_box
from grcnn.runtime.predictor import Failure
from grcnn.utils.text import escape_control_characters

_TSV_HEADER = "level\tpage_num\tblock_num\tpar_num\tline_num\tword_num\tleft\ttop\twidth\theight\tconf\ttext\n"
_FORMULA = re.compile(r'"?(?:[=@].|[-+](?![-\d.,%]*$))')


class TextWriter(Writer):
    """A form feed separates pages. A page with fields is written as one line per field."""

    suffix, media_type = ".txt", "text/plain; charset=utf-8"

    def _write_page(self, page: Page, source: PageSource) -> None:
        text = "\n".join(_format_field(name, result) for name, result in page.fields.items()) or page.text
        self._write("\f" * bool(self.page_count) + text + "\n" * bool(text))


def _format_field(name: str, result: FieldResult) -> str:
    columns = [name, (result.text or "") if result.rejected else str(result.value), f"{result.confidence:.3f}"]
    return "\t".join(map(escape_control_characters, columns + ["rejected", str(result.reason)] * result.rejected))


class JsonWriter(Writer):
    suffix, media_type = ".jsonl", "application/x-ndjson"

    def _write_page(self, page: Page, source: PageSource) -> None:
        self._write(json.dumps(page.as_dict()) + "\n")

    def _write_failure(self, failure: Failure, source: PageSource) -> None:
        self._write(json.dumps(failure.as_dict()) + "\n")


class TsvWriter(Writer):
    """Levels 1 to 5 are page, block, paragraph, line and word. Each block is one paragraph."""

    suffix, media_type = ".tsv", "text/tab-separated-values; charset=utf-8"

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._page_number = 0
        self._write(_TSV_HEADER)

    def _write_page(self, page: Page, source: PageSource) -> None:
        # The number within the input, unless it repeats that of an earlier input.
        self._page_number = max(self._page_number + 1, page.page_index + 1)

        def write_row(numbers: tuple[int, ...], polygon: Polygon, confidence: str = "-1", text: str = "") -> None:
            left, top, right, bottom = get_bounding_box(polygon, page)
            position = (1 + len(numbers), self._page_number, *numbers, *[0] * (4 - len(numbers)))
            self._write(
                "\t".join(map(str, (*position, left, top, right - left, bottom - top, confidence, text))) + "\n"
            )

        write_row((), to_polygon(box_to_quad(0, 0, page.width, page.height)))
        for block_number, block in enumerate(page.blocks, 1):
            write_row((block_number,), block.polygon)
            write_row((block_number, 1), block.polygon)
            for line_number, line in enumerate(block.lines, 1):
                write_row((block_number, 1, line_number), line.polygon)
                for word_number, word in enumerate(line.words, 1):
                    text = " " * bool(_FORMULA.match(word.text)) + word.text  # so that a spreadsheet does not run it
                    numbers = (block_number, 1, line_number, word_number)
                    write_row(numbers, word.polygon, f"{100 * word.confidence:.6f}", text)
