"""The interface of the output formats, and what they share."""

import math
from abc import ABC, abstractmethod
from typing import BinaryIO, ClassVar

import numpy as np

from grcnn.ocr.document import Page, Polygon
from grcnn.ocr.sources import PageSource
from grcnn.runtime.predictor import Failure


class Writer(ABC):
    """Writes pages to `file` one at a time. The document is complete after `finish`, which leaves `file` open."""

    suffix: ClassVar[str]
    media_type: ClassVar[str]

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.page_count = file, 0

    def add_page(self, result: Page | Failure, source: PageSource) -> None:
        if isinstance(result, Failure):
            self._write_failure(result, source)
            return
        self._write_page(result, source)
        self.page_count += 1

    def finish(self) -> None:
        self.file.flush()

    def close(self) -> None:  # noqa: B027
        """Release temporary files, whether or not the document is finished."""

    @abstractmethod
    def _write_page(self, page: Page, source: PageSource) -> None: ...

    def _write_failure(self, failure: Failure, source: PageSource) -> None:  # noqa: B027
        """Most formats omit a page that failed."""

    def _write(self, text: str) -> None:
        self.file.write(text.encode(errors="backslashreplace"))


def get_bounding_box(polygon: Polygon, page: Page) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of `polygon`, in whole pixels within `page`."""
    points = np.clip(polygon, 0, (page.width, page.height))
    (left, top), (right, bottom) = points.min(0), points.max(0)
    return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)
