"""Loading the models, and running the server process."""

import gc
import os
import re
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import uvicorn
from PIL import Image, ImageDraw

from grcnn.api import DeviceLike, PathLike, normalize_device
from grcnn.api.inference import load
from grcnn.errors import GrcnnError, UsageError
from grcnn.models.model_config import MODEL_DIRECTORY, WEIGHTS_FILE
from grcnn.models.registry import SHIPPED_DIRECTORY, SHIPPED_MODELS
from grcnn.runtime.device import select_device
from grcnn.runtime.predictor import BasePredictor
from grcnn.server.app import create_app
from grcnn.server.limits import Limits
from grcnn.server.middleware import is_loopback
from grcnn.utils.logging import logger

_MIN_TOKEN_LENGTH = 16


def serve(
    models: PathLike | Sequence[PathLike] = (),
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    device: DeviceLike = None,
    limits: Limits | None = None,
) -> None:
    """Serve the bundled models and `models` until SIGINT or SIGTERM, then finish the requests in flight."""
    if not token and not is_loopback(host):
        raise UsageError(f"`host` {host} is reachable from other machines; set GRCNN_TOKEN or pass `token`")
    if token and not re.fullmatch(rf"[!-~]{{{_MIN_TOKEN_LENGTH},}}", token):
        raise UsageError(f"`token` must have at least {_MIN_TOKEN_LENGTH} ASCII characters, and no spaces")
    limits = limits or Limits()
    os.environ.setdefault("GRCNN_RETAIN_MEMORY", "0")  # a long-lived process returns freed memory to the system
    with _bind_socket(host, port) as listener:
        predictors = load_predictors([models] if isinstance(models, str | os.PathLike) else models, device)
        gc.freeze()  # a full collection would stall every request, and copy the pages that the forks share
        if fork := sys.platform == "linux" and select_device(normalize_device(device)).type == "cpu":
            os.register_at_fork(after_in_child=listener.close)
        config = uvicorn.Config(
            create_app(predictors, token=token, limits=limits, fork=fork),
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=round(limits.timeout_seconds),
        )
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"Serving {', '.join(predictors)} at {address}", flush=True)
        uvicorn.Server(config).run([listener])


def load_predictors(models: Sequence[PathLike], device: DeviceLike) -> dict[str, BasePredictor[Any]]:
    """Load and warm up the bundled models and `models`, each of which is named after its directory or file."""
    references: dict[str, PathLike] = {
        name: SHIPPED_DIRECTORY / name for name in SHIPPED_MODELS if (SHIPPED_DIRECTORY / name / WEIGHTS_FILE).exists()
    }
    for model in models:
        name = _get_served_name(model)
        if name in references and os.fspath(model) != name:
            raise UsageError(f"{os.fspath(model)}: a model called {name} is already served; rename it")
        references[name] = model
    logger.info("Loading %d models; the first start also compiles their kernels", len(references))
    predictors = {name: load(reference, device=device) for name, reference in references.items()}
    for predictor in predictors.values():
        _warm_up(predictor)
    return predictors


def _get_served_name(model: PathLike) -> str:
    path = Path(os.path.abspath(model))  # noqa: PTH100 (`resolve` would follow a link to another name)
    name = path.parent.name if path.name == MODEL_DIRECTORY else path.name
    return re.sub(r"[^\w.-]+", "-", name.removesuffix(".onnx"))


def _warm_up(predictor: BasePredictor[Any]) -> None:
    """Load or compile the kernels now, so that the first request does not wait for them."""
    image = Image.new("L", (96, 32), 255)
    ImageDraw.Draw(image).text((8, 2), "1250", font_size=24)
    predictor([[[[0, 0], [6, 0], [2, 10]]]] if predictor.config.takes_strokes else image)


def _bind_socket(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise GrcnnError(f"cannot listen on {host} port {port} ({error}); choose another `host` or `port`") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # inherited by connections; Nagle would add 40 ms
    return listener
