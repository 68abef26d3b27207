"""PDF input through PDFium: page rendering, scan resolution and the text layer.

Each function opens the document and closes it again, so memory does not grow with the page count.
"""

import ctypes
import io
import math
import os
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pypdfium2 as pdfium
from PIL import Image
from pypdfium2 import raw

from grcnn.errors import InputError

type PdfSource = str | os.PathLike[str] | bytes  # a path, or the file's content

POINTS_PER_INCH = 72
MAX_CHARACTERS = 1_000_000  # in the text layer of a page
_VECTOR_DPI, _MIN_VECTOR_SIDE = 300, 2000
_MAX_RENDER_PIXELS, _MAX_COLOR_PIXELS = 140_000_000, 40_000_000
_DESCENT = 0.2  # of the font size
_LINE_END_HYPHENS = "\x02\ufffe"  # PDFium's replacements for a hyphen at the end of a line
_PDFIUM_LOCK = threading.Lock()  # PDFium is not thread-safe


class PdfWord(NamedTuple):
    text: str  # U+FFFD stands for a glyph without a Unicode mapping
    quad: np.ndarray  # [4, 2] pixels, clockwise from the top left of the text
    font: str
    is_invisible: bool  # text rendering mode 3, as in the text layer of a scan


class PdfLayout(NamedTuple):
    size: tuple[int, int]  # of the displayed page, in pixels
    dpi: float
    to_user_space: np.ndarray  # [3, 2]: (x, y, 1) in pixels to PDF user space
    max_image_pixels: int
    words: list[PdfWord]  # in content order


def count_pages(source: PdfSource) -> int:
    with _open_document(source) as document:
        return len(document)


def get_page_size(source: PdfSource, page_index: int) -> tuple[float, float]:
    """The displayed width and height, in points."""
    with _open_page(source, page_index) as page:
        return page.get_size()


def read_layout(source: PdfSource, page_index: int) -> PdfLayout:
    """A scanned page has the resolution of its image. Any other page has at least 300 dpi."""
    with _open_page(source, page_index) as page:
        if not raw.FPDFPage_CountObjects(page):
            _validate_content_stream(source, page_index)
        width, height = page.get_size()
        with closing(page.get_textpage()) as text_page:
            words = _read_words(text_page)
        images = list(_measure_images(page))
        scale = max((scale for scale, area, _ in images if area > 0.02 * width * height), default=0.0)
        is_scan = sum(area for _, area, _ in images) > 0.5 * width * height and all(w.is_invisible for w in words)
        if not (is_scan and scale):
            scale = max(min(scale, 600 / POINTS_PER_INCH), _VECTOR_DPI / POINTS_PER_INCH)
            scale = max(scale, _MIN_VECTOR_SIDE / max(width, height))
        scale = min(scale, math.sqrt(_MAX_RENDER_PIXELS / (width * height)))
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        to_user_space = _get_user_space_matrix(page, size)
    to_pixels = np.linalg.inv(to_user_space[:2])
    words = [word._replace(quad=(word.quad - to_user_space[2]) @ to_pixels) for word in words]
    max_image_pixels = max((pixel_count for *_, pixel_count in images), default=0)
    return PdfLayout(size, round(scale * POINTS_PER_INCH, 1), to_user_space, max_image_pixels, words)


def render_page(source: PdfSource, page_index: int, size: tuple[int, int], *, grayscale: bool = False) -> Image.Image:
    """The displayed page, with its annotations and form fields, in mode RGB or L. A very large page is in mode L."""
    grayscale |= size[0] * size[1] > _MAX_COLOR_PIXELS
    pixel_format = raw.FPDFBitmap_Gray if grayscale else raw.FPDFBitmap_BGR
    with _open_page(source, page_index) as page, closing(pdfium.PdfBitmap.new_native(*size, pixel_format)) as bitmap:
        bitmap.fill_rect((255, 255, 255, 255), 0, 0, *size)
        arguments = (bitmap, page, 0, 0, *size, 0, raw.FPDF_ANNOT)
        raw.FPDF_RenderPageBitmap(*arguments)
        if page.formenv:
            raw.FPDF_FFLDraw(page.formenv, *arguments)
        if bitmap.to_numpy().min() == 255:
            _validate_images(page)
        return bitmap.to_pil().copy()


@contextmanager
def _open_document(source: PdfSource) -> Iterator[pdfium.PdfDocument]:
    if not isinstance(source, bytes):
        Path(source).open("rb").close()  # PDFium does not report why a file cannot be opened
    with _PDFIUM_LOCK:
        try:
            document = pdfium.PdfDocument(source if isinstance(source, bytes) else os.fspath(source))
        except pdfium.PdfiumError as error:
            if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
                raise InputError("the PDF is password-protected; save a copy without the password") from None
            raise InputError("the PDF is corrupt, truncated or has no pages") from None
        with closing(document):
            yield document


@contextmanager
def _open_page(source: PdfSource, page_index: int) -> Iterator[pdfium.PdfPage]:
    with _open_document(source) as document:
        try:
            document.init_forms()  # required to draw the values of form fields
            yield document[page_index]
        except pdfium.PdfiumError as error:
            raise InputError(f"the page is corrupt ({str(error).rstrip('.')})") from None


def _validate_content_stream(source: PdfSource, page_index: int) -> None:
    """PDFium reports an undecodable content stream as an empty page."""
    import pikepdf

    try:
        with pikepdf.open(io.BytesIO(source) if isinstance(source, bytes) else os.fspath(source)) as document:
            contents = document.pages[page_index].obj.get("/Contents", pikepdf.Array())
            for stream in contents.as_list() if isinstance(contents, pikepdf.Array) else [contents]:
                stream.read_bytes()
    except pikepdf.PdfError, IndexError:
        raise InputError("the page is corrupt (its content stream cannot be decoded)") from None


