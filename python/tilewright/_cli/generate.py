"""Answer a prompt with a patched model, and say how fast that went."""

import argparse
import io
import os
import sys
import time
from pathlib import Path
from typing import Any

from .._benchmarks.timing import format_seconds
from . import model_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=model_options.MODEL_HELP)
    parser.add_argument("--prompt", required=True, metavar="TEXT", help="the user's turn of the chat")
    parser.add_argument("--image", type=Path, action="append", default=[], metavar="FILE", help="may be repeated")
    parser.add_argument("--max-new-tokens", type=model_options.positive, default=256, metavar="N", help="default: 256")
    parser.add_argument(
        "--device", default="cpu", help="cpu, the default, cuda or npu. On another, the stock code runs"
    )
    parser.add_argument("--compare", action="store_true", help="also run the stock model")
    parser.add_argument("--report", action="store_true", help="print what was replaced, and what was not")
    model_options.add_arguments(parser)


def _note(text: object) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(text, file=sys.stderr, flush=True)


def _device(name: str) -> Any:
    import torch

    from pypto_gym.models import ModelError

    try:
        torch.zeros(1, device=name).tolist()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ModelError(f"the device '{name}' cannot be used: {str(error).splitlines()[0]}") from None
    return torch.device(name)


def _answer(label: str, model: Any, inputs: dict[str, Any], count: int, tokenizer: Any) -> Any:
    import transformers

    from pypto_gym.models._timing import generate_greedily

    # A first run compiles kernels and reads the weights from the disk, which the figures should not count.
    start = time.perf_counter()
    generate_greedily(model, 2, input_ids=inputs["input_ids"].new_ones(1, 3))
    _note(f"{label}: ready in {format_seconds(time.perf_counter() - start)}")
    is_shown = os.environ.get("RANK", "0") == "0"
    streamer = transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True) if is_shown else None
    result = generate_greedily(model, count, streamer, **inputs)
    rate = f", {1 / result.seconds_per_token:.1f} tokens/s" if result.seconds_per_token else ""
    sizes = f"{inputs['input_ids'].shape[1]} tokens in, {result.tokens.shape[1]} out"
    _note(f"{label}: first token in {format_seconds(result.first_seconds)}{rate} ({sizes})")
    return result


def _contrast(ours: Any, stock: Any) -> str:
    pairs = list(zip(ours.tokens[0].tolist(), stock.tokens[0].tolist()))
    same = next((index for index, (one, other) in enumerate(pairs) if one != other), None)
    agreement = "the same tokens" if same is None else f"the same first {same} tokens, then others"
    has_rates = ours.seconds_per_token and stock.seconds_per_token
    rate = f", later ones {stock.seconds_per_token / ours.seconds_per_token:.2f}x" if has_rates else ""
    return f"speed-up: first token {stock.first_seconds / ours.first_seconds:.2f}x{rate}; {agreement}"


def run(options: argparse.Namespace) -> int:
    config = model_options.read_config(options.model, options)
    from pypto_gym import models
    from pypto_gym.models._prompts import Prompter, room_after

    device = _device(options.device)
    prompter = Prompter(options.model, config, bool(options.image), options.trust_remote_code)
    inputs = prompter.encode(options.prompt, options.image)
    count = min(options.max_new_tokens, room_after(inputs, config))
    is_shared = model_options.ranks() > 1
    model = model_options.load(options.model, options, keeps_original=options.compare)
    if device.type != "cpu":
        model, inputs = model.to(device), {name: value.to(device) for name, value in inputs.items()}
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")

    report = models.patch(model, weights=options.weights)
    if count < options.max_new_tokens:
        _note(f"the context has room for only {count} new tokens")
    ours = _answer("tilewright", model, inputs, count, prompter.tokenizer)
    if options.report:
        _note(report)
    if options.compare:
        models.unpatch(model)
        _note(_contrast(ours, _answer("stock", model, inputs, count, prompter.tokenizer)))
    if is_shared:
        sys.modules["torch.distributed"].destroy_process_group()
    return 0
