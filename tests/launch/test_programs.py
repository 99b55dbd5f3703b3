"""A program is callable with no Python function behind it."""

import pickle

import pytest
import torch
from launch_kernels import FP32, jit, recordings

import pypto
from helpers import assert_close, raises_at
from pypto import _recording
from pypto._kernel.generated import ProgramKernel
from tilewright import _core


def shifted_rows(x, count, scale, out):
    out[:] = x * scale
    return x[:count] + 1, pypto.sum(x, 0)


ROWS = _recording.TensorArgument(FP32, (None, 3))
ARGUMENTS = {"x": ROWS, "count": _recording.IntegerArgument(), "scale": _recording.FloatArgument(1.0), "out": ROWS}


@pytest.fixture
def kernel():
    return ProgramKernel(_recording.record(shifted_rows, ARGUMENTS).program)


def check(function, rows=5):
    x, out = torch.randn(rows, 3), torch.empty(rows, 3)
    leading, sums = function(x, 2, out=out, scale=0.5)
    assert torch.equal(out, x * 0.5) and torch.equal(leading, x[:2] + 1)
    assert_close(sums, x.double().sum(0))


def test_a_program_runs_at_any_size(mode, kernel):
    check(kernel)
    check(kernel, 70)
    assert recordings(kernel) == 1


def test_it_has_the_tools_of_any_kernel(compiled, kernel):
    x, out = torch.randn(5, 3), torch.empty(5, 3)
    assert kernel.explain(x, 2, 0.5, out).lines
    assert "TLOAD" in kernel.compile(x, 2, 0.5, out, target="ascend910b").source
    with pypto.capture() as graph:
        kernel(x, 2, graph.input("scale", 0.5), out)
    graph.replay(scale=3.0)
    assert torch.equal(out, x * 3)


@pytest.mark.parametrize(
    ("x", "kind", "message"),
    [
        (torch.ones(5, 4), ValueError, r"'x' of 'shifted_rows' must have the shape \[DYNAMIC, 3\], but has \[5, 4\]"),
        (pypto.from_torch(torch.ones(5, 2), dynamic_axis=[1]), ValueError, "must have the shape"),
        (torch.ones(15), ValueError, "must have the shape"),
        (torch.ones(5, 3).half(), TypeError, "must have the dtype float32, but has float16"),
        ([torch.ones(5, 3)], TypeError, "must be an array, but got list"),
        (1.0, TypeError, "must be an array, but got float"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(interpreted, kernel, x, kind, message):
    check(kernel)
    with raises_at(kind, "kernel(x", match=message):
        kernel(x, 2, 0.5, torch.empty(5, 3))


def test_another_kernel_cannot_call_it(interpreted, kernel):
    with raises_at(NotImplementedError, "kernel(x", match="already recorded"):
        jit(lambda x: kernel(x, 2, 0.5, x))(torch.ones(5, 3))


DOUBLE = """
kernel double  # recorded graph
  argument x: f32[n]
  result y: f32[n]
  sum: f32[n] = add x, x
  store y <- sum at [a0]
"""


def test_a_parsed_program_is_callable(mode):
    double = ProgramKernel(_core.parse_program(DOUBLE))
    for x in (torch.randn(37), torch.randn(10)[::2]):
        assert torch.equal(double(x), x * 2)


def test_it_is_pickled_as_its_text(mode, kernel):
    check(pickle.loads(pickle.dumps(kernel)))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("result y: f32[2]; argument x: f32[2]", "results must come last"),
        ("argument x: f32[n]; argument y: f32[n]", "a symbol of its own"),
        ("argument x: f32[n]; argument y: f32[n + 1]", "a symbol of its own"),
        ("symbol n in 8..; argument x: f32[n]", "can take any size"),
        ("integer count in 0..9", "has no bounds"),
    ],
)
def test_parameters_may_assume_nothing_that_a_launch_leaves_unchecked(parameters, message):
    program = _core.parse_program("kernel assuming\n  " + parameters.replace("; ", "\n  "))
    with raises_at(ValueError, "ProgramKernel(", match=message):
        ProgramKernel(program)


def test_a_lowered_program_is_refused():
    with raises_at(ValueError, "ProgramKernel(", match="already lowered"):
        ProgramKernel(_core.parse_program("kernel empty  # tensor graph"))
