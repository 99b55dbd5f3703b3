"""Answer chat and completion requests. transformers' handlers write the streams."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import msgspec
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send
from transformers.cli.serving.chat_completion import ChatCompletionHandler
from transformers.cli.serving.completion import CompletionHandler
from transformers.cli.serving.utils import (
    BaseHandler,
    ReasoningText,
    ToolCall,
    build_response_parser,
)

from .._sampling_settings import Sampling
from .answer import Answer
from .engine import Engine, Failure
from .errors import ApiError
from .job import Job
from .protocol import ChatRequest, CompletionRequest, Request, parse

_COMPLETION_TOKENS = 16  # OpenAI's default.


def require_served(engine: Engine, name: str | None) -> None:
    path = PurePath(engine.model_id)
    if name not in (None, engine.model_id, path.name, path.name.removesuffix(".gguf")):
        raise ApiError(404, f"this server has only the model '{engine.model_id}'", "model", "model_not_found")


@dataclass
class _Exchange:
    """transformers' handlers pass it to the engine, and back here, in place of their arguments for `generate`."""

    job: Job
    answer: Answer | None = None


async def _ended_as_openai_does(events: AsyncIterator[str]) -> AsyncIterator[str]:
    async for event in events:
        yield event
    yield "data: [DONE]\n\n"


class _Handler(BaseHandler):  # type: ignore[misc]
    """An ASGI application. The body is in `scope["body"]`."""

    _request_class: type[Request]
    _id_prefix: str

    def __init__(self, engine: Engine) -> None:
        super().__init__(None, engine.generation_state)
        self._engine = engine

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = parse(scope["body"], self._request_class)
        require_served(self._engine, request.model)
        exchange = _Exchange(self._job_for(request, await self.run_in_thread(self._encode, request)))
        identity = self._id_prefix + uuid.uuid4().hex
        try:
            if request.stream:
                inputs, options = {"input_ids": exchange.job.prompt}, msgspec.to_builtins(request.stream_options)
                more = self._stream_arguments(request)
                response = self._streaming(identity, self._engine, inputs, exchange, stream_options=options, **more)
                response.body_iterator = _ended_as_openai_does(response.body_iterator)
            else:
                response = JSONResponse(await self._whole_answer(identity, request, exchange))
            await response(scope, receive, send)
        finally:
            if exchange.answer:
                exchange.answer.cancel()

    def _encode(self, request: Any) -> list[int]:
        raise NotImplementedError

    def _max_tokens(self, request: Any) -> int | None:
        raise NotImplementedError

    def _stream_arguments(self, request: Any) -> dict[str, Any]:
        return {}

    async def _whole_answer(self, identity: str, request: Any, exchange: _Exchange) -> dict[str, Any]:
        raise NotImplementedError

    def _job_for(self, request: Request, prompt: list[int]) -> Job:
        engine, field = self._engine, "messages" if isinstance(request, ChatRequest) else "prompt"
        if not prompt:
            raise ApiError(400, "the prompt is empty", field)
        if len(prompt) >= engine.context:
            sizes = f"the prompt has {len(prompt)} tokens, and the context holds {engine.context} with the answer"
            raise ApiError(400, sizes, field, "context_length_exceeded")
        for name, tokens in ((field, prompt), ("logit_bias", request.logit_bias)):
            if (token := max(tokens, default=0)) >= engine.vocabulary_size:
                raise ApiError(400, f"the model has {engine.vocabulary_size} tokens, so none is numbered {token}", name)
        return Job(
            prompt,
            min(self._max_tokens(request) or engine.context, engine.context - len(prompt)),
            Sampling.of(request, engine.generation_config),
            None if request.seed is None else request.seed % 2**64,
            request.frequency_penalty,
            request.presence_penalty,
            request.logit_bias,
            () if request.ignore_eos else engine.end_tokens,
            [request.stop] if isinstance(request.stop, str) else request.stop,
            continues_text=field == "prompt",
        )

    async def _pieces(self, exchange: _Exchange, response_parser: Any = None) -> tuple[list[Any], dict[str, int]]:
        """The whole answer, and its usage."""
        queue, answer = self._engine.generate_streaming(None, exchange, response_parser)
        pieces = []
        while (piece := await queue.get()) is not None:
            if isinstance(piece, Failure):
                raise piece.error
            pieces.append(piece)
        given, made = len(exchange.job.prompt), answer.total_tokens
        return pieces, {"prompt_tokens": given, "completion_tokens": made, "total_tokens": given + made}

    @staticmethod
    def _get_finish_reason(exchange: Any, _count: int = 0, tool_calls: bool = False) -> str:
        reason: str = exchange.answer.finish_reason
        return "tool_calls" if tool_calls and reason == "stop" else reason

    @staticmethod
    def chunk_to_sse(chunk: Any) -> str:
        """Clients expect a `finish_reason` in every chunk, and transformers leaves out what is null."""
        fields = chunk.model_dump(exclude_none=True)
        for choice in fields["choices"]:
            choice.setdefault("finish_reason", None)
        return f"data: {json.dumps(fields, separators=(',', ':'))}\n\n"


