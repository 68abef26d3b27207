"""The HTTP service and its web page. It needs the `serve` extra."""

from grcnn.server.app import create_app
from grcnn.server.limits import Limits
from grcnn.server.main import serve

__all__ = ["Limits", "create_app", "serve"]
