"""Decoding many images on a thread pool, within a bound on the total pixel count."""

import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from grcnn.errors import InputError
from grcnn.io.images import MAX_PIXELS, ImageSource, pixel_limit
from grcnn.utils.cpu import get_cpu_count

_MIN_THREADED_SECONDS = 0.001  # per image; faster calls only contend for the GIL
_MIN_POOL_SECONDS = 0.02  # of all remaining images; less work does not amortize starting threads
_TIMED_COUNT = 4
_MAX_THREADS = 16
_MAX_TOTAL_PIXELS = 200_000_000  # over all threads


def map_images[T](
    function: Callable[[ImageSource], T], images: Sequence[ImageSource], serial_seconds: float = 0.0
) -> list[T | InputError]:
    """Return each image's result or error, in order. `serial_seconds` is the time per call that holds the GIL."""
    return map_in_threads(function, images, all(image.thread_safe for image in images), serial_seconds)


def map_in_threads[S, T](
    function: Callable[[S], T], items: Sequence[S], thread_safe: bool, serial_seconds: float = 0.0
) -> list[T | InputError]:
    """Like `map_images`, for a `function` that decodes one image per item."""

    def call(item: S) -> T | InputError:
        try:
            return function(item)
        except InputError as error:
            return InputError(str(error))  # the traceback would keep the pixels alive

    start_time = time.monotonic()
    timed_results, remaining = [call(item) for item in items[:_TIMED_COUNT]], items[_TIMED_COUNT:]
    parallel_seconds = (time.monotonic() - start_time) / max(len(timed_results), 1) - serial_seconds  # per item
    is_fast = parallel_seconds < _MIN_THREADED_SECONDS or parallel_seconds * len(remaining) < _MIN_POOL_SECONDS
    in_loader_worker = multiprocessing.current_process().daemon  # the other workers occupy the other cores
    use_threads = thread_safe and not (is_fast or in_loader_worker)
    thread_count = min(get_cpu_count(), _MAX_THREADS) if use_threads else 1
    results: dict[int, T | InputError] = {}
    # A failed item may only exceed its thread's pixel limit, so it is retried with half as many threads.
    while thread_count > 1 and (pending := [index for index in range(len(remaining)) if index not in results]):
        max_pixels = min(MAX_PIXELS, _MAX_TOTAL_PIXELS // thread_count)
        with ThreadPoolExecutor(thread_count, initializer=pixel_limit.set, initargs=(max_pixels,)) as pool:
            attempts = zip(pending, pool.map(call, [remaining[index] for index in pending]), strict=True)
            results |= {index: result for index, result in attempts if not isinstance(result, InputError)}
        thread_count //= 2
    return timed_results + [results[index] if index in results else call(item) for index, item in enumerate(remaining)]
