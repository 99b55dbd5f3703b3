"""Answer a prompt with a patched model, or chat with it."""

import argparse
import copy
import io
import math
import os
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._benchmarks.timing import format_seconds
from .._errors import UnsupportedError
from . import chat, model_options


def _within(least: float, most: float, kind: type = float) -> Callable[[str], float]:
    def number(text: str) -> float:
        value: float = kind(text)
        if not least <= value <= most:
            bounds = f"at least {least}" if most == math.inf else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"'{text}' is not {bounds}")
        return value

    return number


def _add_sampling_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sampling", "Decoding is greedy unless one of the first five is given.")
    group.add_argument("--temperature", type=_within(0, 100), metavar="T", help="0 is greedy")
    group.add_argument("--top-k", type=_within(0, math.inf, int), metavar="K", help="only the K likeliest; 0 for all")
    group.add_argument("--top-p", type=_within(0, 1), metavar="P", help="only the likeliest that add up to P")
    group.add_argument(
        "--min-p", type=_within(0, 1), metavar="P", help="only those at least P times as likely as the first"
    )
    group.add_argument("--seed", type=int, metavar="N", help="makes the answer repeatable")
    group.add_argument("--repetition-penalty", type=_within(0.01, 100), metavar="R", help="above 1 discourages repeats")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=model_options.MODEL_HELP)
    parser.add_argument(
        "--prompt", metavar="TEXT", help="the user's turn, or - for all of the standard input. Without it, a chat"
    )
    parser.add_argument("--system", metavar="TEXT", help="the system prompt")
    parser.add_argument("--image", type=Path, action="append", default=[], metavar="FILE", help="may be repeated")
    parser.add_argument("--max-new-tokens", type=model_options.positive, default=256, metavar="N", help="default: 256")
    parser.add_argument(
        "--device", default="cpu", help="cpu, the default, cuda or npu. On another, the stock code runs"
    )
    parser.add_argument("--compare", action="store_true", help="also run the stock model")
    parser.add_argument("--report", action="store_true", help="print what was replaced, and what was not")
    _add_sampling_arguments(parser)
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


def _sampling(model: Any, options: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `generate`. It is greedy unless an option asks for sampling, whatever the model's default."""
    from pypto_gym.models._sampling_settings import Sampling

    asked = copy.copy(options)
    if asked.temperature is None:
        own = model.generation_config.temperature or 1.0
        asked.temperature = own if _asks_for_sampling(options) else 0.0
    return Sampling.of(asked, model.generation_config).for_generate(model)


def _asks_for_sampling(options: argparse.Namespace) -> bool:
    if options.temperature is not None:
        return bool(options.temperature)
    return any(each is not None for each in (options.top_k, options.top_p, options.min_p, options.seed))


def _streamer(tokenizer: Any) -> Any:
    import transformers

    is_shown = os.environ.get("RANK", "0") == "0"
    return transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True) if is_shown else None


def _answer(
    label: str, model: Any, inputs: dict[str, Any], count: int, tokenizer: Any, options: argparse.Namespace
) -> Any:
    import torch

    from pypto_gym.models._timing import generate_greedily, time_generation

    if options.compare:
        # A first run compiles kernels and reads the weights from the disk, which a comparison should not count.
        start = time.perf_counter()
        generate_greedily(model, 3, input_ids=inputs["input_ids"].new_ones(1, 3))
        _note(f"{label}: ready in {format_seconds(time.perf_counter() - start)}")
    torch.manual_seed(options.drawn_seed)
    result = time_generation(model, count, _streamer(tokenizer), **inputs, **_sampling(model, options))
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


def _patched_model(options: argparse.Namespace, device: Any) -> tuple[Any, Any]:
    """With its report."""
    from pypto_gym import models

    model = model_options.load(options.model, options, keeps_original=options.compare)
    model = model if device.type == "cpu" else model.to(device)
    return model, models.patch(model, weights=options.weights, kv_cache=options.kv_cache)


def _answer_the_prompt(options: argparse.Namespace, config: Any, prompter: Any, device: Any) -> None:
    from pypto_gym import models
    from pypto_gym.models._prompts import room_after

    text = sys.stdin.read() if options.prompt == "-" else options.prompt
    inputs = {name: value.to(device) for name, value in prompter.encode(text, options.image, options.system).items()}
    count = min(options.max_new_tokens, room_after(inputs, config))
    model, report = _patched_model(options, device)
    if count < options.max_new_tokens:
        _note(f"the context has room for only {count} new tokens")
    ours = _answer("tilewright", model, inputs, count, prompter.tokenizer, options)
    if options.report:
        _note(report)
    if options.compare:
        models.unpatch(model)
        _note(_contrast(ours, _answer("stock", model, inputs, count, prompter.tokenizer, options)))
    if model_options.ranks() > 1:
        sys.modules["torch.distributed"].destroy_process_group()


def _chat(options: argparse.Namespace, tokenizer: Any, device: Any) -> int:
    import torch

    from pypto_gym.models._chat import Chat

    if not tokenizer.chat_template:
        raise UnsupportedError(f"'{options.model}' has no chat template. Give it a --prompt to continue")
    model, report = _patched_model(options, device)
    torch.manual_seed(options.drawn_seed)
    conversation = Chat(model, tokenizer, options.model, options.system, _sampling(model, options))
    status = chat.converse(conversation, options.max_new_tokens, _streamer(tokenizer))
    if options.report:
        _note(report)
    return status


def run(options: argparse.Namespace) -> int:
    is_shared = model_options.ranks() > 1
    if options.prompt is None and (options.image or options.compare or is_shared):
        raise UnsupportedError("--image, --compare and torchrun need a --prompt, and do not work in a chat")
    if is_shared and _asks_for_sampling(options) and options.seed is None:
        raise UnsupportedError("the ranks must sample the same tokens, so give them a --seed")
    options.drawn_seed = random.getrandbits(63) if options.seed is None else options.seed % 2**64
    config = model_options.read_config(options.model, options)
    from pypto_gym.models._prompts import Prompter

    device = _device(options.device)
    prompter = Prompter(options.model, config, bool(options.image), options.trust_remote_code)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    if options.prompt is None:
        return _chat(options, prompter.tokenizer, device)
    _answer_the_prompt(options, config, prompter, device)
    return 0
