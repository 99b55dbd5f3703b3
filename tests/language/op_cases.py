"""Runs many small cases in one kernel, since each kernel costs a run of the C++ compiler."""

import pytest
import torch

import pypto
from helpers import assert_close

E8M0 = getattr(torch, "float8_e8m0fnu", None)  # PyTorch 2.6 lacks it.
DTYPES = {
    torch.bool: pypto.DT_BOOL,
    torch.int8: pypto.DT_INT8,
    torch.int16: pypto.DT_INT16,
    torch.int32: pypto.DT_INT32,
    torch.int64: pypto.DT_INT64,
    torch.uint8: pypto.DT_UINT8,
    torch.uint16: pypto.DT_UINT16,
    torch.uint32: pypto.DT_UINT32,
    torch.uint64: pypto.DT_UINT64,
    torch.float8_e4m3fn: pypto.DT_FP8E4M3,
    torch.float8_e5m2: pypto.DT_FP8E5M2,
    **({E8M0: pypto.DT_FP8E8M0} if E8M0 else {}),
    torch.float16: pypto.DT_FP16,
    torch.bfloat16: pypto.DT_BF16,
    torch.float32: pypto.DT_FP32,
    torch.float64: pypto.DT_DOUBLE,
}
FLOATS = [dtype for dtype in DTYPES if dtype.is_floating_point and dtype != E8M0]
INTEGERS = [dtype for dtype in DTYPES if not dtype.is_floating_point and dtype != torch.bool]
MARKER = -77


def both_ways(dtypes, always_compiled):
    """Each dtype interpreted and compiled. Compiling the less common ones is left to the slow tests."""
    cases = [
        pytest.param(
            dtype,
            mode,
            marks=[pytest.mark.slow] if mode == "compiled" and dtype not in always_compiled else [],
            id=f"{str(dtype).removeprefix('torch.')}-{mode}",
        )
        for dtype in dtypes
        for mode in ("interpreted", "compiled")
    ]
    return pytest.mark.parametrize(("dtype", "mode"), cases, indirect=["mode"])


def kernel_of(body, inputs, dynamic=False, dtypes=None):
    """A kernel that hands its arguments to `body`."""
    kernel = [
        lambda: body(),
        lambda a: body(a),
        lambda a, b: body(a, b),
        lambda a, b, c: body(a, b, c),
        lambda a, b, c, d: body(a, b, c, d),
        lambda a, b, c, d, e: body(a, b, c, d, e),
        lambda a, b, c, d, e, f: body(a, b, c, d, e, f),
    ][len(inputs)]
    dtypes = dtypes or [DTYPES[each.dtype] for each in inputs]
    kernel.__annotations__ = {
        name: pypto.Tensor([pypto.DYNAMIC if dynamic else pypto.STATIC] * each.dim(), dtype)
        for name, each, dtype in zip("abcdef", inputs, dtypes)
    }
    return pypto.frontend.jit(kernel)


def run(body, *inputs, dynamic=False, dtypes=None):
    return kernel_of(body, inputs, dynamic, dtypes)(*inputs)


def compare(results, expected, tolerance=None):
    """Two dicts of tensors. Every case that differs is reported."""
    assert results.keys() == expected.keys()
    failures = []
    for name, result in results.items():
        try:
            assert result.dtype == expected[name].dtype, f"{result.dtype} is not {expected[name].dtype}"
            assert_close(result, expected[name], tolerance)
        except AssertionError as failure:
            failures.append(f"{name}: {str(failure)[:400]}")
    assert not failures, "\n".join(failures)


def check(cases, *inputs, dynamic=False, tolerance=None):
    """`cases` maps names to (our function, PyTorch's), or to one function that works on both kinds of tensor."""
    pairs = {name: case if isinstance(case, tuple) else (case, case) for name, case in cases.items()}
    results = run(lambda *args: {name: pair[0](*args) for name, pair in pairs.items()}, *inputs, dynamic=dynamic)
    compare(results, {name: pair[1](*(x.clone() for x in inputs)) for name, pair in pairs.items()}, tolerance)


def marked(tensor):
    """In a kernel: the tensor with MARKER outside its valid corner."""
    wide = pypto.cast(tensor, pypto.DT_FP32)
    result = pypto.full(tensor.shape, MARKER, pypto.DT_FP32)
    pypto.assemble(wide, [0] * tensor.dim, result)
    return result


def in_corner(tensor, shape):
    """What `marked` should give."""
    result = torch.full(shape, float(MARKER))
    result[tuple(slice(size) for size in tensor.shape)] = tensor.float()
    return result


def sample(dtype, *shape):
    """Values of both signs, small enough to be exact in every dtype that is not an 8-bit float."""
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    if dtype.is_floating_point:
        return (torch.randn(shape, dtype=torch.float64) * 2).to(dtype)
    return torch.randint(-100 if dtype.is_signed else 0, 100, shape).to(dtype)
