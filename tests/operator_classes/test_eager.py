"""Tensors and operators with no compiling."""

import copy

import numpy as np
import pytest
import torch
from classes import Rectifier, RmsNorm

import pyasc
from helpers import assert_close, assert_same, raises_at
from pyasc import DataType, Operator, Tensor


def test_a_tensor_takes_flat_nested_and_array_data():
    x = Tensor(shape=(2, 2), dtype=DataType.FLOAT32, data=[-1, 2, -3, 4])
    assert (x.shape, x.dtype, x.ndim, x.size, x.data) == ((2, 2), DataType.FLOAT32, 2, 4, [-1, 2, -3, 4])
    assert Tensor(data=[[1, 2]]).dtype is DataType.INT64
    assert Tensor(data=torch.ones(3).bfloat16()).dtype is DataType.BFLOAT16
    assert Tensor((2,), np.int8).data == [0, 0]
    assert Tensor(3, DataType.BFLOAT16, 1.003).data == [1, 1, 1]
    assert copy.deepcopy(x).data == x.data
    assert f"{x.abs().max():.1f}" == "4.0"
    with raises_at(ValueError, "Tensor((2, 2)", match="has 4 elements, but the data has 3"):
        Tensor((2, 2), data=[1, 2, 3])
    with raises_at(TypeError, "complex64", match="is no DataType"):
        Tensor((2,), "complex64")
    with raises_at(ValueError, "x + Tensor", match=r"\[2, 2\] and \[3\]"):
        x + Tensor((3,))


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: (1 - a) * b / 3 + 2 / b - (-a) ** 2,
        lambda a, b: (a > b) & ~(a == 0) | (a <= -1),
        lambda a, b: a.maximum(b).exp().log1p().tanh() + a.clip(-0.5, 0.5).erf(),
        lambda a, b: (a @ b.T).softmax(-1).sum(0),
        lambda a, b: a.reshape(5, 3).transpose(0, 1)[1:, ::2].mean(-1, keepdim=True).cumsum(0),
        lambda a, b: a.var(1) + b[0, 1],
    ],
)
def test_operations_are_pytorchs(formula):
    a, b = torch.randn(2, 3, 5)
    assert_close(formula(Tensor(data=a), Tensor(data=b)).numpy(), formula(a.double(), b.double()))


def test_writes_change_only_their_tensor():
    x = Tensor(data=[[1.0, -2], [-3, 4]])
    row, same = x[0], x
    x[x < 0] = 0
    x[x > 3] = -x
    x[0, 1:] = 7
    x += 1
    assert (same.data, row.data) == ([2, 8, 1, -3], [1, -2])
    assert pyasc.where(x > 1, x, 0.5).astype(DataType.INT32).data == [2, 8, 0, 0]


def test_forward_runs_on_tensors_and_on_arrays():
    small = Tensor(shape=(2, 2), dtype=DataType.FLOAT32, data=[-1, 2, -3, 4])
    assert Rectifier().forward(small).data == [0, 2, 0, 4]
    assert Rectifier().backward(small, x=small).data == [0, 2, 0, 4]
    assert Rectifier(inplace=True).forward(small) is small
    assert small.data == [0, 2, 0, 4]

    x = torch.randn(3, 7).bfloat16()
    expected = x.relu()
    assert_same(Rectifier().forward(x), expected)
    assert Rectifier(inplace=True).forward(x) is x
    assert_same(x, expected)
    y, scale = RmsNorm().forward(np.full((1, 4), 2, np.float32), np.ones(4, np.float32), epsilon=0.0)
    assert (y.tolist(), scale.tolist()) == ([[1] * 4], [[0.5]])


def test_registering_checks_the_name_and_the_class():
    with raises_at(ValueError, "Operator.register", match="cannot name an operator"):
        Operator.register("../Evil; rm")
    with raises_at(TypeError, "Operator.register", match="takes a name"):
        Operator.register(Rectifier)
    with raises_at(TypeError, "Operator.register", match="has a method `forward`"):
        Operator.register("Empty")(type("Empty", (), {}))


def test_an_element_of_a_mask_inverts_logically():
    mask = Tensor(data=torch.tensor([True, False]))
    assert [bool(~mask[0]), bool(~mask[1])] == [False, True]
