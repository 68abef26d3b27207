"""The HTTP routes."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from grcnn.errors import InputError, format_list
from grcnn.io.images import ImageSource
from grcnn.models.registry import SHIPPED_MODELS
from grcnn.ocr.writers import WRITERS
from grcnn.runtime.predictor import Failure
from grcnn.server.forms import OcrForm, PredictForm, UploadForm
from grcnn.server.previews import compute_gate_maps, describe_image
from grcnn.server.service import PageResult, Service


class ErrorBody(BaseModel):
    detail: str


class _DirectRoute(APIRoute):
    """Passes the request and the path parameters to its endpoint, without the cost of FastAPI's dependency solver."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        if "POST" not in (self.methods or ()):
            return super().get_route_handler()

        async def call_endpoint(request: Request) -> Response:
            return await self.endpoint(request, **request.path_params)

        return call_endpoint


router = APIRouter(route_class=_DirectRoute, responses={"default": {"model": ErrorBody, "description": "An error"}})


@router.get("/health")
async def get_health() -> dict[str, str]:
    """Answers once the models are loaded. It needs no token."""
    return {"status": "ok"}


@router.get("/v1/models")
async def list_models(request: Request) -> list[dict[str, Any]]:
    """The served models, each with its `name`, `task`, `architecture`, `takes_strokes` and `summary`."""
    return [
        {
            "name": name,
            "task": predictor.config.task,
            "architecture": predictor.config.architecture,
            "takes_strokes": predictor.config.takes_strokes,
            "summary": SHIPPED_MODELS[name].summary if name in SHIPPED_MODELS else predictor.config.architecture,
        }
        for name, predictor in request.app.state.service.predictors.items()
    ]


@router.post("/v1/ocr", openapi_extra=OcrForm.describe_request())
async def run_ocr(request: Request) -> Response:
    """Read the text and fields of images and PDFs, as `grcnn ocr` does."""
    form = await OcrForm.parse_request(request)
    async with _enter_request(request) as service:
        page_count, pages = await service.start_ocr(form)
        if form.format == "jsonl":
            lines = _stream_pages(request, pages, preview=form.preview)
            return StreamingResponse(lines, 200, {"X-Page-Count": str(page_count)}, "application/x-ndjson")
        results = []
        async for result in pages:
            if await request.is_disconnected():
                raise HTTPException(400, "the client disconnected")
            results.append(result)
        # Only JSON can report one page's failure beside the other pages.
        _raise_failures([page for _, page in results], allow_partial=form.format == "json")
        if form.format == "json":
            return _create_json_response([await service.describe_page(*x, preview=form.preview) for x in results])
        return Response(await service.write_document(results, form.format), media_type=WRITERS[form.format].media_type)


@router.post("/v1/models/{name}/predict", openapi_extra=PredictForm.describe_request())
async def predict(request: Request, name: str) -> Response:
    """Run a model, and return an array of the objects that `grcnn predict --json` prints."""
    form = await PredictForm.parse_request(request)
    async with _enter_request(request) as service:
        results = await service.predict(name, form)
        _raise_failures(results, allow_partial=True)
        return _create_json_response([item.as_dict() if isinstance(item, Failure) else item for item in results])


@router.post("/v1/models/{name}/gates", openapi_extra=UploadForm.describe_request())
async def get_gate_maps(request: Request, name: str) -> Response:
    """The first image as the backbone receives it, and a heat map of the gates for each layer and step."""
    form = await UploadForm.parse_request(request)
    async with _enter_request(request) as service:
        predictor = service.get_predictor(name)
        source = await _get_first_source(service, form, pen=predictor.config.takes_strokes)
        return _create_json_response(await service.bulk_queue.run(lambda: compute_gate_maps(predictor, source)))


@router.post("/v1/preview", openapi_extra=UploadForm.describe_request())
async def get_preview(request: Request) -> Response:
    """The first image or page as the models decode it: its `width`, `height` and a `preview` data URL."""
    form = await UploadForm.parse_request(request)
    async with _enter_request(request) as service:
        source = await _get_first_source(service, form, pen=False)
        return _create_json_response(await service.bulk_queue.run(lambda: describe_image(source)))


@asynccontextmanager
async def _enter_request(request: Request) -> AsyncIterator[Service]:
    """Enforce the request's deadline."""
    service: Service = request.app.state.service
    try:
        async with asyncio.timeout_at(request.state.deadline):
            yield service
    except TimeoutError:
        limit = service.limits.timeout_seconds
        raise HTTPException(503, f"the request exceeded the limit of {limit:g} seconds; send fewer pages") from None


async def _stream_pages(request: Request, pages: AsyncIterator[PageResult], *, preview: bool) -> AsyncIterator[str]:
    while True:
        try:
            async with _enter_request(request) as service:
                if (result := await anext(pages, None)) is None:
                    return
                page = await service.describe_page(*result, preview=preview)
        except HTTPException as error:  # the status has already been sent
            yield json.dumps(Failure("", error.detail).as_dict()) + "\n"
            return
        yield json.dumps(page) + "\n"


async def _get_first_source(service: Service, form: UploadForm, *, pen: bool) -> ImageSource:
    sources = await service.list_images(form, pen=pen)
    if not sources:
        raise InputError("the upload contains no input")
    return sources[0]


def _raise_failures(results: Sequence[object], *, allow_partial: bool) -> None:
    errors = [result.error for result in results if isinstance(result, Failure)]
    if errors and not (allow_partial and len(errors) < len(results)):
        raise InputError(format_list(errors, 5, " | "))


def _create_json_response(content: object) -> Response:
    """ASCII, as the command prints it: a file name may contain surrogates, which UTF-8 cannot encode."""
    return Response(json.dumps(content), media_type="application/json")
