"""Each operator's derived gradients, against autograd's of its reference."""

import inspect
import re

import pytest
import torch
from operator_checks import widened

import pypto_gym
from emulator import emulating_gpu
from helpers import simulating
from pypto_gym._checking import as_tuple, assert_matches, copied

ENTRIES = {entry.op.__name__: entry for entry in pypto_gym.catalog()}
DIFFERENTIABLE = [name for name, entry in ENTRIES.items() if entry.differentiable]
SLOW_TO_INTERPRET = {name for name in ENTRIES if re.search("flash|sparse|bsa|delta", name)} - {"pfa_flash_attention"}
ON_DEVICES = [
    "inplace_add_rms_norm",
    "rms_norm_rope",
    "swiglu_mlp",
    "pfa_flash_attention",
    "select_experts",
    "gated_delta_rule",
]
# They round to the dtype of `x` before they quantise, so an FP32 reference would choose other codes.
ROUND_THEN_QUANTISE = {"mla_prolog_quant_hifp8_v3", "mla_prolog_mxfp_quant_v3"}
# With a tiny `eps`, a norm undoes the scale before it, and that gradient is all rounding error on both sides.
FURTHER_ARGUMENTS = {"mla_prolog_quant_v4": (1.0,)}


def is_float(value):
    return torch.is_tensor(value) and value.is_floating_point()


def gradients(function, arguments):
    """Of the float arguments by position, for random gradients of each float result and each written argument."""
    leaves = {at: each.clone().requires_grad_() for at, each in enumerate(arguments) if is_float(each)}
    given = [leaves[at].clone() if at in leaves else each for at, each in enumerate(copied(arguments))]
    results = as_tuple(function(*given))
    written = [given[at] for at in leaves if given[at]._version and not any(given[at] is each for each in results)]
    outputs, seeds = [], []
    for index, output in enumerate([*results, *written]):
        if output.requires_grad:
            # Every dtype of 16 bits or more holds these exactly.
            seed = torch.randint(-64, 65, output.shape, generator=torch.Generator().manual_seed(index)) / 32
            outputs.append(output)
            seeds.append(seed.to(output.dtype))
    found = torch.autograd.grad(outputs, list(leaves.values()), seeds, allow_unused=True) if outputs else []
    return {at: each for at, each in zip(leaves, found) if each is not None}


def assert_within_a_step(ours, theirs, tolerance, what):
    """For FP8, whose gradients are often subnormal, and for an oracle that rounds its own gradients."""
    info, ours, theirs = torch.finfo(ours.dtype), ours.float(), theirs.float()
    typical = float(theirs.norm() / theirs.count_nonzero().clamp(min=1).sqrt())
    allowed = tolerance * typical + info.smallest_normal * info.eps
    torch.testing.assert_close(ours, theirs, rtol=info.eps, atol=allowed, msg=lambda text: f"{what}: {text}")


def check_gradients(name, is_widened=False):
    entry, rounds = ENTRIES[name], name in ROUND_THEN_QUANTISE
    arguments = (*(widened(entry.example()) if is_widened else entry.example()), *FURTHER_ARGUMENTS.get(name, ()))
    actual = gradients(entry.op, arguments)
    expected = gradients(entry.reference, arguments if rounds else widened(arguments))
    assert expected
    # The backward of a matmul of 16-bit operands rounds the gradient that it is given.
    narrow = [torch.finfo(each.dtype).eps for each in arguments if is_float(each) and each.element_size() == 2]
    tolerance = 4 * max(narrow) if narrow else 1e-4
    for at, (parameter, argument) in enumerate(zip(inspect.signature(entry.op).parameters, arguments)):
        if at in actual or at in expected:
            ours, theirs = (each.get(at, torch.zeros(argument.shape)).to(argument.dtype) for each in (actual, expected))
            assert theirs.float().isfinite().all()
            compare = assert_within_a_step if rounds or argument.element_size() == 1 else assert_matches
            compare(ours, theirs, tolerance, f"the gradient of '{parameter}'")


@pytest.mark.parametrize("name", sorted(set(ENTRIES) - set(DIFFERENTIABLE)))
def test_what_the_catalogue_calls_not_differentiable_is_not(name, interpreted):
    entry = ENTRIES[name]
    assert gradients(entry.reference, entry.example()) == gradients(entry.op, entry.example()) == {}


@pytest.mark.parametrize("name", [name for name in DIFFERENTIABLE if name not in SLOW_TO_INTERPRET])
def test_interpreted_gradients_are_the_references(name, interpreted):
    check_gradients(name)


@pytest.mark.parametrize("name", ["inplace_add_rms_norm", "gather_pa_kv_cache"])
def test_some_compiled_gradients_are_the_references(name, compiled):
    check_gradients(name)


@pytest.mark.slow
@pytest.mark.parametrize("is_widened", [True, False], ids=["fp32", "own_dtypes"])
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_all_gradients_are_the_references(name, is_widened, compiled):
    check_gradients(name, is_widened)


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_DEVICES)
def test_gradients_on_the_gpu_emulator(name):
    with emulating_gpu(raises_at_once=True) as emulator:
        before = emulator.settings.launches
        check_gradients(name)
        assert emulator.settings.launches >= before + 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_DEVICES)
def test_gradients_on_the_ascend_simulator(name, tmp_path):
    with simulating("ascend910b", tmp_path):
        check_gradients(name)
    assert any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["flash_attention_mha", "sparse_attention_tnd"])
@pytest.mark.slow
def test_a_hand_written_backward_has_a_derivative(name, interpreted):
    def first_derivative(function):
        def run(q, *rest):
            result = function(q, *rest)[0]
            return torch.autograd.grad(result.square().sum(), q, create_graph=True)

        return run

    entry = ENTRIES[name]
    actual, expected = (
        gradients(first_derivative(each), widened(entry.example())) for each in (entry.op, entry.reference)
    )
    assert actual.keys() == expected.keys()
    for at in expected:
        assert_matches(actual[at], expected[at], 1e-3, f"the second derivative by argument {at}")
