"""The one image decoder: files, bytes, PIL images, arrays and tensors, to upright 8-bit grayscale or RGB."""

import io
import math
import mimetypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Protocol, runtime_checkable

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from grcnn.errors import InputError
from grcnn.io.digests import compute_digest, create_hash, hash_file
from grcnn.io.image_conversion import (
    convert_array_to_image,
    convert_for_display,
    decode_low_bytes,
    is_16_bit_color,
    select_raw_decoder,
)

MAX_PIXELS = 150_000_000
MAX_PAGES = 10_000
PDF_DPI = 150
pixel_limit = ContextVar("pixel_limit", default=MAX_PIXELS)  # lower in threads that decode concurrently
# A subset of Pillow's formats: its EPS plugin, for one, runs Ghostscript on the file.
_FORMATS = ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF", "JPEG2000", "TGA"]
_MULTI_PAGE_SUFFIXES = (".pdf", ".tif", ".tiff", ".heic", ".heif")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_SIGNATURES = tuple(b"ftyp" + brand for brand in (b"hei", b"hev", b"mif1", b"msf1"))
_TOO_LARGE = f"exceeds the limit of {MAX_PIXELS:,} pixels; scale it down"


@runtime_checkable
class ImageSource(Protocol):
    """An image that has not been decoded yet."""

    thread_safe: ClassVar[bool]  # whether several may be decoded concurrently, in any order

    @property
    def name(self) -> str: ...

    def decode(self, min_side: int | None = None, /) -> Image.Image:
        """Return it upright, in mode L or RGB. With `min_side`, it may be downscaled to no less than that."""

    def digest(self) -> str:
        """Identify it by content, whatever its name and location."""


@dataclass(frozen=True, slots=True)
class FileImage:
    """An image file, or one page of it. If `content` holds the file's bytes, `path` is only its name."""

    thread_safe: ClassVar[bool] = True
    path: str
    page: int | None = None  # from 1, in a multi-page file
    offset: int | None = None  # of the page's IFD in a TIFF
    dpi: float = PDF_DPI  # at which a PDF is rendered
    content: bytes | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return self.path if self.page is None else f"{self.path}#{self.page}"

    @property
    def source(self) -> str | bytes:
        return self.path if self.content is None else self.content

    @property
    def is_pdf(self) -> bool:
        return self.path.lower().endswith(".pdf") if self.content is None else _is_pdf_content(self.content)

    def decode(self, min_side: int | None = None, /) -> Image.Image:
        with translate_decoding_errors(self.name):
            if self.is_pdf:
                return self._render_pdf_page()
            with self.open_image() as image:
                if min_side and image.width * image.height <= MAX_PIXELS:
                    image.draft(None, (2 * min_side, 2 * min_side))
                validate_image_size(*image.size)
                if not is_16_bit_color(image):
                    return convert_for_display(image)
                with self.open_image() as copy:
                    return convert_for_display(image, decode_low_bytes(copy))

    def digest(self) -> str:
        with translate_decoding_errors(self.name):
            file_hash = hash_file(self.path) if self.content is None else create_hash(self.content)
        file_hash.update(str(self.page).encode())  # b"None" for a single page, as stored digests have it
        return file_hash.hexdigest()

    @contextmanager
    def open_image(self) -> Iterator[ImageFile.ImageFile]:
        """Open this page without decoding its pixels. PDFs are not supported."""
        # Given a path, Pillow may memory-map the file, and a retained image would keep it open.
        with self.open_file() as file:
            if self.offset is not None:
                from grcnn.io.tiff import TiffPageView

                file = TiffPageView(file, self.offset)
            with _identify_image(file, self.path) as image:
                if self.page and self.offset is None:
                    image.seek(self.page - 1)
                yield image

    def open_file(self) -> BinaryIO:
        return Path(self.path).open("rb") if self.content is None else io.BytesIO(self.content)

    def _render_pdf_page(self) -> Image.Image:
        from grcnn.io import pdf

        page_index = (self.page or 1) - 1
        width, height = (side * self.dpi / 72 for side in pdf.get_page_size(self.source, page_index))
        validate_image_size(width, height)
        return pdf.render_page(self.source, page_index, (math.ceil(width), math.ceil(height)))


@dataclass(frozen=True, slots=True)
class InMemoryImage:
    thread_safe: ClassVar[bool] = False  # a PIL image loads lazily
    content: Any  # a PIL image, an HW or HWC array, or an HW or CHW tensor
    name: str

    def decode(self, min_side: int | None = None, /) -> Image.Image:
        with translate_decoding_errors(self.name):
            if isinstance(self.content, Image.Image):
                validate_image_size(*self.content.size)
                return convert_for_display(self.content).copy()
            array = _convert_tensor(self.content) if hasattr(self.content, "movedim") else np.asarray(self.content)
            if not array.ndim:
                raise InputError(
                    "not an image: expected a path, bytes, a binary file, a PIL image, an array or a tensor, "
                    f"got {type(self.content).__name__}"
                )
            if array.ndim >= 2 and array.size:
                validate_image_size(*array.shape[:2])
            return convert_for_display(convert_array_to_image(array))

    def digest(self) -> str:
        array = self.content
        is_decoded = isinstance(array, np.ndarray) and array.dtype == np.uint8 and array.shape[2:] in ((), (3,))
        return compute_digest((array if is_decoded else self.decode()).tobytes())


