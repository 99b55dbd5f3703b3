"""A kernel as a Python object: calls, annotations, results and lifetime."""

import copy
import gc
import inspect
import pickle
import sys
import typing
import weakref
from collections import namedtuple

import numpy as np
import pytest
import torch
from launch_kernels import DYN, FP32, Vector, add, fresh, jit, recordings

import pypto
import tilewright
from helpers import raises_at

pytestmark = pytest.mark.usefixtures("interpreted")


def test_it_looks_like_the_function():
    assert (add.__name__, add.__doc__, add.__module__) == ("add", "Adds two vectors.", "launch_kernels")
    assert list(inspect.signature(add).parameters) == ["x", "y", "out"]
    assert inspect.isfunction(add.__wrapped__)
    assert repr(add) == "<kernel launch_kernels.add>"
    assert pickle.loads(pickle.dumps(add)) is add
    assert copy.deepcopy(add) is add


@pytest.mark.parametrize("decorator", [jit, jit(), pypto.jit, jit(host_options={}, runtime_options={"run_mode": 0})])
def test_every_spelling_of_the_decorator(decorator):
    assert decorator(lambda x: x + 1)(torch.zeros(1)).item() == 1


def test_binds_positions_keywords_and_defaults():
    @jit
    def affine(x: Vector, /, gain: float = 2.0, *, shift=1, times=(1, 1)):
        return (x * gain + shift) * len(times)

    x = torch.ones(1)
    assert affine(x).item() == 6
    assert affine(x, 3.0).item() == 8
    assert affine(x, times=[0], gain=5.0, shift=0).item() == 5
    assert affine(x, **{"".join(["ga", "in"]): 4.0}).item() == 10
    with raises_at(TypeError, "affine(x=x)", match="x"):
        affine(x=x)
    with raises_at(TypeError, "affine(x, 1.0, 2)", match="too many positional"):
        affine(x, 1.0, 2)


def test_wrong_sets_of_arguments():
    x = torch.ones(3)
    with raises_at(tilewright.KernelTypeError, "add(x, x)", match=r"missing.*'out'.*add\(x, y, out\), and got 2"):
        add(x, x)
    with raises_at(TypeError, "outt=x", match="outt"):
        add(x, x, x, outt=x)
    with raises_at(TypeError, "y=x", match="multiple values for argument 'y'"):
        add(x, x, y=x)
    with raises_at(TypeError, "[1.0]", match="'y' of 'add' must be a PyTorch tensor or a NumPy array, but got list"):
        add(x, [1.0], x)
    with raises_at(TypeError, "None", match="but got NoneType"):
        add(x, None, x)
    with raises_at(TypeError, "pypto.Tensor", match="holds no data"):
        add(x, pypto.Tensor([3], FP32), x)
    assert x.tolist() == [1, 1, 1]


def test_a_wrong_dtype_or_rank_writes_nothing():
    x, out = torch.ones(3), torch.zeros(3)
    with raises_at(TypeError, "x.double()", match="'y' of 'add' is annotated DT_FP32.*float64.*Convert it to float32"):
        add(x, x.double(), out)
    with raises_at(tilewright.ShapeError, "x[0]", match=r"\[DYNAMIC\].*rank must be at least 1.*shape is \[\]"):
        add(x[0], x, out)
    assert not out.any()


def test_what_cannot_be_a_kernel():
    with raises_at(TypeError, "jit(print)", match="def or lambda"):
        jit(print)
    with raises_at(NotImplementedError, "lambda *tensors", match=r"cannot take \*tensors"):
        jit(lambda *tensors: None)


@pytest.mark.parametrize(
    ("annotation", "static"),
    [
        (pypto.Tensor([DYN, 3], FP32), [False, True]),
        (pypto.Tensor((pypto.DYN, pypto.STATIC), FP32), [False, True]),
        (pypto.Tensor[[2, DYN], FP32], [True, False]),
        (pypto.Tensor[[DYN, ...], FP32], [False, True]),
        (pypto.Tensor([DYN, DYN, ...], FP32, format=pypto.TileOpFormat.TILEOP_ND), [False, False]),
        (pypto.Tensor([...], FP32), [True, True]),
        (pypto.Tensor([], FP32), [True, True]),
        (pypto.Tensor([DYN, DYN]), [False, False]),
        (pypto.Tensor(), [True, True]),
        (pypto.Tensor, [True, True]),
        (torch.Tensor, [True, True]),
        (typing.Annotated[torch.Tensor, pypto.Tensor([DYN, 3], FP32)], [False, True]),
        ("pypto.Tensor[[DYN, 3], FP32]", [False, True]),
    ],
)
def test_annotations_choose_the_static_dims(annotation, static):
    seen = []

    @jit
    def kernel(x: annotation):
        seen.extend(isinstance(dim, int) for dim in x.shape)
        return x + 1.0

    assert kernel(torch.zeros(2, 3)).tolist() == [[1] * 3] * 2
    assert seen == static


