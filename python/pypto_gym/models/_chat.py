"""A conversation with a model, whose cache is kept from one turn to the next."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import torch

from ._errors import ModelError
from ._loading import explained
from ._prompts import context_of
from ._requirements import import_transformers
from ._timing import is_diffusion


class Reply(NamedTuple):
    tokens: int
    forgotten_turns: int
    """How many of the oldest were dropped to make room."""


class _Interrupted(Exception):
    pass


class _Listener:
    """A streamer. The first thing that it is given is the prompt."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner
        self.tokens: list[int] = []
        self.is_interrupted = False

    def put(self, tokens: torch.Tensor) -> None:
        self.tokens += tokens.flatten().tolist()
        self._inner.put(tokens)
        if self.is_interrupted:
            raise _Interrupted

    def end(self) -> None:
        pass


class Chat:
    """`options` are arguments of `generate`."""

    def __init__(self, model: Any, tokenizer: Any, source: str, system: str | None, options: dict[str, Any]) -> None:
        self._model, self._tokenizer, self._source, self._options = model, tokenizer, source, options
        self._context = context_of(model.config)
        self._system = [] if system is None else [{"role": "system", "content": system}]
        self._turns: list[dict[str, str]] = []
        self._cache: Any = None
        self._cached: list[int] = []
        self._listener: _Listener | None = None

    def interrupt(self) -> bool:
        """Ends the reply after its next token, which leaves the cache whole. False if that was already asked for."""
        if self._listener is None or self._listener.is_interrupted:
            return False
        self._listener.is_interrupted = True
        return True

    def reply(self, text: str, most_tokens: int, streamer: Any) -> Reply:
        """A message that is too long raises `ModelError`, and changes nothing."""
        said = [*self._turns, {"role": "user", "content": text}]
        turns, prompt = self._fit(said, min(most_tokens, self._context // 4))
        ids = torch.tensor([prompt], device=self._model.device)
        options = self._options | {"max_new_tokens": min(most_tokens, self._context - len(prompt))}
        is_usual = self._model._supports_default_dynamic_cache() and not is_diffusion(self._model)
        cache = self._take_cache(prompt) if is_usual else None
        options |= {} if cache is None else {"cache": cache}
        self._listener = listener = _Listener(streamer)
        try:
            with contextlib.suppress(_Interrupted):
                self._model.generate(ids, attention_mask=torch.ones_like(ids), streamer=listener, **options)
        finally:
            self._listener = None
            streamer.end()
        self._cache, self._cached = cache, listener.tokens
        answer = listener.tokens[len(prompt) :]
        content = self._tokenizer.decode(answer, skip_special_tokens=True)
        self._turns = [*turns, {"role": "assistant", "content": content}]
        return Reply(len(answer), (len(said) - len(turns)) // 2)

    def _encode(self, turns: list[dict[str, str]]) -> list[int]:
        with explained("chat template", self._source):
            return self._tokenizer.apply_chat_template(self._system + turns, add_generation_prompt=True)["input_ids"]

    def _fit(self, turns: list[dict[str, str]], room: int) -> tuple[list[dict[str, str]], list[int]]:
        """The latest turns that leave this much room, and their tokens."""
        prompt = self._encode(turns)
        if len(prompt) + room > self._context:
            # All that is kept must be read again, so enough goes that the next turns fit too.
            while len(turns) > 1 and len(prompt) > self._context // 2:
                turns = turns[2:]
                prompt = self._encode(turns)
        if len(prompt) >= self._context:
            raise ModelError(f"the message has {len(prompt)} tokens, and the model's context holds {self._context}")
        return turns, prompt

    def _take_cache(self, prompt: list[int]) -> Any:
        """One that holds as much of the prompt as can be kept. A template may rewrite earlier turns."""
        cache, self._cache = self._cache, None
        if cache is not None:
            held, pairs = cache.get_seq_length(), list(zip(self._cached, prompt[:-1]))
            shared = next((index for index, (one, other) in enumerate(pairs) if one != other), len(pairs))
            if shared >= held:
                return cache
            # A window or a recurrent state cannot go back.
            if shared and not any(cache.is_sliding) and not any(cache.is_linear):
                cache.crop(shared - held)
                return cache
        return import_transformers().DynamicCache(config=self._model.config)
