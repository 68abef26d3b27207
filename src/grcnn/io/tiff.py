"""Constant-time access to TIFF pages. Pillow seeks from the first page, which is quadratic over a whole file."""

import io
from typing import BinaryIO

from PIL.TiffImagePlugin import ImageFileDirectory_v2

_BIGTIFF_VERSION = 43  # its header and offsets are twice as long
_NEW_SUBFILE_TYPE, _OVERVIEW_OR_MASK_BITS = 254, 0b101
_SUBFILE_TYPE, _OVERVIEW = 255, 2


def read_page_offsets(file: BinaryIO, max_count: int) -> list[int]:
    """Return the offsets of the pages among the first `max_count` IFDs, without overviews and transparency masks.

    In a truncated file, the last offset is that of an unreadable page.
    """
    is_page: dict[int, bool] = {}
    tags = ImageFileDirectory_v2(_read_header(file))
    while (offset := tags.next) and offset not in is_page and len(is_page) < max_count:
        file.seek(offset)
        tags.load(file)
        is_overview = tags.get(_NEW_SUBFILE_TYPE, 0) & _OVERVIEW_OR_MASK_BITS or tags.get(_SUBFILE_TYPE) == _OVERVIEW
        is_page[offset] = not is_overview
    if len(is_page) == max_count:  # the caller's limit is exceeded, whatever the IFDs hold
        return list(is_page)
    return [offset for offset in is_page if is_page[offset]]


class TiffPageView(io.BufferedReader):
    """A view of `file` whose header points to the page at `offset` as the first."""

    def __init__(self, file: BinaryIO, offset: int) -> None:
        header = _read_header(file)
        file.seek(0)
        super().__init__(file)  # type: ignore[arg-type]
        half = len(header) // 2
        self._header = header[:half] + offset.to_bytes(half, "little" if header.startswith(b"II") else "big")

    def read(self, size: int | None = -1, /) -> bytes:
        start, content = self.tell(), super().read(size)
        patched = self._header[start : start + len(content)]
        return patched + content[len(patched) :] if patched else content


def _read_header(file: BinaryIO) -> bytes:
    file.seek(0)
    header = file.read(8)
    return header + file.read(8) if _BIGTIFF_VERSION in header[2:4] else header