def test_postponed_annotations_see_the_enclosing_functions():
    source = """
from __future__ import annotations
def outer(dtype):
    def inner(width):
        @jit
        def kernel(x: pypto.Tensor([pypto.DYN, width], dtype), n: pypto.SymbolicScalar, note: Unimported = 0):
            return x + n
        return kernel
    return inner(3)
"""
    names = {"jit": jit, "pypto": pypto}
    exec(source, names)
    kernel = names["outer"](pypto.DT_INT32)
    assert [kernel(torch.zeros(n, 3).int(), n).sum().item() for n in (1, 2)] == [3, 12]
    assert recordings(kernel) == 1
    with pytest.raises(TypeError, match="DT_INT32"):
        kernel(torch.zeros(1, 3), 1)


def test_an_annotation_that_cannot_be_evaluated():
    def kernel(x: "pypto.Tensor([WIDTH], FP32)"):  # noqa: F821
        return x

    with raises_at(TypeError, "def kernel", match="annotation of 'x'.*'WIDTH' is not defined"):
        jit(kernel)


def test_a_fixed_size_that_differs_warns_and_recompiles():
    @jit
    def total(x: pypto.Tensor([4], FP32)):
        return pypto.sum(x, 0, keepdim=True)

    assert total(torch.ones(4)).item() == 4
    with pytest.warns(tilewright.KernelWarning, match=r"annotated \[4\], but its shape is \[6\]") as caught:
        assert total(torch.ones(6)).item() == 6
    assert caught[0].filename == __file__
    with raises_at(ValueError, "fresh(total", match=r"shape is \[6\]"):
        fresh(total, debug_options={"runtime_debug_mode": 3})(torch.ones(6))


def test_an_optional_tensor():
    @jit
    def shift(x: Vector, bias: Vector = None):
        return x + (1.0 if bias is None else bias)

    assert [shift(torch.ones(1)).item(), shift(torch.ones(1), torch.full([1], 5.0)).item()] == [2, 6]


def test_results_keep_their_structure():
    Pair = namedtuple("Pair", ["low", "high"])

    @jit
    def parts(x: Vector):
        return {"pair": Pair(x - 1.0, x + 1.0), "rest": [x[1:], "text", None]}

    first, second = parts(torch.ones(3)), parts(torch.zeros(2))
    assert (first["pair"].high.tolist(), second["pair"].low.tolist()) == ([2, 2, 2], [-1, -1])
    assert [first["rest"][0].tolist(), *first["rest"][1:]] == [[1, 1], "text", None]


def test_a_kernel_without_tensors_returns_numpy():
    result = jit(lambda n: pypto.arange(n))(3)
    assert (type(result), result.tolist()) == (np.ndarray, [0, 1, 2])


def test_a_result_too_large_for_memory():
    @jit
    def square(x: Vector, n: pypto.SymbolicScalar):
        return pypto.zeros(n, n)

    for n in (2**29, 2**40):
        with raises_at(MemoryError, "square(", match="result"):
            square(torch.ones(1), n)


def test_a_kernel_called_by_a_kernel_is_a_helper():
    @jit
    def thrice(x: Vector, out: Vector):
        add(x, x, out)
        add(x, y=out, out=out)

    out = torch.zeros(2)
    thrice(torch.ones(2), out)
    assert out.tolist() == [3, 3]


def test_kernels_in_classes():
    class Layer:
        plain = add
        gain = 2

        @jit
        def scale(self, x: Vector):
            return x * self.gain

    layer, x = Layer(), torch.ones(1)
    layer.plain(x, x, x)
    assert layer.scale(x).item() == 4
    layer.gain = 3
    assert layer.scale(x).item() == 6


def test_a_kernel_in_a_cycle_is_collected():
    class Settings:
        gain = 2

    def make():
        settings = Settings()
        settings.kernel = jit(lambda x, given=settings: x * given.gain * settings.gain)
        assert settings.kernel(torch.ones(1)).item() == 4
        return weakref.ref(settings.kernel)

    reference = make()
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("make", [torch.ones, lambda n: np.ones(n, np.float32)])
def test_launches_keep_no_reference(make):
    kernel, x = jit(lambda x: (x + 1.0, x + 2.0)), make(3)
    before = sys.getrefcount(x)
    result = weakref.ref(kernel(x)[0])
    with pytest.raises(TypeError):
        add(x, x, 1)
    gc.collect()
    assert (sys.getrefcount(x), result()) == (before, None)


@pytest.mark.parametrize("kind", tilewright.Error.__subclasses__())
def test_errors_are_built_ins_too_and_pickle(kind):
    error = pickle.loads(pickle.dumps(kind("too wide", "model.py", 7, "y = f(x)", "norm")))
    assert (type(error), error.file, error.line) == (kind, "model.py", 7)
    assert str(error) == "model.py:7: too wide\n    y = f(x)\n    (labelled 'norm')"
    assert kind.__bases__[1].__module__ == "builtins"
