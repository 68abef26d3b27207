"""Searchable PDF: the original pages, with invisible text over the print."""

import io
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pikepdf
from pikepdf import Dictionary, Name
from rapidfuzz import fuzz

from grcnn.io.pdf import POINTS_PER_INCH, PdfSource, read_layout
from grcnn.ocr.document import Page, Word
from grcnn.ocr.geometry import find_covered
from grcnn.ocr.sources import ImagePage, PageSource, PdfPage
from grcnn.ocr.writers.base import Writer
from grcnn.ocr.writers.invisible_text import InvisibleText, remove_invisible_text
from grcnn.runtime.predictor import Failure

_DEFAULT_DPI = 300
_MAX_PAGE_POINTS = 14_400  # the limit of PDF viewers
_MAX_PENDING_BYTES = 64_000_000  # of image pages in memory, before they move to a temporary file
_MAX_OPEN_PARTS = 100
# By EXIF orientation: from the stored image's unit square to the displayed one.
_ORIENTATION_MATRICES = {
    1: (1, 0, 0, 1, 0, 0),
    2: (-1, 0, 0, 1, 1, 0),
    3: (-1, 0, 0, -1, 1, 1),
    4: (1, 0, 0, -1, 0, 1),
    5: (0, -1, -1, 0, 1, 1),
    6: (0, -1, 1, 0, 0, 1),
    7: (0, 1, 1, 0, 0, 0),
    8: (0, 1, -1, 0, 1, 0),
}


class PdfWriter(Writer):
    """A PDF input keeps all its pages, those that failed or were not selected included."""

    suffix, media_type = ".pdf", "application/pdf"

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._directory = tempfile.TemporaryDirectory()
        self._part_paths = (Path(self._directory.name, f"{index}.pdf") for index in count())
        self._parts: list[Path] = []
        self._document: pikepdf.Pdf | None = None
        self._source: PdfSource | None = None  # None while `_document` collects image pages
        self._last_page_index, self._pending_bytes = -1, 0
        self._text: InvisibleText

    def finish(self) -> None:
        if self._parts:
            self._save_part()
            _merge(self._parts, self.file)
        elif self._document is not None:
            self._text.finish()
            _save(self._document, self.file)
        self.close()
        super().finish()

    def close(self) -> None:
        if self._document is not None:
            self._document.close()
            self._document = None
        self._directory.cleanup()

    def _write_page(self, page: Page, source: PageSource) -> None:
        document = self._select_document(source)
        if not isinstance(source, PdfPage) or self._source is None:
            self._add_image_page(document, page, source)
        elif any(word.source == "ocr" for word in page.words):
            self._overlay_pdf_page(document, page, source)

    def _write_failure(self, failure: Failure, source: PageSource) -> None:
        if isinstance(source, PdfPage):
            self._select_document(source)

    def _select_document(self, source: PageSource) -> pikepdf.Pdf:
        """The document that takes `source`. A PDF that is too corrupt to be rewritten is added as rendered images."""
        original, pdf_source = None, source.image.source if isinstance(source, PdfPage) else None
        is_next_page = pdf_source is self._source and source.page_index > self._last_page_index
        if isinstance(source, PdfPage) and not is_next_page and (original := _open_original(source)) is None:
            pdf_source = None
        is_full = pdf_source is None and (self._source is not None or self._pending_bytes >= _MAX_PENDING_BYTES)
        if self._document is None or original is not None or is_full:
            self._save_part()
            self._document = pikepdf.new() if original is None else original
            self._source, self._pending_bytes, self._text = pdf_source, 0, InvisibleText(self._document)
        self._last_page_index = source.page_index
        return self._document

    def _save_part(self) -> None:
        if self._document is not None:
            self._parts.append(next(self._part_paths))
            with self._document, self._parts[-1].open("wb") as file:
                self._text.finish()
                _save(self._document, file)
            self._document = None
        if len(self._parts) >= _MAX_OPEN_PARTS:
            with (merged := next(self._part_paths)).open("wb") as file:
                _merge(self._parts, file)
            self._parts = [merged]

    def _overlay_pdf_page(self, document: pikepdf.Pdf, page: Page, source: PdfPage) -> None:
        """Replace the invisible text of the page. Words that its visible text already has are not repeated."""
        pdf_page, layout = document.pages[source.page_index], read_layout(source.image.source, source.page_index)
        visible = [word for word in layout.words if not word.is_invisible]
        if len(visible) < len(layout.words):
            with suppress(pikepdf.PdfError):  # content that cannot be parsed is kept unchanged
                remove_invisible_text(document, pdf_page)

        visible_quads = np.array([word.quad for word in visible])

        def select_new_words(words: list[Word]) -> Iterator[Word]:
            for word, index in zip(
                words, find_covered(np.array([w.polygon for w in words]), visible_quads), strict=True
            ):
                if (
                    index < 0
                    or "\ufffd" in visible[index].text
                    or fuzz.partial_ratio(word.text, visible[index].text) < 60
                ):
                    yield word

        self._text.add(pdf_page, [list(select_new_words(line.words)) for line in page.lines], layout.to_user_space)

    def _add_image_page(self, document: pikepdf.Pdf, page: Page, source: ImagePage) -> None:
        pixel_size = np.array([page.width, page.height])
        size = pixel_size * POINTS_PER_INCH / np.array(page.dpi or _DEFAULT_DPI)
        size *= min(_MAX_PAGE_POINTS / size.max(), 1)
        width, height = np.maximum(size, 3).tolist()
        image, orientation, byte_count = _embed_image(document, source)
        self._pending_bytes += byte_count
        pdf_page = document.add_blank_page(page_size=(width, height))
        pdf_page.obj.Resources = Dictionary(XObject=Dictionary(Scan=image))
        matrix = " ".join(map(str, _ORIENTATION_MATRICES[orientation]))
        pdf_page.obj.Contents = document.make_stream(
            f"q {width:.4f} 0 0 {height:.4f} 0 0 cm {matrix} cm /Scan Do Q\n".encode()
        )
        to_user_space = np.array([[width / page.width, 0], [0, -height / page.height], [0, height]])
        self._text.add(pdf_page, [line.words for line in page.lines], to_user_space)


