"""Preprocessed images for every task: cached in memory if they fit, otherwise decoded batch by batch."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np

from grcnn.errors import InputError, raise_input_errors
from grcnn.io.images import ImageSource
from grcnn.io.parallel import map_in_threads
from grcnn.utils.logging import logger

_CHUNK_BYTES = 1 << 22
_MIN_CHUNK_SIZE, _MAX_CHUNK_SIZE = 8, 1024
_MIN_LOGGED_COUNT = 10_000


class _Scanned(NamedTuple):
    pixels: np.ndarray | None  # None unless the store caches them
    byte_count: int
    measurement: Any


class ImageStore:
    """`load(index)` decodes and preprocesses `images[index]` to an array of any shape, or raises `InputError`."""

    def __init__(self, images: Sequence[ImageSource], load: Callable[[int], np.ndarray]) -> None:
        self.images, self._load = images, load
        self.thread_safe = all(image.thread_safe for image in images)
        self.errors: dict[int, InputError] = {}  # by index, after `scan`
        self._cache: dict[int, np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self.images)

    @property
    def in_memory(self) -> bool:
        return self._cache is not None

    def scan[M](
        self,
        memory_bytes: float,
        measure: Callable[[np.ndarray], M] | None = None,
        map_chunks: Callable[..., Iterable[Any]] = map,
    ) -> dict[int, M]:
        """Load every image once, fill `errors`, and cache the arrays if all of them fit in `memory_bytes`.

        Returns `measure(array)` for each index that loads. `map_chunks` is an ordered `map`, such as a process pool's.
        """
        if len(self) > _MIN_LOGGED_COUNT:
            logger.info(f"Checking {len(self):,} images.")
        first_chunk = self._scan_chunk(measure, True, range(min(len(self), _MIN_CHUNK_SIZE)))
        mean_bytes = np.mean([result.byte_count for result in first_chunk if isinstance(result, _Scanned)] or [1])
        # The estimate only spares a hopeless attempt; the running total below decides.
        cache: dict[int, np.ndarray] | None = {} if mean_bytes * len(self) <= 2 * memory_bytes else None
        size = int(np.clip(_CHUNK_BYTES // mean_bytes, _MIN_CHUNK_SIZE, _MAX_CHUNK_SIZE))
        chunks = [range(start, min(start + size, len(self))) for start in range(len(first_chunk), len(self), size)]
        other_chunks = map_chunks(partial(self._scan_chunk, measure, cache is not None), chunks)

        measurements = {}
        for index, result in enumerate(chain(first_chunk, chain.from_iterable(other_chunks))):
            if isinstance(result, InputError):
                self.errors[index] = result
                continue
            if measure:
                measurements[index] = result.measurement
            if (memory_bytes := memory_bytes - result.byte_count) < 0:
                cache = None
            elif cache is not None:
                cache[index] = cast(np.ndarray, result.pixels)
        self._cache = cache
        return measurements

    def get_arrays(self, indices: Sequence[int] | np.ndarray) -> list[np.ndarray]:
        """Return the arrays at `indices`, which callers must not modify. An unreadable image raises `InputError`."""
        indices = np.asarray(indices).tolist()
        if self._cache is not None and not any(index in self.errors for index in indices):
            return [self._cache[index] for index in indices]
        arrays = map_in_threads(self._load, list(indices), self.thread_safe)
        raise_input_errors([array for array in arrays if isinstance(array, InputError)])
        return cast(list[np.ndarray], arrays)

    def _scan_chunk(
        self, measure: Callable[[np.ndarray], Any] | None, keep_pixels: bool, indices: range
    ) -> list[_Scanned | InputError]:
        def scan_image(index: int) -> _Scanned:
            pixels = self._load(index)
            return _Scanned(pixels if keep_pixels else None, pixels.nbytes, measure(pixels) if measure else None)

        return map_in_threads(scan_image, indices, self.thread_safe)
