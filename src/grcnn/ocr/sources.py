"""The pages of the inputs, before they are decoded."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from numbers import Integral
from typing import Any, NamedTuple

from PIL import ExifTags, Image

from grcnn.errors import InputError, UsageError
from grcnn.io import pdf
from grcnn.io.images import (
    MAX_PAGES,
    FileImage,
    ImageSource,
    InvalidInput,
    translate_decoding_errors,
    validate_image_size,
)
from grcnn.io.inputs import iter_inputs

_MIN_DPI, _MAX_DPI = 30, 10_000  # outside this range, a resolution is a placeholder
_MAX_PIXEL_ASPECT_RATIO = 4.5
_PAGE_RANGE = re.compile(r"([0-9]{1,9})(?:\s*(-)\s*([0-9]{1,9})?)?")


class PageContent(NamedTuple):
    size: tuple[int, int]  # in pixels, as displayed
    dpi: tuple[float, float] | None
    words: Sequence[pdf.PdfWord]  # the text layer
    render: Callable[..., Image.Image]  # takes `size` and `grayscale` for a page with a text layer

    @property
    def aspect_ratio(self) -> float:
        """The height of a pixel over its width, which is about 2 in a fax."""
        ratio = self.dpi[0] / self.dpi[1] if self.dpi else 1.0
        return ratio if 1.1 < max(ratio, 1 / ratio) < _MAX_PIXEL_ASPECT_RATIO else 1.0


class Jpeg(NamedTuple):
    content: bytes
    size: tuple[int, int]  # as stored
    mode: str
    orientation: int  # EXIF


@dataclass(frozen=True)
class ImagePage:
    image: ImageSource
    page_count: int = 1  # of the input

    @property
    def name(self) -> str:
        """With the page number, in a file of several pages."""
        return self.image.name

    @property
    def input(self) -> str:
        return self.image.path if isinstance(self.image, FileImage) else self.image.name

    @property
    def page_index(self) -> int:
        return (self.image.page or 1) - 1 if isinstance(self.image, FileImage) else 0

    def load(self) -> PageContent:
        image = self.image.decode()
        if isinstance(self.image, FileImage):
            with translate_decoding_errors(self.name), self.image.open_image() as stored:
                dpi, is_transposed = stored.info.get("dpi"), _get_orientation(stored) > 4
        else:
            dpi, is_transposed = image.info.get("dpi"), False
        if dpi and all(_MIN_DPI <= value <= _MAX_DPI for value in dpi):
            x, y = (round(float(value), 1) for value in dpi)
            return PageContent(image.size, (y, x) if is_transposed else (x, y), (), lambda: image)
        return PageContent(image.size, None, (), lambda: image)

    def read_jpeg(self) -> Jpeg | None:
        """The file itself, if it is a gray or RGB JPEG."""
        if not isinstance(self.image, FileImage) or self.image.is_pdf:
            return None
        with translate_decoding_errors(self.name), self.image.open_image() as image, self.image.open_file() as file:
            is_supported = image.format in ("JPEG", "MPO") and image.mode in ("L", "RGB")
            return Jpeg(file.read(), image.size, image.mode, _get_orientation(image)) if is_supported else None


@dataclass(frozen=True)
class PdfPage(ImagePage):
    image: FileImage

    def load(self) -> PageContent:
        with translate_decoding_errors(self.name):
            layout = pdf.read_layout(self.image.source, self.page_index)
            validate_image_size(max(layout.max_image_pixels, math.prod(layout.size)), 1)

        def render(size: tuple[int, int] = layout.size, *, grayscale: bool = False) -> Image.Image:
            with translate_decoding_errors(self.name):
                return pdf.render_page(self.image.source, self.page_index, size, grayscale=grayscale)

        return PageContent(layout.size, (layout.dpi, layout.dpi), layout.words, render)


type PageSource = ImagePage | PdfPage


def iter_pages(inputs: Any, pages: str | Iterable[int] | None = None) -> Iterator[PageSource]:
    """The selected `pages` of each input. An input that has none of them gives a page whose `load` fails."""
    numbers = None if pages is None else parse_page_numbers(pages)
    return chain.from_iterable(_select_pages(images, numbers) for images in _group_by_file(iter_inputs(inputs)))


def parse_page_numbers(pages: str | Iterable[int]) -> frozenset[int]:
    """From text such as "1-3,7,10-", or from the numbers themselves."""
    error = UsageError(f"`pages` must be page numbers from 1, as in 1-3,7, got {pages!r}")
    if not isinstance(pages, str):
        items = list(pages) if isinstance(pages, Iterable) else [pages]
        if not items or not all(isinstance(item, Integral) and int(item) >= 1 for item in items):
            raise error
        return frozenset(items)
    numbers: set[int] = set()
    for part in set(pages.split(",")):
        if not (match := _PAGE_RANGE.fullmatch(part.strip())):
            raise error
        first = int(match[1])
        last = int(match[3] or max(first, MAX_PAGES)) if match[2] else first
        if not 1 <= first <= last:
            raise error
        numbers.update([first], range(first, min(last, MAX_PAGES) + 1))
    return frozenset(numbers)


def _group_by_file(images: Iterator[ImageSource]) -> Iterator[list[ImageSource]]:
    group: list[ImageSource] = []
    for image in images:
        page_number = image.page if isinstance(image, FileImage) else None
        if group and page_number != len(group) + 1:
            yield group
            group = []
        if page_number is None:
            yield [image]
        else:
            group.append(image)
    if group:
        yield group


def _select_pages(images: list[ImageSource], numbers: frozenset[int] | None) -> Sequence[PageSource]:
    pages = [
        PdfPage(image, len(images)) if isinstance(image, FileImage) and image.is_pdf else ImagePage(image, len(images))
        for image in images
    ]
    if numbers is None:
        return pages
    if selected := [page for page in pages if page.page_index + 1 in numbers]:
        return selected
    try:
        pages[0].load()  # a file that cannot be opened seems to have one page
        error = InputError(f"{pages[0].input}: `pages` selects none of its {len(pages):,} page(s)")
    except InputError as load_error:
        error = load_error
    return [ImagePage(InvalidInput(pages[0].input, error))]


def _get_orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # malformed EXIF data raises arbitrary types, and the decoder ignores it too
        return 1
    return orientation if orientation in range(1, 9) else 1
