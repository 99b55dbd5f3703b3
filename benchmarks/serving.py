"""Eight requests at once through `tilewright serve`, against llama.cpp on the same file.

llama.cpp runs through its C interface, with all eight in one batch from the start. That bounds its server from above,
since it pays for no HTTP, scheduling or text. Our time includes all of those, and the clients' own work.
"""

import contextlib
import http.client
import importlib.util
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from .llama_cpp_baseline import LlamaCpp
from .suite import BenchmarkError
from .timing import take_turns

REQUESTS, PROMPT, NEW_TOKENS = 8, 128, 64
TOKENS = REQUESTS * NEW_TOKENS
_WORDS = 10_000


def obstacle() -> str | None:
    missing = [name for name in ("fastapi", "openai", "uvicorn") if importlib.util.find_spec(name) is None]
    return f"pip install {' '.join(missing)}" if missing else None


@contextlib.contextmanager
def _server(path: Path) -> Iterator[int]:
    """Its port."""
    command = [sys.executable, "-m", "tilewright", "serve", str(path), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            found = re.search(r":(\d+)/v1", next(iter(process.stdout or ()), ""))
            if not found:
                raise BenchmarkError("the server did not start")
            yield int(found[1])
        finally:
            process.terminate()


def _prompts() -> torch.Tensor:
    """New ones each time, so that the server has none of them in its cache."""
    return torch.randint(_WORDS, (REQUESTS, PROMPT))


def _time_server(port: int) -> float:
    settings: dict[str, object] = {"max_tokens": NEW_TOKENS, "temperature": 0, "ignore_eos": True}
    settings |= {"stream": True, "stream_options": {"include_usage": True}}
    bodies = [json.dumps(settings | {"prompt": prompt}) for prompt in _prompts().tolist()]
    with contextlib.ExitStack() as stack:
        start = time.perf_counter()
        clients = [
            stack.enter_context(contextlib.closing(http.client.HTTPConnection("127.0.0.1", port))) for _ in bodies
        ]
        for client, body in zip(clients, bodies):
            client.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
        streams = [client.getresponse().read() for client in clients]
        seconds = time.perf_counter() - start
    for stream in streams:
        if f'"completion_tokens":{NEW_TOKENS},'.encode() not in stream:
            raise BenchmarkError(f"the server did not give {NEW_TOKENS} tokens: {stream[-300:]!r}")
    return seconds


def _time_llama_cpp(baseline: LlamaCpp, new_tokens: int = NEW_TOKENS) -> float:
    """For `NEW_TOKENS`, which is an estimate if fewer are run."""
    first, each = baseline.time(_prompts(), new_tokens)
    return first + each * (NEW_TOKENS - 1)


def race(path: Path, rounds: int) -> dict[str, list[float]]:
    """Each round's seconds from the first request to the last token. llama.cpp has the faster of its two attentions."""
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(_server(path))
        baselines = [
            stack.enter_context(contextlib.closing(LlamaCpp(path, REQUESTS, PROMPT + NEW_TOKENS, has_flash_attention)))
            for has_flash_attention in (False, True)
        ]
        for baseline in baselines:
            baseline.time(_prompts()[:, :2], 2)  # The first run reads the weights.
        fastest = min(baselines, key=partial(_time_llama_cpp, new_tokens=8))
        _time_server(port)
        return take_turns(
            {"tilewright": partial(_time_server, port), "llama.cpp": partial(_time_llama_cpp, fastest)}, rounds
        )