def _validate_images(page: pdfium.PdfPage) -> None:
    """PDFium skips an undecodable image when it renders, but raises `PdfiumError` here."""
    for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]):
        image.get_bitmap().close()


def _measure_images(page: pdfium.PdfPage) -> Iterator[tuple[float, float, int]]:
    """Each image's pixels per point, its area in square points, and its pixel count."""
    for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]):
        matrix, container = image.get_matrix(), image.container
        while container is not None:
            matrix, container = matrix.multiply(container.get_matrix()), container.container
        width, height = math.hypot(matrix.a, matrix.b), math.hypot(matrix.c, matrix.d)
        column_count, row_count = image.get_px_size()
        if width and height:
            yield max(column_count / width, row_count / height), width * height, column_count * row_count


def _get_user_space_matrix(page: pdfium.PdfPage, size: tuple[int, int]) -> np.ndarray:
    """Accounts for /Rotate and /CropBox."""
    x, y, corners = ctypes.c_double(), ctypes.c_double(), []
    for corner in ((0, 0), (size[0], 0), (0, size[1])):
        raw.FPDF_DeviceToPage(page, 0, 0, *size, 0, *corner, x, y)
        corners.append((x.value, y.value))
    origin, top_right, bottom_left = np.array(corners)
    return np.array([(top_right - origin) / size[0], (bottom_left - origin) / size[1], origin])


def _read_words(text_page: pdfium.PdfTextPage) -> list[PdfWord]:
    """The words, in user space. A word ends at whitespace, or where the next glyph does not continue it."""
    if (character_count := text_page.count_chars()) > MAX_CHARACTERS:
        raise InputError(f"the text layer has {character_count:,} characters, over the limit of {MAX_CHARACTERS:,}")
    handle, words = text_page.raw, []
    x, y, left, right, bottom, top = (ctypes.c_double() for _ in range(6))
    builder: _WordBuilder | None = None
    for index in range(character_count):
        character = chr(min(raw.FPDFText_GetUnicode(handle, index), 0x10FFFF))
        if character.isspace() and character not in "\x0b\x0c\x1c\x1d\x1e\x1f":  # those are unmapped glyph codes
            builder = None
            continue
        if character in _LINE_END_HYPHENS and raw.FPDFText_IsHyphen(handle, index) == 1:
            character = "-"
        elif not character.isalnum() and not character.isascii() and raw.FPDFText_HasUnicodeMapError(handle, index):
            character = "\ufffd"
        raw.FPDFText_GetCharOrigin(handle, index, x, y)
        raw.FPDFText_GetCharBox(handle, index, left, right, bottom, top)
        # Points are complex numbers here, so that a rotation is a multiplication.
        origin, center = complex(x.value, y.value), complex(left.value + right.value, bottom.value + top.value) / 2
        if builder is None or not builder.is_continuation(origin):
            builder = _WordBuilder(handle, index, origin, max(right.value - left.value, top.value - bottom.value))
            words.append(builder)
        builder.append(character, origin, center)
    return [word for builder in words if (word := builder.build()).text and np.isfinite(word.quad).all()]


class _WordBuilder:
    def __init__(self, handle: object, index: int, origin: complex, glyph_size: float) -> None:
        matrix, name = raw.FS_MATRIX(), ctypes.create_string_buffer(128)
        raw.FPDFText_GetMatrix(handle, index, matrix)
        raw.FPDFText_GetFontInfo(handle, index, name, len(name), None)
        font_size = raw.FPDFText_GetFontSize(handle, index)
        direction = complex(matrix.a, matrix.b) * font_size or 1
        self.origin, self.direction = origin, direction / abs(direction)
        self.size = abs((complex(matrix.c, matrix.d) / self.direction).imag * font_size)
        if glyph_size > 4 * self.size or glyph_size < 0.02 * self.size:  # a Type 3 font has arbitrary units
            self.size = 1.4 * glyph_size or self.size
        self.font = name.value.decode(errors="replace")
        render_mode = raw.FPDFTextObj_GetTextRenderMode(raw.FPDFText_GetTextObject(handle, index))
        self.is_invisible = render_mode == raw.FPDF_TEXTRENDERMODE_INVISIBLE
        self.characters: list[str] = []
        self.start = self.end = 0.0

    def is_continuation(self, origin: complex) -> bool:
        offset = (origin - self.origin) / self.direction
        return abs(offset.imag) < 0.6 * self.size and self.start - 1.5 * self.size < offset.real < self.end + self.size

    def append(self, character: str, origin: complex, center: complex) -> None:
        start = ((origin - self.origin) / self.direction).real
        end = 2 * ((center - self.origin) / self.direction).real - start
        self.start, self.end = min(self.start, start), max(self.end, end)
        self.characters.append(character)

    def build(self) -> PdfWord:
        top, bottom = 1j * (1 - _DESCENT) * self.size, -1j * _DESCENT * self.size
        offsets = (self.start + top, self.end + top, self.end + bottom, self.start + bottom)
        quad = np.array([self.origin + offset * self.direction for offset in offsets]).view(np.float64).reshape(4, 2)
        return PdfWord(_normalize_text("".join(self.characters)), quad, self.font, self.is_invisible)


def _normalize_text(text: str) -> str:
    """Join surrogate pairs, expand ligatures, and replace control and private-use characters by U+FFFD."""
    if text.isascii() and text.isprintable():
        return text
    characters = []
    for character in text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"):
        if "\ufb00" <= character <= "\ufb06":
            characters.append(unicodedata.normalize("NFKC", character))
        else:
            characters.append("\ufffd" if unicodedata.category(character) in ("Cc", "Co", "Cn") else character)
    return unicodedata.normalize("NFC", "".join(characters))
