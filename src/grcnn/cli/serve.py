"""The `serve` command."""

from importlib.util import find_spec
from typing import Annotated

from typer import Argument, Option

from grcnn.cli.options import Device
from grcnn.errors import UsageError


def serve(
    models: Annotated[list[str] | None, Argument(metavar="[MODEL]", help="Served beside the bundled models.")] = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="Any but a loopback address needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", help="0 takes any free port.")] = 8000,
    token: Annotated[
        str | None, Option(metavar="SECRET", envvar="GRCNN_TOKEN", help="The bearer token that requests must send.")
    ] = None,
    device: Device = None,
) -> None:
    """Serve OCR and the models over HTTP, with a web page."""
    if not all(map(find_spec, ("fastapi", "uvicorn", "multipart"))):
        raise UsageError("the server needs more packages; run: pip install fastapi uvicorn multipart httptools")
    from grcnn import server

    server.serve(models or (), host=host, port=port, token=token, device=device)
