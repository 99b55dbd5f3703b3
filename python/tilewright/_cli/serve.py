"""Answer OpenAI's chat and completions protocol with a patched model."""

import argparse
import contextlib
import gc
import importlib.util
import os
import signal
import socket
import sys

from .._errors import UnsupportedError
from . import model_options

_PACKAGES = ("fastapi", "openai", "uvicorn")
_KEY = "TILEWRIGHT_API_KEY"


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"'{text}' is not a port from 0 to 65535")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=model_options.MODEL_HELP)
    parser.add_argument("--port", type=_port, default=8000, metavar="N", help="default: 8000. 0 takes a free one")
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1, which only this machine can reach")
    parser.add_argument("--name", help="what requests call the model (default: MODEL)")
    for option, default, meaning in (
        ("--cache-tokens", 8192, "the KV cache's size, which the running requests share"),
        ("--max-batch", 16, "requests that run at once"),
        ("--max-queue", 64, "further requests that may wait"),
    ):
        parser.add_argument(
            option, type=model_options.positive, default=default, metavar="N", help=f"{meaning} (default: {default})"
        )
    model_options.add_arguments(parser)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise OSError(f"cannot listen on port {port} of '{host}': {getattr(error, 'strerror', error)}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Each token is sent as it comes.
    return listener


def _serve(listener: socket.socket, options: argparse.Namespace) -> None:
    config = model_options.read_config(options.model, options)
    import asyncio

    from pypto_gym import models
    from pypto_gym.models._prompts import Prompter
    from pypto_gym.models._serving.engine import Engine
    from pypto_gym.models._serving.gate import is_loopback
    from pypto_gym.models._serving.server import Server

    tokenizer = Prompter(options.model, config, False, options.trust_remote_code).tokenizer
    model = model_options.load(options.model, options)
    models.patch(model, weights=options.weights)
    name, key = options.name or options.model, os.environ.get(_KEY)
    with contextlib.closing(Engine(name, model, tokenizer, options.cache_tokens, options.max_batch)) as engine:
        asyncio.run(engine.warm_up())
        server = Server(engine, listener, options.host, options.max_batch + options.max_queue, key)
        address, port = listener.getsockname()[:2]
        if not key and not is_loopback(address):
            print(f"tilewright: whoever reaches this machine can use the model. Set {_KEY}", file=sys.stderr)
        pace = f"{options.max_batch} requests at once" if engine.is_batched else "one request at a time"
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}/v1"
        print(f"Serving {name} at {url} ({engine.context} tokens of context, {pace}). Ctrl-C stops it.", flush=True)
        gc.freeze()  # A full collection over PyTorch's objects would hold up every stream.
        try:
            with contextlib.suppress(KeyboardInterrupt):
                server.serve_until_stopped()
        finally:
            gc.unfreeze()


def run(options: argparse.Namespace) -> int:
    if missing := [name for name in _PACKAGES if importlib.util.find_spec(name) is None]:
        raise UnsupportedError(f"the server needs {', '.join(missing)}: pip install 'tilewright[serve]'")
    if model_options.ranks() > 1:
        raise UnsupportedError("the server runs in one process, so it cannot be started by torchrun")
    if options.kv_cache:
        raise UnsupportedError("the server's paged cache is in the model's dtype, so it takes no --kv-cache")
    # Before the model is loaded, so that a port that is taken is reported at once.
    with _listen(options.host, options.port) as listener:
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            _serve(listener, options)
        finally:
            signal.signal(signal.SIGTERM, before)
    return 0
