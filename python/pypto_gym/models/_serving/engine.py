"""The one model, as transformers' handlers of requests see it."""

from __future__ import annotations

import asyncio
import contextlib
from types import SimpleNamespace
from typing import Any

from transformers.cli.serving.model_manager import EngineClient
from transformers.cli.serving.utils import _StreamError, build_response_parser

from .._batching import can_batch
from .._prompts import context_of
from .._warming import BATCHES
from .answer import Answer
from .errors import ApiError
from .job import Job
from .runners import BatchRunner, SerialRunner

_STOPPING = 503, "the server is stopping"


def _finds_the_answer(tokenizer: Any, config: Any) -> bool:
    """transformers chooses a parser by the architecture. Under another chat template, that would echo the prompt."""
    try:
        prompt = tokenizer.apply_chat_template([{"role": "user", "content": "question"}], add_generation_prompt=True)
    except Exception:  # There is no template, or it wants more. A chat request is then told so.
        return False
    parser = build_response_parser(tokenizer, config, prompt["input_ids"])
    return parser is not None and "question" not in str(parser.initial_events)


class Failure(_StreamError):  # type: ignore[misc]
    """Ends the queue of an answer that failed."""

    def __init__(self, error: ApiError) -> None:
        super().__init__(error.details())
        self.error = error


class Engine(EngineClient):  # type: ignore[misc]
    """transformers loads each model in a process of its own. This one is already loaded, and runs on a thread."""

    def __init__(self, name: str, model: Any, tokenizer: Any, cache_tokens: int, max_batch: int) -> None:
        config, defaults = model.config, getattr(model, "generation_config", None)
        self.context = min(context_of(config), cache_tokens)
        self.vocabulary_size = config.get_text_config().vocab_size
        ends = getattr(defaults or config, "eos_token_id", None)
        self.end_tokens = sorted({*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id} - {None})
        self.is_batched = can_batch(model, self.context)
        self._is_stopping = False

        self.parses_answers = _finds_the_answer(tokenizer, config)
        cache_tokens = min(cache_tokens, self.context * max_batch)
        self.runner = (
            BatchRunner(model, self._send, cache_tokens, max_batch)
            if self.is_batched
            else SerialRunner(model, self._send)
        )
        loaded = SimpleNamespace(load_config=lambda _: (config, defaults), load_processor=lambda _: tokenizer)
        super().__init__(name, loaded, connection=(SimpleNamespace(put=self._pass_on), None, 0))

    def _start_reading_results(self) -> None:
        """They need no queue, since they come from this process."""

    def _send(self, *results: Any) -> None:
        """On the runner's thread."""
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._deliver, *results)

    def _deliver(self, numbers: list[int], tokens: list[int], finished: list[tuple[int, Exception | None]]) -> None:
        for number, token in zip(numbers, tokens):
            future, answer = self.pending_requests.get(number, (None, None))
            if answer and not future.done():
                try:
                    answer.put_token(token)
                except Exception as error:  # As when the model writes a tool call that is not JSON.
                    self.runner.cancel(number)
                    future.set_result(ApiError(500, f"the model's answer cannot be read: {error}"))
        for number, outcome in finished:
            future, _ = self.pending_requests.get(number, (None, None))
            if future and not future.done():
                future.set_result(outcome)

    def _pass_on(self, message: tuple[Any, ...]) -> None:
        method, number, *job = message
        self.runner.cancel(number) if method == "cancel" else self.runner.start_job(number, job[0])

    def generate_streaming(self, _inputs: Any, exchange: Any, response_parser: Any = None) -> tuple[Any, Answer]:
        """Starts `exchange.job`, and sets `exchange.answer`."""
        response_parser = response_parser if self.parses_answers else None
        exchange.answer = answer = Answer(self.processor.backend_tokenizer, exchange.job, response_parser)
        answer.task = asyncio.create_task(self._run(exchange.job, answer))
        return answer.queue, answer

    async def _run(self, job: Job, answer: Answer) -> None:
        try:
            if self._is_stopping:
                raise ApiError(*_STOPPING)
            await self._send_request("generate", (job,), answer)
            answer.end()
        except ApiError as error:
            answer.queue.put_nowait(Failure(error))
        except Exception as error:
            answer.queue.put_nowait(Failure(ApiError(500, str(error))))

    async def warm_up(self) -> None:
        """Compiles the kernels, so that no request waits for that."""
        for lengths in BATCHES:
            await asyncio.gather(*(self._send_request("generate", (Job([0] * each, 3),)) for each in lengths))

    def refuse_requests(self) -> None:
        """Fails those that are running, and any that come."""
        self._is_stopping = True
        for future, _ in self.pending_requests.values():
            if not future.done():
                future.set_result(ApiError(*_STOPPING))

    def close(self) -> None:
        self.runner.close()
