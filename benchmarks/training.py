"""Steps of fine-tuning against the stock model's, after the kernels' rows.

Each side runs in a process of its own, so that its peak memory is its own. They take turns, and one waits meanwhile.
"""

import contextlib
import importlib.util
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from . import training_kernels
from .baselines import OURS
from .suite import BenchmarkError, Row, Settings
from .timing import Ratio, take_turns

SOURCE, BATCH, LENGTH = "HuggingFaceTB/SmolLM2-135M-Instruct", 4, 512
STOCK, SPEEDUP, MEMORY_SHARE = "stock", 1.4, 0.6
_LORA_RANK = 16
_FEWEST_ROUNDS = 7

_STEPS = {
    f"SmolLM2-135M {method} step, {precision}": (method == "LoRA", precision != "fp32")
    for precision, method in itertools.product(("fp32", "bf16 autocast"), ("LoRA", "full"))
}
ROWS = [*training_kernels.ROWS, *_STEPS]


class _Task(NamedTuple):
    source: str
    batch: int
    length: int
    is_lora: bool
    is_autocast: bool
    is_patched: bool


class _Step(NamedTuple):
    seconds: float
    loss: float
    peak_bytes: int


def _peak_bytes() -> int:
    """Of the whole process. Unlike getrusage's, this peak is not inherited from the parent."""
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def _steps(task: _Task) -> Iterator[_Step]:
    import transformers

    import pypto_gym

    torch.manual_seed(0)
    kind = transformers.AutoModelForCausalLM
    model = kind.from_pretrained(task.source, dtype=torch.float32, attn_implementation="sdpa")
    if task.is_lora:
        peft = importlib.import_module("peft")
        model = peft.get_peft_model(model, peft.LoraConfig(r=_LORA_RANK, target_modules="all-linear"))
    report = pypto_gym.patch(model) if task.is_patched else None
    optimiser_class = pypto_gym.optim.AdamW if task.is_patched else torch.optim.AdamW
    optimiser = optimiser_class([each for each in model.train().parameters() if each.requires_grad], 1e-5, fused=True)
    while True:
        ids = torch.randint(model.config.vocab_size, (task.batch, task.length))
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=task.is_autocast):
            loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        seconds = time.perf_counter() - start
        if report and report.fallbacks:
            raise BenchmarkError(f"the patched model fell back, because {next(iter(report.fallbacks))[1]}")
        yield _Step(seconds, loss.item(), _peak_bytes())


@contextlib.contextmanager
def _process(task: _Task) -> Iterator[Callable[[], _Step]]:
    """Gives a function that has it take one step."""
    command, pipe = [sys.executable, "-m", __name__, json.dumps(task)], subprocess.PIPE
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, bufsize=0) as process,
    ):

        def step() -> _Step:
            assert process.stdin and process.stdout
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(b"\n")
            if line := process.stdout.readline():
                return _Step(*json.loads(line))
            status = process.wait()
            errors.seek(0)
            reason = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise BenchmarkError(f"a training process ended with status {status}: {reason}")

        try:
            yield step
        finally:
            process.kill()


def _measure(name: str, settings: Settings) -> Row:
    is_lora, is_autocast = _STEPS[name]
    if missing := [each for each in ("transformers", *["peft"] * is_lora) if not importlib.util.find_spec(each)]:
        return Row.left_out(name, f"pip install {' '.join(missing)}")
    with contextlib.ExitStack() as stack:
        sides = {
            side: stack.enter_context(_process(_Task(SOURCE, BATCH, LENGTH, is_lora, is_autocast, side == OURS)))
            for side in (OURS, STOCK)
        }
        # A step takes seconds. The first compiles, and makes the optimiser's state.
        steps = take_turns(sides, 1 + max(settings.rounds * 2 // 3, _FEWEST_ROUNDS))
    for ours, theirs in zip(steps[OURS], steps[STOCK]):
        if not abs(ours.loss - theirs.loss) <= (1e-2 if is_autocast else 1e-4) * theirs.loss:
            raise BenchmarkError(f"{name}: the loss is {ours.loss:.6g}, but the stock model's is {theirs.loss:.6g}")
    samples = {side: [step.seconds for step in each[1:]] for side, each in steps.items()}
    seconds = {side: statistics.median(each) for side, each in samples.items()}
    peaks = {side: each[-1].peak_bytes / 1e9 for side, each in steps.items()}
    speedup, share = Ratio.of(samples[STOCK], samples[OURS]), peaks[OURS] / peaks[STOCK]
    figures = {"of its memory": share, "GB": peaks[OURS], "stock GB": peaks[STOCK]}
    target, met = f"{SPEEDUP}x, memory {MEMORY_SHARE:.0%}", speedup.median >= SPEEDUP and share <= MEMORY_SHARE
    return Row(
        name, seconds[OURS], target, met, STOCK, seconds[STOCK], speedup, figures, samples, f"{BATCH} x {LENGTH}"
    )


def run(names: list[str], settings: Settings) -> Iterator[Row]:
    for name in names:
        yield (_measure if name in _STEPS else training_kernels.measure)(name, settings)


if __name__ == "__main__":
    answers = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        for _, step in zip(sys.stdin, _steps(_Task(*json.loads(sys.argv[1])))):
            print(json.dumps(step), file=answers, flush=True)
