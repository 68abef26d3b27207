"""Assembling the ASGI application."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from grcnn import __version__
from grcnn.errors import GrcnnError
from grcnn.runtime.predictor import BasePredictor
from grcnn.server.limits import Limits
from grcnn.server.middleware import AccessControl, AdmissionControl
from grcnn.server.routes import router
from grcnn.server.service import Service

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_MAX_DETAIL_LENGTH = 2000


def create_app(
    predictors: Mapping[str, BasePredictor[Any]],
    *,
    token: str | None = None,
    limits: Limits | None = None,
    fork: bool = False,
) -> FastAPI:
    """Return an ASGI application that serves `predictors` under their names.

    With `fork`, concurrent predictions run in forks of this process. That needs Linux, predictors on the CPU, and no
    other running thread.
    """
    limits = limits or Limits()
    # FastAPI's two documentation pages load from a CDN.
    app = FastAPI(
        title="grcnn",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # its logs could quote an upload
        lifespan=_close_on_shutdown,
    )
    app.state.service = Service(predictors, limits, fork=fork)
    app.include_router(router)
    app.add_route("/", lambda _: FileResponse(_STATIC_DIRECTORY / "index.html"), include_in_schema=False)
    app.add_route("/docs", lambda _: FileResponse(_STATIC_DIRECTORY / "docs.html"), include_in_schema=False)
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))
    for error_type in (GrcnnError, ClientDisconnect):
        app.add_exception_handler(error_type, _handle_invalid_request)
    app.add_middleware(AdmissionControl, limits=limits)
    app.add_middleware(AccessControl, token=token)
    return app


@asynccontextmanager
async def _close_on_shutdown(app: FastAPI) -> AsyncIterator[None]:
    with closing(app.state.service):
        yield


async def _handle_invalid_request(_request: Request, error: Exception) -> Response:
    """Every error body is `{"detail": MESSAGE}`. A client that has disconnected never receives it."""
    return Response(json.dumps({"detail": str(error)[:_MAX_DETAIL_LENGTH]}), 422, media_type="application/json")
