"""Decides which requests reach the application, and reads their bodies."""

from __future__ import annotations

import asyncio
import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from .errors import ApiError

BODY_SECONDS = 30


def response_to(error: ApiError) -> JSONResponse:
    headers = {"Retry-After": "1"} if error.status == 429 else None
    return JSONResponse({"error": error.details()}, error.status, headers)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Gate:
    """ASGI middleware. It puts a request's body in `scope["body"]`.

    Args:
        local_name: The name by which the server was told to listen on loopback. None if it listens elsewhere.
    """

    def __init__(
        self, app: ASGIApp, *, local_name: str | None, api_key: str | None, most_requests: int, most_bytes: int
    ) -> None:
        self._app, self._local_name, self._api_key = app, local_name, api_key
        self._most_requests, self._most_bytes = most_requests, most_bytes
        self._requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, has_body = Headers(scope=scope), scope["method"] == "POST"
        self._requests += has_body
        try:
            self._check_sender(headers, needs_key=scope["path"] != "/health")
            body = await self._admit(headers, receive) if has_body else b""
            if body is not None:
                await self._app({**scope, "body": body}, receive, send)
        except ApiError as error:
            await response_to(error)(scope, receive, send)
        finally:
            self._requests -= has_body

    def _check_sender(self, headers: Headers, needs_key: bool) -> None:
        """Any web page can make its user's browser send to loopback, and by DNS rebinding even read the answer."""
        if "origin" in headers:
            raise ApiError(403, "this server does not answer web pages")
        host = re.sub(r":\d*$", "", headers.get("host", "")).strip("[]")
        if self._local_name and host != self._local_name and not is_loopback(host):
            raise ApiError(403, "the Host header must name this machine, as localhost or 127.0.0.1 do")
        if self._api_key and needs_key:
            given = headers.get("authorization", "").encode("latin-1")
            if not hmac.compare_digest(given, f"Bearer {self._api_key}".encode()):
                raise ApiError(401, "the API key is missing or wrong", code="invalid_api_key")

    async def _admit(self, headers: Headers, receive: Receive) -> bytes | None:
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise ApiError(415, "the Content-Type must be application/json")
        self._check_size(int(headers.get("content-length", 0)))
        if self._requests > self._most_requests:
            raise ApiError(429, f"the server already has {self._most_requests} requests", code="rate_limit_exceeded")
        try:
            return await asyncio.wait_for(self._read(receive), BODY_SECONDS)
        except asyncio.TimeoutError:
            raise ApiError(408, f"the body did not arrive within {BODY_SECONDS} seconds") from None

    def _check_size(self, size: int) -> None:
        if size > self._most_bytes:
            raise ApiError(413, f"the body is larger than {self._most_bytes} bytes", code="request_too_large")

    async def _read(self, receive: Receive) -> bytes | None:
        """None if the client leaves."""
        body = bytearray()
        while (message := await receive())["type"] == "http.request":
            body += message.get("body", b"")
            self._check_size(len(body))
            if not message.get("more_body"):
                return bytes(body)
        return None
