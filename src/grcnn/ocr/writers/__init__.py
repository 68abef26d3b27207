"""The output formats of page OCR."""

from typing import BinaryIO

from grcnn.errors import UsageError
from grcnn.ocr.writers.base import Writer
from grcnn.ocr.writers.markup import AltoWriter, HocrWriter
from grcnn.ocr.writers.plain import JsonWriter, TextWriter, TsvWriter
from grcnn.ocr.writers.searchable_pdf import PdfWriter

WRITERS: dict[str, type[Writer]] = {
    "text": TextWriter,
    "json": JsonWriter,
    "tsv": TsvWriter,
    "hocr": HocrWriter,
    "alto": AltoWriter,
    "pdf": PdfWriter,
}


def create_writer(output_format: str, file: BinaryIO) -> Writer:
    if output_format not in WRITERS:
        raise UsageError(f"output_format must be one of {', '.join(WRITERS)}, got {output_format!r}")
    return WRITERS[output_format](file)
