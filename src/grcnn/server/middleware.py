"""ASGI middleware for access control and admission control."""

import asyncio
import ipaddress
import re
import secrets
from functools import lru_cache

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from grcnn.server.limits import Limits

_SECURITY_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


@lru_cache(16)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class AccessControl:
    """Blocks other web origins, and DNS rebinding: without a `token`, the Host header must be a loopback name."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        denial = self._check_access(scope) if scope["type"] == "http" else None
        await (denial or self._app)(scope, receive, send_with_headers)

    def _check_access(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not self._token and not is_loopback(re.sub(r":\d+$", "", host)):
            return JSONResponse({"detail": "the Host header must be localhost, unless the server has a token"}, 403)
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return JSONResponse({"detail": "cross-origin requests are not allowed"}, 403)
        if self._token and scope["path"].removeprefix(scope.get("root_path", "")).startswith("/v1/"):
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(token.encode(), self._token.encode()):
                detail = "send the server's token in the header `Authorization: Bearer TOKEN`"
                return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        return None


class AdmissionControl:
    """Bounds the size and duration of uploads, and the number of requests in flight. Sets `state.deadline`."""

    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self._app, self._limits = app, limits
        self._request_count = self._buffered_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            await self._app(scope, receive, send)
            return
        limits, loop = self._limits, asyncio.get_running_loop()
        deadline = scope.setdefault("state", {})["deadline"] = loop.time() + limits.timeout_seconds
        content_length = int(Headers(scope=scope).get("content-length", 0))
        byte_count, is_complete = 0, False

        def validate_size() -> None:
            if max(byte_count, content_length) > limits.max_upload_bytes:
                raise HTTPException(413, f"the upload exceeds the limit of {limits.max_upload_bytes:,} bytes")
            if self._buffered_bytes > limits.max_buffered_bytes:
                raise HTTPException(503, "too many uploads are queued; try again", {"Retry-After": "1"})

        async def receive_within_limits() -> Message:
            nonlocal byte_count, is_complete
            if is_complete:  # a wait for the client to disconnect
                return await receive()
            validate_size()
            try:
                async with asyncio.timeout_at(min(deadline, loop.time() + limits.idle_timeout_seconds)):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "the upload timed out", {"Connection": "close"}) from None
            chunk_size, is_complete = len(message.get("body", b"")), not message.get("more_body")
            byte_count += chunk_size
            self._buffered_bytes += chunk_size
            validate_size()
            return message

        if self._request_count >= limits.max_requests:
            detail = f"the queue is full ({limits.max_requests} requests); try again"
            await JSONResponse({"detail": detail}, 503, {"Retry-After": "1"})(scope, receive, send)
            return
        self._request_count += 1
        try:
            await self._app(scope, receive_within_limits, send)
        finally:
            self._request_count -= 1
            self._buffered_bytes -= byte_count
