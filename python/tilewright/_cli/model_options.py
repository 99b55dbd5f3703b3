"""What the commands that take a model have in common."""

import argparse
import atexit
import contextlib
import gc
import os
import sys
from collections.abc import Iterator
from typing import Any

from .._errors import UnsupportedError
from . import host

MODEL_HELP = "a folder, a GGUF file, or the id of a model on the Hugging Face hub"
_WEIGHTS = ("int8", "q8_0", "q4_0", "q4_k_m")
_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the model")
    dtypes = [*_DTYPES, *_DTYPES.values()]
    group.add_argument(
        "--dtype", choices=dtypes, metavar="DTYPE", help="fp32, bf16 or fp16 (default: the checkpoint's)"
    )
    group.add_argument("--weights", choices=_WEIGHTS, help="quantise the weights as they are loaded, which is lossy")
    group.add_argument("--kv-cache", choices=["int8"], help="keep keys and values in 8 bits, which is lossy")
    group.add_argument("--trust-remote-code", action="store_true", help="let the checkpoint's own Python run")


def ranks() -> int:
    """More than one under torchrun."""
    return int(os.environ.get("WORLD_SIZE") or 1)


@contextlib.contextmanager
def _starting_up() -> Iterator[None]:
    """Imports make a million objects that stay. Searching them for garbage again and again is a fifth of the start."""
    usual = gc.get_threshold()
    gc.set_threshold(10_000, 1 << 30)
    try:
        yield
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # Or else extension modules report their objects as leaked.
        gc.set_threshold(*usual)


def set_up(is_fetched: bool) -> None:
    if not host.has_torch():
        raise UnsupportedError("models need PyTorch and transformers: pip install 'tilewright[models]'")
    from pypto_gym.models._requirements import import_transformers

    # Its notes are on options that the command has chosen, and only a download is worth a bar.
    logging = import_transformers().logging
    logging.set_verbosity_error()
    if not is_fetched:
        logging.disable_progress_bar()


def _prepare_for_gguf(source: str) -> None:
    """What must be done before the seconds in which transformers is imported."""
    from pypto_gym.models import _gguf

    if _gguf.is_gguf(source):
        _gguf.reserve_memory(source)
        # It imports these if they are installed, for half a second and 90 MB. No GGUF file's model uses them.
        for name in ("accelerate", "torchvision", "triton"):
            sys.modules.setdefault(name, None)  # type: ignore[arg-type]


@_starting_up()
def read_config(source: str, options: argparse.Namespace) -> Any:
    """Refuses a model that does not continue text."""
    if host.has_torch() and "transformers" not in sys.modules:
        _prepare_for_gguf(source)
    set_up(is_fetched=not os.path.exists(source))
    from pypto_gym.models._adapters import has_adapter
    from pypto_gym.models._loading import read_config, require_decoder

    config = read_config(source, options.trust_remote_code)
    if not has_adapter(config):
        require_decoder(config)
        if ranks() > 1:
            raise UnsupportedError(
                f"'{config.model_type}' has no full adapter, and cannot be spread over several ranks"
            )
    return config


def loading_options(options: argparse.Namespace) -> dict[str, Any]:
    import torch

    dtype = options.dtype and getattr(torch, _DTYPES.get(options.dtype, options.dtype))
    return {"dtype": dtype, "trust_remote_code": options.trust_remote_code}


@_starting_up()
def load(source: str, options: argparse.Namespace, *, keeps_original: bool = False) -> Any:
    """Give `--weights` to `patch` too, which rounds a copy of whatever is still in floats."""
    from pypto_gym import models
    from pypto_gym.models._adapters import has_adapter
    from pypto_gym.models._loading import read_config

    is_shared = ranks() > 1
    if options.weights and not keeps_original:  # Code that no adapter knows may read a weight as a tensor.
        keeps_original = not has_adapter(read_config(source, options.trust_remote_code))
    weights = None if keeps_original or is_shared else options.weights
    return models.load(source, weights=weights, tensor_parallel=is_shared, **loading_options(options))
