"""Running the predictors and the OCR pipeline for requests."""

import asyncio
import io
import math
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import batched, islice
from typing import Any

import torch
from starlette.exceptions import HTTPException

from grcnn.api.ocr import load_ocr
from grcnn.errors import format_suggestion
from grcnn.io.directories import is_stroke_file_name
from grcnn.io.images import ImageSource, has_page_table
from grcnn.io.inputs import iter_inputs
from grcnn.models.model_config import TaskName
from grcnn.ocr.document import Page
from grcnn.ocr.sources import PageSource, iter_pages
from grcnn.ocr.writers import create_writer
from grcnn.runtime.predictor import BasePredictor, Failure
from grcnn.server.batching import BatchQueue
from grcnn.server.forms import FormValues, OcrForm, PredictForm, UploadForm, parse_fields, parse_predict_options
from grcnn.server.limits import Limits
from grcnn.server.previews import encode_preview
from grcnn.server.workers import ProcessWorker, ThreadWorker

_CHUNK_SIZE = 16
_MAX_PROCESS_WORKERS = 4  # as many as one event loop can keep busy
_MAX_THREAD_WORKERS = 2  # one's network runs while the other holds the GIL
_QUIET_SECONDS = 0.25  # without concurrent requests, after which the server counts as idle

type PageResult = tuple[PageSource, Page | Failure]


class Service:
    """Single predictions have their own workers, which divide the threads among them.

    On the bulk worker, which uses all threads, requests take turns by page or chunk of inputs.
    """

    def __init__(self, predictors: Mapping[str, BasePredictor[Any]], limits: Limits, *, fork: bool) -> None:
        self.predictors, self.limits = predictors, limits
        thread_count = torch.get_num_threads()
        worker_type, max_count = (ProcessWorker, _MAX_PROCESS_WORKERS) if fork else (ThreadWorker, _MAX_THREAD_WORKERS)
        count = min(thread_count, max_count)
        self.interactive_queue = BatchQueue([worker_type(predictors, thread_count // count) for _ in range(count)])
        self.bulk_queue = BatchQueue([ThreadWorker(predictors, thread_count)])
        self._last_contention_time = -math.inf

    def close(self) -> None:
        self.interactive_queue.close()

    def get_predictor(self, name: str) -> BasePredictor[Any]:
        if name not in self.predictors:
            hint = format_suggestion(name[:100], list(self.predictors))
            raise HTTPException(404, f"no model called {name[:100]} is served{hint}; see /v1/models")
        return self.predictors[name]

    async def predict(self, name: str, form: PredictForm) -> list[dict[str, Any] | Failure]:
        """Return the results of the uploads as dicts, in order, with a `Failure` for each unreadable input."""
        predictor = self.get_predictor(name)
        sources = await self.list_images(form, pen=predictor.config.takes_strokes)
        queue = self._select_queue(predictor, len(sources))
        options = form.get_options()
        submit = partial(queue.submit, (name, options), partial(_predict_batch, name, options))
        results: list[Any] = []
        for chunk in batched(sources, _CHUNK_SIZE, strict=False):
            results += await submit(chunk)
        return results

    async def start_ocr(self, form: OcrForm) -> tuple[int, AsyncIterator[PageResult]]:
        """Validate `form`. Return the page count, and an iterator that reads one page per step."""
        pipeline = load_ocr(detector=self.get_predictor(form.detector), recognizer=self.get_predictor(form.recognizer))
        sources = await self._list_sources(iter_pages(form.file, form.pages))
        options = await self.bulk_queue.run(
            lambda: pipeline.create_options(
                fields=parse_fields(form.fields), force_ocr=form.force_ocr, min_confidence=form.min_confidence
            )
        )

        async def read_pages() -> AsyncIterator[PageResult]:
            for source in sources:
                yield source, await self.bulk_queue.run(partial(pipeline.read_page, source, options))

        return len(sources), read_pages()

    async def describe_page(self, source: PageSource, page: Page | Failure, *, preview: bool) -> dict[str, Any]:
        if not preview or isinstance(page, Failure):
            return page.as_dict()
        return page.as_dict() | {"preview": await self.bulk_queue.run(lambda: encode_preview(source.load().render()))}

    async def write_document(self, results: Sequence[PageResult], output_format: str) -> bytes:
        with io.BytesIO() as file, closing(create_writer(output_format, file)) as writer:
            for source, page in results:
                await self.bulk_queue.run(partial(writer.add_page, page, source))
            await self.bulk_queue.run(writer.finish)
            return file.getvalue()

    async def list_images(self, form: UploadForm, *, pen: bool) -> list[ImageSource]:
        files = form.file
        if len(files) == 1 and not (pen or is_stroke_file_name(files[0].name) or has_page_table(files[0].getvalue())):
            return list(iter_inputs(files))  # nothing is parsed, so a thread would only add overhead
        return await self._list_sources(iter_inputs(files, pen=pen))

    def _select_queue(self, predictor: BasePredictor[Any], source_count: int) -> BatchQueue:
        """On an otherwise idle server, a single prediction also goes to the bulk worker, to use every thread."""
        if source_count != 1:
            return self.bulk_queue
        if predictor.config.task == TaskName.READ:  # one line of text is too small to gain from more threads
            return self.interactive_queue
        now = time.monotonic()
        if not (self.bulk_queue.is_idle and self.interactive_queue.is_idle):
            self._last_contention_time = now
        return self.bulk_queue if now - self._last_contention_time > _QUIET_SECONDS else self.interactive_queue

    async def _list_sources[S](self, sources: Iterator[S]) -> list[S]:
        """Exhaust `sources`, which parses the files' page tables, off the event loop."""
        items = await asyncio.to_thread(list, islice(sources, self.limits.max_pages + 1))
        if len(items) > self.limits.max_pages:
            limit = f"{self.limits.max_pages} pages or images"
            raise HTTPException(413, f"the request exceeds the limit of {limit}; send fewer, or set `pages` for OCR")
        return items


def _predict_batch(
    name: str, options: FormValues, predictors: Mapping[str, BasePredictor[Any]], chunks: list[tuple[ImageSource, ...]]
) -> list[list[dict[str, Any] | Failure]]:
    """Return each chunk's results. They are matched by identity, since `fields` gives several for one source."""
    chunk_indices = {id(source): index for index, chunk in enumerate(chunks) for source in chunk}
    results: list[list[Any]] = [[] for _ in chunks]
    sources = [source for chunk in chunks for source in chunk]
    for source, result in predictors[name].stream_with_images(sources, **parse_predict_options(options)):
        results[chunk_indices[id(source)]].append(result if isinstance(result, Failure) else result.as_dict())
    return results
