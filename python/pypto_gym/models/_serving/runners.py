"""Run jobs on the model, on a thread of their own: together where transformers can batch them, or else in turn.

A runner reports as transformers' own do, by `send_results(ids, tokens, finished)`.
"""

from __future__ import annotations

import collections
import logging
import math
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from transformers import ContinuousBatchingConfig, GenerationConfig
from transformers.generation.continuous_batching.continuous_api import OutputRouter

from .._batching import release_worker_threads
from .._errors import ModelError
from .._timing import is_diffusion
from .errors import ApiError
from .job import Job
from .sampler import Sampler, add_biases

_logger = logging.getLogger(__name__)
# Prompts share only whole pages, and transformers' have 256 tokens.
_PAGE_SIZE = 64


@dataclass
class _Running:
    sampler: Sampler
    sent: int = 0
    error: Exception | None = None


class BatchRunner(OutputRouter):  # type: ignore[misc]
    """On transformers' continuous batching, whose outputs it takes."""

    def __init__(self, model: Any, send_results: Callable[..., None], cache_tokens: int, max_batch: int) -> None:
        super().__init__()
        self._send_results = send_results
        self._running: dict[str, _Running] = {}
        config = ContinuousBatchingConfig(
            page_size=_PAGE_SIZE,
            num_blocks=math.ceil(cache_tokens / _PAGE_SIZE),
            max_requests_per_batch=max_batch,
        )
        self._manager = model.init_continuous_batching(GenerationConfig(do_sample=False, eos_token_id=-1), config)
        self._manager.output_router = self
        try:
            self._manager.warmup()
        except RuntimeError as error:
            if "allocate" not in str(error):  # PyTorch has no class of its own for this on a CPU.
                raise
            raise ModelError(f"there is not enough memory for a cache of {cache_tokens} tokens") from error
        self._manager.batch_processor.model_runner._sample = self._sample
        self._manager.start()

    @property
    def failure(self) -> Exception | None:
        """Why it can run no more jobs."""
        return self._manager.background_thread_status.fatal_error

    def start_job(self, number: int, job: Job) -> None:
        self._running[str(number)] = _Running(Sampler(job))
        options = {"max_new_tokens": job.max_tokens, "eos_token_id": list(job.end_tokens), "streaming": True}
        if self._manager.add_request(job.prompt, str(number), **options) is None:
            del self._running[str(number)]
            self._send_results([], [], [(number, RuntimeError("the model has stopped"))])

    def cancel(self, number: int) -> None:
        if self._running.pop(str(number), None):
            self._manager.cancel_request(str(number))

    def close(self) -> None:
        self._running.clear()
        self._manager.stop(hard_stop=True)

    def _sample(self, scores: torch.Tensor, output_ids: torch.Tensor) -> None:
        batch = self._manager.batch_processor.inputs_and_outputs.requests_in_batch
        names = [each.state.request_id for each in batch if each.has_new_token]
        chosen = output_ids.numpy()[0]
        for index, (name, row) in enumerate(zip(names, scores[0].numpy())):
            chosen[index] = 0
            if running := self._running.get(name):
                try:
                    chosen[index] = running.sampler.choose(row)
                except Exception as error:  # It would end the loop, and with it every other request.
                    _logger.exception("A request failed")
                    running.error = RuntimeError(str(error))

    def deliver(self, output: Any) -> None:
        self.deliver_batch([output])

    def deliver_batch(self, outputs: list[Any]) -> None:
        numbers, tokens = [], []
        finished: list[tuple[int, Exception | None]] = []
        for output in outputs:
            number, running = int(output.request_id), self._running.get(output.request_id)
            if running is None:
                continue
            if error := running.error or (output.error is not None and RuntimeError(output.error)):
                self.cancel(number)
                finished.append((number, error))
                continue
            new, running.sent = output.generated_tokens[running.sent :], len(output.generated_tokens)
            numbers += [number] * len(new)
            tokens += new
            if output.is_finished():
                self._running.pop(output.request_id, None)
                finished.append((number, None))
        self._send_results(numbers, tokens, finished)


def _generate(model: Any, job: Job, streamer: Any) -> None:
    def biased(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        scores = scores.clone()
        add_biases(scores[0].numpy(), job, collections.Counter(ids[0, len(job.prompt) :].tolist()))
        return scores

    try:
        ids, options = torch.tensor([job.prompt]), job.sampling.for_generate(model)
    except ModelError as error:
        raise ApiError(400, str(error)) from None
    if job.logit_bias or job.frequency_penalty or job.presence_penalty:
        options["logits_processor"] = [biased]
    if not is_diffusion(model):
        options["eos_token_id"] = list(job.end_tokens) or None
    elif "logits_processor" in options:
        raise ApiError(400, "a diffusion model takes neither penalties nor a logit_bias")
    # With no seed of its own, a request must not go on from the last one's.
    torch.seed() if job.seed is None else torch.manual_seed(job.seed)
    model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=job.max_tokens, streamer=streamer, **options
    )


class _Streamer:
    """The first thing that it is given is the prompt."""

    def __init__(self, send: Callable[[list[int]], None]) -> None:
        self._send = send
        self._has_prompt = self.is_cancelled = False

    def put(self, tokens: torch.Tensor) -> None:
        if self.is_cancelled:
            raise CancelledError
        if self._has_prompt:
            self._send(tokens.flatten().tolist())
        self._has_prompt = True

    def end(self) -> None:
        pass


class SerialRunner:
    """On `generate`."""

    failure = None

    def __init__(self, model: Any, send_results: Callable[..., None]) -> None:
        self._model, self._send_results = model, send_results
        self._thread = ThreadPoolExecutor(1)
        release_worker_threads()
        self._jobs: dict[int, tuple[Job, _Streamer]] = {}

    def start_job(self, number: int, job: Job) -> None:
        self._jobs[number] = job, _Streamer(lambda tokens: self._send_results([number] * len(tokens), tokens, []))
        self._thread.submit(self._run, number)

    def cancel(self, number: int) -> None:
        if found := self._jobs.pop(number, None):
            found[1].is_cancelled = True

    def close(self) -> None:
        for number in list(self._jobs):
            self.cancel(number)
        self._thread.shutdown()

    def _run(self, number: int) -> None:
        outcome: Exception | None = None
        try:
            if found := self._jobs.get(number):
                _generate(self._model, *found)
        except (CancelledError, ApiError) as error:
            outcome = error
        except Exception as error:
            _logger.exception("A request failed")
            outcome = error
        self._jobs.pop(number, None)
        self._send_results([], [], [(number, outcome)])