def _open_original(source: PdfPage) -> pikepdf.Pdf | None:
    content = source.image.source
    with suppress(pikepdf.PdfError, pikepdf.PasswordError, OSError):
        document = pikepdf.open(
            io.BytesIO(content) if isinstance(content, bytes) else content, inherit_page_attributes=True
        )
        if len(document.pages) == source.page_count:
            return document
    return None


def _merge(paths: list[Path], file: BinaryIO) -> None:
    """Concatenate the temporary files `paths`, and delete them."""
    with ExitStack() as stack:
        first, *others = (stack.enter_context(pikepdf.open(path)) for path in paths)
        for other in others:
            first.add_pages_from(other)
        _save(first, file)
    for path in paths:
        path.unlink()


def _save(document: pikepdf.Pdf, file: BinaryIO) -> None:
    """Compressed streams are copied as they are, and permissions are kept."""
    options = {} if document.is_encrypted else {"stream_decode_level": pikepdf.StreamDecodeLevel.none}
    document.save(file, encryption=document.is_encrypted, **options)


def _embed_image(document: pikepdf.Pdf, source: ImagePage) -> tuple[pikepdf.Stream, int, int]:
    """The image object, its EXIF orientation and its length. A JPEG is copied; other formats are stored losslessly."""
    if jpeg := source.read_jpeg():
        content, size, mode, orientation = jpeg
        filter_name = Name.DCTDecode
    else:
        image = source.load().render()
        if image.mode == "L" and not any(image.histogram()[1:255]):
            image = image.convert("1")
        content, size, mode, orientation = zlib.compress(image.tobytes()), image.size, image.mode, 1
        filter_name = Name.FlateDecode
    stream = document.make_stream(content, Type=Name.XObject, Subtype=Name.Image, Filter=filter_name)
    stream.Width, stream.Height = size
    stream.ColorSpace = Name.DeviceRGB if mode == "RGB" else Name.DeviceGray
    stream.BitsPerComponent = 1 if mode == "1" else 8
    return stream, orientation, len(content)
