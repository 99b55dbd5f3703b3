"""The operators, the tests of the language, random programs and models, on a GPU or its emulator."""

import dataclasses
import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tiny_models import assert_close, logits_in_chunks, tiny, tokens

import pyasc
import pypto_gym
from helpers import interpreting
from pypto_gym._checking import check
from random_programs.test_random_programs import search

ENTRIES = pypto_gym.catalog()


def launches(gpu):
    with gpu.active() as emulator:
        return emulator.settings.launches if emulator else None


@pytest.mark.parametrize(
    "entry",
    [
        pytest.param(entry, id=entry.path, marks=() if at % 10 == 2 else pytest.mark.slow)
        for at, entry in enumerate(ENTRIES)
    ],
)
def test_an_operator_agrees_with_the_interpreter(gpu, entry):
    def interpreted(*arguments):
        with interpreting():
            return entry.op(*arguments)

    before = launches(gpu)
    check(dataclasses.replace(entry, reference=interpreted), entry.example(), functools.partial(gpu.call, entry.op))
    assert before is None or launches(gpu) > before


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 60), marks=pytest.mark.slow)], ids=str)
def test_random_programs_agree_with_the_interpreter(gpu, seeds):
    with gpu.active():
        search(seeds, "cuda")


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["language", "acceptance", "numerics"])
def test_the_language_keeps_its_promises(gpu, suite):
    options = ["-k", "compiled", "--simulate=cuda", *["--gpu"] * (gpu.device == "cuda")]
    if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
        options += ["-n", workers]
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", *options, Path(__file__).parents[1] / suite])
    assert done.returncode == 0


@pytest.mark.filterwarnings("error::tilewright.KernelWarning")
@pytest.mark.parametrize(
    "name", ["qwen3", *(pytest.param(name, marks=pytest.mark.slow) for name in ("deepseek_v2", "qwen3_next"))]
)
def test_a_patched_model_decodes(gpu, name):
    model, stock = tiny(name).to(gpu.device), tiny(name)
    ids, chunks = tokens(1, 15), [11, 1, 1, 1, 1]
    before = launches(gpu)
    with torch.no_grad():
        with gpu.active():
            report = pypto_gym.patch(model)
            logits = logits_in_chunks(model, ids.to(gpu.device), chunks)
        assert_close(logits.cpu(), logits_in_chunks(stock, ids, chunks))
    assert not report.fallbacks
    assert before is None or launches(gpu) - before > 2 * len(chunks)


def test_an_operator_class_runs_there(gpu, tmp_path):
    @pyasc.Operator.register("GpuRelu")
    class Relu:
        def forward(self, x: pyasc.Tensor) -> pyasc.Tensor:
            return x.maximum(0)

    config = pyasc.CompileConfig(target="cuda", output_dir=tmp_path, dtypes=[pyasc.DataType.FLOAT32])
    compiled, x = pyasc.compile_op(Relu(), config), torch.randn(7, 33)
    before = launches(gpu)
    assert torch.equal(gpu.call(compiled.forward, x), x.relu())
    assert before is None or launches(gpu) == before + 1
    assert "tilewright_main" in (tmp_path / "gpu_relu.cu").read_text() and compiled.ascend_c_path is None