@dataclass(frozen=True)
class InvalidInput:
    """A placeholder for an unusable input, so that results keep the order of the inputs."""

    thread_safe: ClassVar[bool] = True
    name: str
    error: InputError

    def decode(self, min_side: int | None = None, /) -> Image.Image:
        raise self.error

    def digest(self) -> str:
        raise self.error


def list_pages(path: Path | str, content: bytes | None = None, dpi: float = PDF_DPI) -> list[FileImage]:
    """Return an image for each page of a PDF, TIFF or HEIF file, and a single image for any other file."""
    file = FileImage(str(path), dpi=dpi, content=content)
    offsets: Sequence[int | None] = []
    if file.path.lower().endswith(_MULTI_PAGE_SUFFIXES) if content is None else has_page_table(content):
        with suppress(InputError), translate_decoding_errors(file.name):  # `decode` reports the same error
            offsets = _read_page_offsets(file)
    if len(offsets) > MAX_PAGES:
        raise InputError(f"{file.name}: exceeds the limit of {MAX_PAGES:,} pages; split it")
    if not offsets:
        return [file]
    is_multi_page = len(offsets) > 1
    return [replace(file, page=page if is_multi_page else None, offset=x) for page, x in enumerate(offsets, 1)]


def has_page_table(content: bytes) -> bool:
    """Whether `content` starts like a PDF, TIFF or HEIF file."""
    return _is_pdf_content(content) or content.startswith(_TIFF_SIGNATURES) or content.startswith(_HEIF_SIGNATURES, 4)


def _is_pdf_content(content: bytes) -> bool:
    """Viewers accept text, such as a BOM or HTTP headers, before the header. An image has a zero byte before that."""
    return b"%PDF-" in content[:1024].partition(b"\0")[0]


def validate_image_size(width: float, height: float) -> None:
    if width * height > pixel_limit.get():
        raise InputError(_TOO_LARGE)
    if not width * height:
        raise InputError("the image has no pixels")


@contextmanager
def translate_decoding_errors(name: str) -> Iterator[None]:
    """Raise any decoder exception as an `InputError` that starts with `name`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except Image.DecompressionBombError:
        raise InputError(f"{name}: {_TOO_LARGE}") from None
    except MemoryError:
        raise InputError(f"{name}: too large for the available memory; scale it down") from None
    except Exception as error:  # decoders raise arbitrary exception types on corrupt data
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{name}: {error.strerror}; check the path") from error
        raise InputError(f"{name}: corrupt or truncated ({str(error).strip()}); replace or remove it") from error


def _read_page_offsets(image: FileImage) -> Sequence[int | None]:
    """Return an entry per page, which is None in formats that find pages by number."""
    if image.is_pdf:
        from grcnn.io import pdf

        return [None] * pdf.count_pages(image.source)
    with image.open_file() as file:
        header = file.read(12)
        if header.startswith(_TIFF_SIGNATURES):
            from grcnn.io.tiff import read_page_offsets

            return read_page_offsets(file, MAX_PAGES + 1)
        if header.startswith(_HEIF_SIGNATURES, 4):
            return [None] * getattr(_identify_image(file, image.path), "n_frames", 1)
    return []


def _identify_image(file: BinaryIO, name: str) -> ImageFile.ImageFile:
    with suppress(UnidentifiedImageError):
        return select_raw_decoder(Image.open(file, formats=_FORMATS))
    file.seek(0)
    if not (header := file.read(12)):
        raise InputError("the file is empty; replace or remove it")
    if not header.startswith(_HEIF_SIGNATURES, 4):
        raise InputError(_describe_unsupported_file(header, name))
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise InputError("HEIC images need the heic extra: pip install pillow-heif") from None
    file.seek(0)
    return HeifImageFile(file)


def _describe_unsupported_file(header: bytes, name: str) -> str:
    media_type = mimetypes.guess_file_type(name)[0] or ""
    is_mp4 = header.startswith(b"ftyp", 4) and not header.startswith(b"avi", 8)  # but not AVIF
    if media_type.startswith("video/") or is_mp4 or header.startswith(b"\x1aE\xdf\xa3") or header[8:] == b"AVI ":
        return "a video, not an image; extract its frames first"
    if header.startswith(b"%PDF-"):
        return "a PDF under another suffix; rename it to end in .pdf"
    if media_type and Image.registered_extensions().get(Path(name).suffix.lower()) not in (*_FORMATS, "MPO"):
        return f"unsupported file type {media_type}; convert it to PNG or JPEG, or remove it"
    return "corrupt, or not a supported image format; save it as PNG or JPEG, or remove it"


def _convert_tensor(tensor: Any) -> np.ndarray:
    """torch's convention is CHW. A first axis too long to be channels means HWC."""
    tensor = tensor.detach().cpu()
    if tensor.ndim == 3 and len(tensor) <= 4:
        tensor = tensor.movedim(0, -1)
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
