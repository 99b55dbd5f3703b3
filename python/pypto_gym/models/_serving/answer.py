"""Turns one request's tokens into the pieces of its answer."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

from tokenizers.decoders import DecodeStream
from transformers.cli.serving.utils import Detokenizer, ReasoningText

from .job import Job

# Enough of a prompt for a decoder to know that the answer is not the start of the text.
_CONTEXT_TOKENS = 4


class _Pieces:
    """Takes the place of the queue. It ends the text at a stop string, and holds back what may be the start of one."""

    def __init__(self, queue: asyncio.Queue[Any], stop: Sequence[str]) -> None:
        self._queue, self._stop = queue, stop
        self._held = ""
        self._follows_reasoning = False
        self.has_stopped = False

    def put_nowait(self, piece: Any) -> None:
        if self.has_stopped:
            return
        if type(piece) is str:
            self._put_text(piece.lstrip() if self._follows_reasoning else piece)
            return
        self._release(len(self._held))
        self._follows_reasoning = isinstance(piece, ReasoningText)
        self._queue.put_nowait(piece)

    def _put_text(self, text: str) -> None:
        self._follows_reasoning &= not text
        self._held = held = self._held + text
        if found := [at for stop in self._stop if (at := held.find(stop)) >= 0]:
            self._release(min(found))
            self.has_stopped = True
            self._queue.put_nowait(None)
            return
        starts = (at for at in range(len(held)) if any(stop.startswith(held[at:]) for stop in self._stop))
        self._release(next(starts, len(held)))

    def _release(self, count: int) -> None:
        if count:
            self._queue.put_nowait(self._held[:count])
        self._held = self._held[count:]


class Answer(Detokenizer):  # type: ignore[misc]
    """Its `queue` gets text, reasoning and tool calls, and then None or an error."""

    def __init__(self, tokenizer: Any, job: Job, response_parser: Any) -> None:
        self.queue: asyncio.Queue[Any] = asyncio.Queue()
        self._pieces = _Pieces(self.queue, job.stop)
        super().__init__(tokenizer, self._pieces, response_parser)
        self.finish_reason = "length"
        self._job = job
        self._undecoded: list[int] = []
        context = job.prompt[-_CONTEXT_TOKENS:] if job.continues_text else []
        while "\ufffd" in tokenizer.decode(context):  # A character must not be cut.
            context = context[1:]
        self._decode_stream = DecodeStream(context, skip_special_tokens=True)

    def put_token(self, token_id: int) -> None:
        is_end = token_id in self._job.end_tokens
        if is_end:
            self.total_tokens += 1
        elif self._parser is None:
            self._decode(token_id)
        else:
            super().put_token(token_id)
        if is_end or self._pieces.has_stopped:
            self.finish_reason = "stop"
        if self._pieces.has_stopped:
            self.cancel()

    def _decode(self, token: int) -> None:
        self.total_tokens += 1
        self._undecoded.append(token)
        if (text := self._decode_stream.step(self._tokenizer, token)) is not None:
            self._undecoded.clear()
            self._pieces.put_nowait(text)

    def end(self) -> None:
        self._pieces.put_nowait(self._tokenizer.decode(self._undecoded))
        super().end()
        if self._pieces.has_stopped:
            self.finish_reason = "stop"
