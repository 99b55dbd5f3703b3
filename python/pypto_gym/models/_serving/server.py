"""The routes, and the HTTP server that runs them."""

from __future__ import annotations

import asyncio
import socket
import time
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from transformers.cli.serving.utils import CancelOnDisconnect

from .._errors import ModelError
from .engine import Engine
from .errors import ApiError
from .gate import Gate, is_loopback, response_to
from .handlers import Chat, Completions, require_served

_LEAST_BODY_BYTES = 1 << 20
# A token is about four characters, and JSON may spell one character in twelve bytes.
_BYTES_PER_TOKEN = 48
_GRACE_SECONDS = 2


async def _explain(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, f"{error.detail}: {request.method} {request.scope['path']}")
    return response_to(error if isinstance(error, ApiError) else ApiError(500, "the server failed. Its log says why"))


def _application(engine: Engine) -> Starlette:
    card = {"id": engine.model_id, "object": "model", "created": int(time.time()), "owned_by": "local"}
    card["max_model_len"] = engine.context

    async def models(_request: Request) -> JSONResponse:
        return JSONResponse({"object": "list", "data": [card]})

    async def model(request: Request) -> JSONResponse:
        require_served(engine, request.path_params["name"])
        return JSONResponse(card)

    async def health(_request: Request) -> JSONResponse:
        return JSONResponse({"status": "ok", "requests": len(engine.pending_requests)})

    routes = [
        Route("/v1/chat/completions", Chat(engine), methods=["POST"]),
        Route("/v1/completions", Completions(engine), methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", model),
        Route("/health", health),
    ]
    return Starlette(routes=routes, exception_handlers=dict.fromkeys((ApiError, HTTPException, Exception), _explain))


class Server(uvicorn.Server):  # type: ignore[misc]
    """Serves an engine on a socket that is already listening, to which the user gave the name `host`."""

    def __init__(
        self, engine: Engine, listener: socket.socket, host: str, most_requests: int, api_key: str | None = None
    ) -> None:
        self._engine, self._listener = engine, listener
        gate = Gate(
            CancelOnDisconnect(_application(engine)),
            local_name=host if is_loopback(listener.getsockname()[0]) else None,
            api_key=api_key,
            most_requests=most_requests,
            most_bytes=max(_LEAST_BODY_BYTES, _BYTES_PER_TOKEN * engine.context),
        )
        options: dict[str, Any] = {"lifespan": "off", "ws": "none", "proxy_headers": False, "log_level": "warning"}
        super().__init__(uvicorn.Config(gate, timeout_graceful_shutdown=_GRACE_SECONDS, **options))

    def serve_until_stopped(self) -> None:
        asyncio.run(self.serve([self._listener]))
        if failure := self._engine.runner.failure:
            raise ModelError(f"the server has stopped, because the model failed: {failure}")

    async def on_tick(self, counter: int) -> bool:
        return bool(await super().on_tick(counter) or self._engine.runner.failure)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._engine.refuse_requests()
        await super().shutdown(sockets)
