"""The functions, methods and keywords that PyPTO's code has and its documents leave out."""

import math

import pytest
import torch
import torch.nn.functional as F
from op_cases import check, run

import pypto
from helpers import assert_same, raises_at
from pypto import DT_FP32, DT_INT32


def test_keywords_and_methods(mode):
    x, y = torch.randn(3, 37), torch.randn(3, 37)
    cases = {
        "add": (lambda x, y: pypto.add(input_tensor=x, other=y), torch.add),
        "sub": (lambda x, y: pypto.sub(input_tensor=x, other=y), torch.sub),
        "mul": (lambda x, y: pypto.mul(input_tensor=x, other=pypto.mul(input=y, other=1)), torch.mul),
        "pow": (lambda x, y: pypto.pow(base=x, other=2), lambda x, y: x * x),
        "permute": (
            lambda x, y: pypto.permute(input_tensor=x, dims=[1, 0]) + y.permute(dims=[1, 0]),
            lambda x, y: (x + y).T,
        ),
        "pad": (lambda x, y: pypto.pad(x=x, padding=[0, 2]) + y.pad(padding=[0, 2]), lambda x, y: F.pad(x + y, [0, 2])),
        "fillpad": (
            lambda x, y: pypto.fillpad(x=x[:, :40], value=1) + y[:, :40].fillpad(),
            lambda x, y: F.pad(x + y, [0, 3], value=1),
        ),
        "bytes": (
            lambda x, y: pypto.unpack(input=pypto.pack(input=x), dtype=DT_INT32),
            lambda x, y: x.view(torch.int32).flatten(),
        ),
        "greater": (lambda x, y: pypto.greater(x, y) ^ x.greater(0), lambda x, y: (x > y) ^ (x > 0)),
        "lrelu": (lambda x, y: x.lrelu(0.5) + x.prelu(y[0]), lambda x, y: F.leaky_relu(x, 0.5) + F.prelu(x, y[0])),
        "fill_": (lambda x, y: x.copy().fill_(2.5) + x, lambda x, y: x + 2.5),
        "nop": (lambda x, y: x + pypto.experimental.nop([x, y]), lambda x, y: x),
        "op_wrapper": (pypto.operation.op_wrapper(lambda x, y: x - y), torch.sub),
    }
    check(cases, x, y)


def test_a_parameter_cannot_have_both_names(interpreted):
    with raises_at(TypeError, "padding=", match="both pad and padding"):
        run(lambda x: pypto.pad(x, [0, 1], padding=[0, 1]), torch.ones(3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_copysign_takes_the_sign_of_zeros_and_nans(dtype, mode):
    x = torch.tensor([1.5, -2.0, 0.0, math.inf, 3.0, -3.0, 7.0]).to(dtype)
    signs = torch.tensor([-0.0, 0.0, -1.0, -5.0, math.nan, math.nan, -math.inf]).to(dtype)
    signs.view(torch.uint8).view(7, -1)[4, -1] |= 0x80
    signs.view(torch.uint8).view(7, -1)[5, -1] &= 0x7F
    results = run(lambda x, y: (pypto.copysign(x, y), pypto.copysign(x, -1), pypto.copysign(2, y)), x, signs)
    for result, expected in zip(results, [x.copysign(signs), -x.abs(), torch.full_like(x, 2).copysign(signs)]):
        assert_same(result, expected)
        assert_same(result.signbit(), expected.signbit())


@pytest.mark.parametrize(
    ("dtype", "mode"), [(torch.float32, "compiled"), (torch.float16, "interpreted")], indirect=["mode"]
)
def test_runs_are_sorted_and_merged_as_records(dtype, mode):
    def body(x):
        runs = pypto.sort32(pypto.view(x, [2, 160], [0, 0]), 1000)
        return runs, pypto.mrgsort(runs, 32)

    for count in (160, 139, 5):
        x = torch.randint(-9, 9, (2, count)).to(dtype)
        x[0, 1] = -math.inf
        for records, length in zip(run(body, x, dynamic=True), (32, 128)):
            parts = [part.sort(descending=True, stable=True) for part in x.split(length, -1)]
            indices = torch.cat([part.indices + 1000 + at * length for at, part in enumerate(parts)], -1)
            assert_same(records.view(2, 160, -1)[:, :count, 0], torch.cat([part.values for part in parts], -1))
            assert_same(records.view(torch.int32)[:, 1 : 2 * count : 2], indices.int())


def test_ceildiv_rounds_up_for_every_sign(interpreted):
    @pypto.jit
    def divide(a: pypto.SymbolicScalar, b: pypto.SymbolicScalar):
        return pypto.ceildiv(a, b), pypto.ceildiv(a, 4), pypto.ceildiv(a, -4)

    for a, b in [(9, 4), (8, 4), (0, 3), (-9, 4), (9, -4), (-9, -4)]:
        assert [int(each) for each in divide(a, b)] == [math.ceil(a / by) for by in (b, 4, -4)]
        assert pypto.ceildiv(a, b) == math.ceil(a / b)
    with raises_at(TypeError, "ceildiv", match="use pypto.ceil_div"):
        run(lambda x: pypto.ceildiv(x, 2), torch.ones(3))


def test_the_print_options_shape_what_is_shown(interpreted, capsys):
    def body(x):
        pypto.set_print_options(precision=2, threshold=4, edgeitems=1)
        pypto.debug.show(x)

    run(body, torch.arange(1.0, 10) / 3)
    assert "[0.33 ... 3.  ]" in capsys.readouterr().out


def test_the_time_spent_compiling_grows_only_then(compiled):
    kernel = pypto.jit(lambda x: pypto.cast(x, DT_FP32))
    spent = [pypto.pypto_impl.GetCompilerMonitorTotalElapsed()]
    for _ in range(2):
        kernel(torch.ones(3))
        spent.append(pypto.pypto_impl.GetCompilerMonitorTotalElapsed())
    assert spent[0] < spent[1] == spent[2]
