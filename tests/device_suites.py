"""The suites that a GPU and an NPU both run. A module that imports them supplies the fixture `device`."""

import copy
import dataclasses
import functools

import pytest
import torch
from tiny_models import ALIGNED, assert_close, logits_in_chunks, median_error, tiny, tokens

import pypto_gym
from helpers import interpreting
from pypto_gym._checking import check
from pypto_gym.models._packing import pack_floats
from pypto_gym.models._recipes import recipe_for
from random_programs.test_random_programs import search

ENTRIES = pypto_gym.catalog()


@pytest.mark.parametrize(
    "entry",
    [
        pytest.param(entry, id=entry.path, marks=() if at % 10 == 2 else pytest.mark.slow)
        for at, entry in enumerate(ENTRIES)
    ],
)
def test_an_operator_agrees_with_the_interpreter(device, entry):
    def interpreted(*arguments):
        with interpreting():
            return entry.op(*arguments)

    before = device.launches()
    check(dataclasses.replace(entry, reference=interpreted), entry.example(), functools.partial(device.call, entry.op))
    assert before is None or device.launches() > before


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 60), marks=pytest.mark.slow)], ids=str)
def test_random_programs_agree_with_the_interpreter(device, seeds):
    with device.active():
        search(seeds, device.kind)


@pytest.mark.filterwarnings("error::tilewright.KernelWarning")
@pytest.mark.parametrize(
    "name", ["qwen3", *(pytest.param(name, marks=pytest.mark.slow) for name in ("deepseek_v2", "qwen3_next"))]
)
def test_a_patched_model_decodes(device, name):
    model, stock = tiny(name).to(device.name), tiny(name)
    ids, chunks = tokens(1, 15), [11, 1, 1, 1, 1]
    before = device.launches()
    with torch.no_grad():
        with device.active():
            report = pypto_gym.patch(model)
            logits = logits_in_chunks(model, ids.to(device.name), chunks)
        assert_close(logits.cpu(), logits_in_chunks(stock, ids, chunks))
    assert not report.fallbacks
    assert before is None or device.launches() - before > 2 * len(chunks)


@pytest.mark.filterwarnings("error::tilewright.KernelWarning")
@pytest.mark.parametrize(
    "weights", ["q4_0", *(pytest.param(each, marks=pytest.mark.slow) for each in ("q4_k_m", "int8"))]
)
@pytest.mark.parametrize(
    "part",
    ["lm_head", *(pytest.param(each, marks=pytest.mark.slow) for each in ("model.embed_tokens", "model.layers.0.mlp"))],
)
def test_packed_modules_agree_with_the_cpu(device, part, weights):
    with torch.no_grad():
        on_cpu = tiny("qwen3_moe", **ALIGNED | {"hidden_size": 256, "num_hidden_layers": 1})
        pack_floats(on_cpu, recipe_for(on_cpu, weights))
        model, x = copy.deepcopy(on_cpu).to(device.name), tokens(1, 5) if "embed" in part else torch.randn(1, 5, 256)
        before = device.launches()
        with device.active():
            report = pypto_gym.patch(model)
            y = model.get_submodule(part)(x.to(device.name))
        pypto_gym.patch(on_cpu)
        assert median_error(y.cpu(), on_cpu.get_submodule(part)(x)) < 1e-4
    assert not report.fallbacks and (before is None or device.launches() > before)