class Completions(_Handler, CompletionHandler):  # type: ignore[misc]
    _request_class, _id_prefix = CompletionRequest, "cmpl-"

    def _encode(self, request: CompletionRequest) -> list[int]:
        prompt: Any = request.prompt
        if isinstance(prompt, list) and not all(isinstance(each, int) for each in prompt):
            if len(prompt) > 1:
                raise ApiError(400, "a request takes one prompt. Send several requests at once", "prompt")
            (prompt,) = prompt
        return self._engine.processor(prompt)["input_ids"] if isinstance(prompt, str) else prompt

    def _max_tokens(self, request: CompletionRequest) -> int:
        return request.max_tokens or _COMPLETION_TOKENS

    async def _whole_answer(self, identity: str, request: CompletionRequest, exchange: _Exchange) -> dict[str, Any]:
        pieces, usage = await self._pieces(exchange)
        choice = {"index": 0, "text": "".join(pieces), "logprobs": None}
        return {
            "id": identity,
            "object": "text_completion",
            "created": int(time.time()),
            "model": self._engine.model_id,
            "choices": [choice | {"finish_reason": self._get_finish_reason(exchange)}],
            "usage": usage,
        }


def _tools_of(request: ChatRequest) -> list[dict[str, Any]] | None:
    return msgspec.to_builtins(request.tools) if request.tools and request.tool_choice == "auto" else None


class Chat(_Handler, ChatCompletionHandler):  # type: ignore[misc]
    _request_class, _id_prefix = ChatRequest, "chatcmpl-"

    def _encode(self, request: ChatRequest) -> list[int]:
        tokenizer, tools = self._engine.processor, _tools_of(request)
        if not tokenizer.chat_template:
            raise ApiError(400, "the model has no chat template. Use /v1/completions")
        if tools and not (self._engine.parses_answers and "tools" in tokenizer.get_chat_template(tools=tools)):
            raise ApiError(400, "the model has no known way to call tools", "tools", "unsupported_parameter")
        messages = [message.for_template() for message in request.messages]
        options = msgspec.to_builtins(request.chat_template_kwargs)
        try:
            return tokenizer.apply_chat_template(messages, tools, add_generation_prompt=True, **options)["input_ids"]
        except Exception as error:  # A template is a program, and may raise anything.
            raise ApiError(400, f"the model's chat template refuses these messages: {error}", "messages") from None

    def _max_tokens(self, request: ChatRequest) -> int | None:
        return min(filter(None, (request.max_completion_tokens, request.max_tokens)), default=None)

    def _stream_arguments(self, request: ChatRequest) -> dict[str, Any]:
        return {"tools": _tools_of(request)}

    async def _whole_answer(self, identity: str, request: ChatRequest, exchange: _Exchange) -> dict[str, Any]:
        engine = self._engine
        parser = build_response_parser(engine.processor, engine.model_config, exchange.job.prompt, _tools_of(request))
        pieces, usage = await self._pieces(exchange, parser)
        content, reasoning = ("".join(each for each in pieces if type(each) is kind) for kind in (str, ReasoningText))
        calls = [
            {"id": f"{identity}_tool_call_{index}", "type": "function", "function": vars(call)}
            for index, call in enumerate(each for each in pieces if isinstance(each, ToolCall))
        ]
        reason = self._get_finish_reason(exchange, tool_calls=bool(calls))
        answer: dict[str, Any] = self._build_completion(
            identity, content, engine.model_id, reason, usage, calls or None, reasoning.strip() or None
        )
        return answer
