"""Random loops in which cube and vector cores take turns, against the interpreter. Random programs have few of them."""

import random

import pytest
import torch

import pypto
import tilewright
from helpers import assert_close, interpreting
from pypto import DT_FP32

SIDE = 20
KINDS = ["matmul"] * 4 + ["mix"] * 3 + ["gather", "pick", "read", "write", "accumulate", "previous", "branch", "inner"]


def random_steps(rng, count, depth=0):
    """Each step makes a value from two earlier ones, which it names from the end."""
    steps = []
    for _ in range(count):
        kind = rng.choice(KINDS[: -2 if depth == 2 else None])
        sides = [random_steps(rng, rng.randint(0, 3), depth + 1) for _ in range(2 * (kind in ("branch", "inner")))]
        steps.append((kind, rng.randrange(3), rng.randrange(3), sides))
    return steps


def run_steps(steps, values, states, at, tensors):
    x, ids, out = tensors
    head, step = at
    values = list(values)
    for kind, first, second, sides in steps:
        a, b = values[-1 - first % len(values)], values[-1 - second % len(values)]
        if kind == "matmul":
            value = pypto.matmul(a, b, DT_FP32, b_trans=first == 1)
        elif kind == "mix":
            value = pypto.clip(a * 0.25 - pypto.amax(b, first % 2, keepdim=True) * 0.125, -0.3, 0.3)
        elif kind == "gather":
            value = pypto.index_select(a, 0, ids[head, step, first])
        elif kind == "pick":
            value = a - x[head, step, ids[head, step, first, 0]]
        elif kind == "read":
            value = pypto.clip(a + states[first % 2], -0.3, 0.3)
        elif kind == "write":
            states[first % 2][0:, 0:] = value = a
        elif kind == "accumulate":
            states[first % 2][0:, 0:] += pypto.matmul(a, b, DT_FP32)
            value = a
        elif kind == "previous":
            value = pypto.clip(a - out[head, pypto.max(step - 1 - first, 0)], -0.3, 0.3)
        else:
            value = pypto.zeros(SIDE, SIDE)
            if kind == "inner":
                for _ in pypto.loop((step + first) % 3):
                    value[0:, 0:] = run_steps(sides[0], [value, a], states, at, tensors)
            elif (head + step) % 3 == first:
                value[0:, 0:] = run_steps(sides[0], values, states, at, tensors)
            else:
                value[0:, 0:] = run_steps(sides[1], values, states, at, tensors)
        values.append(value)
    return pypto.clip(values[-1] + values[len(values) // 2], -0.3, 0.3)


def kernel_of(steps):
    stack = pypto.Tensor([pypto.DYNAMIC, pypto.DYNAMIC, ...])

    @pypto.frontend.jit
    def kernel(x: stack, ids: stack, out: stack):
        for head in pypto.loop(x.shape[0]):
            states = [pypto.zeros(SIDE, SIDE), pypto.zeros(SIDE, SIDE)]
            for step in pypto.loop(x.shape[1]):
                out[head, step] = run_steps(steps, [x[head, step]], states, (head, step), (x, ids, out))

    return kernel


def outcome(call, x, ids):
    out = torch.zeros_like(x)
    try:
        call(x, ids, out)
    except tilewright.Error as error:
        return error.message, error.line
    return out


def agrees_and_is_pipelined(seed, chip):
    rng = random.Random(seed)
    kernel = kernel_of(random_steps(rng, rng.randint(3, 9)))
    sizes = [(rng.choice([1, 3, 35]), rng.choice([4, 7, 30])), (2, 1), (1, 0)]
    compiled = None
    for heads, trips in sizes:
        x, ids = torch.rand(heads, trips, SIDE, SIDE) * 0.4 - 0.2, torch.randint(SIDE, (heads, trips, 3, SIDE)).int()
        compiled = compiled or kernel.compile(x, ids, torch.zeros_like(x), target=chip)
        spoiled = torch.where(torch.rand(heads, trips, 3, 1) < 0.15, ids + 100, ids)
        for indices in (ids, spoiled):
            with interpreting():
                expected = outcome(kernel, x, indices)
            actual = outcome(compiled.simulate, x, indices)
            if isinstance(expected, tuple):
                assert actual == expected, seed
            else:
                assert_close(actual, expected.double(), 1e-3)
    return "pipelined" in compiled.graphs["execute"]


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 80), marks=pytest.mark.slow)], ids=["few", "many"])
def test_random_loops_agree_with_the_interpreter(chip, seeds):
    assert sum(agrees_and_is_pipelined(seed, chip) for seed in seeds) >= len(seeds) / 4
