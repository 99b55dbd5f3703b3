"""An operator's checks of its arguments' shapes and dtypes. What lies in tensors is checked by the kernels."""

import functools
import linecache
import sys
import types
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

import torch

from tilewright import Error, KernelTypeError, KernelValueError, ShapeError, UnsupportedError
from tilewright._interop.gradients import zero_or_refusal

Dtypes = Collection[torch.dtype]

FLOATS = (torch.bfloat16, torch.float16, torch.float32)
FP32 = (torch.float32,)
INDICES = (torch.int32, torch.int64)
INT8 = (torch.int8,)
BYTES = (torch.uint8,)
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)

_NOT_THE_CALLER = ("pypto_gym", "pypto", "tilewright", "torch")


def _caller() -> tuple[str, int]:
    frame: types.FrameType = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _NOT_THE_CALLER:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _fail(kind: type[Error], message: str) -> NoReturn:
    file, line = _caller()
    raise kind(message, file, line, linecache.getline(file, line).strip())


@functools.lru_cache(maxsize=1024)
def _dims(pattern: str) -> tuple[str | int, ...]:
    return tuple(int(dim) if dim.isdecimal() else dim for dim in pattern.split())


def _refuse_shape(name: str, tensor: torch.Tensor, pattern: str, sizes: dict[str, Any]) -> NoReturn:
    dims = _dims(pattern)
    known = ", ".join(f"{dim} = {sizes[dim]}" for dim in dict.fromkeys(dims) if dim in sizes)
    wanted = f"[{', '.join(map(str, dims))}]" + (f" with {known}" if known else "")
    _fail(ShapeError, f"'{name}' must be {wanted}, but is {list(tensor.shape)}")


def match(**tensors: tuple[torch.Tensor | None, str, Dtypes]) -> dict[str, Any]:
    """Checks each tensor against dims such as `"T N 128"` and against its dtypes, and returns the named sizes.

    A name stands for the same size throughout. A leading `...` takes any number of dims. `None` is passed over.
    """
    sizes: dict[str, Any] = {}
    for name, (tensor, pattern, dtypes) in tensors.items():
        if tensor is None:
            continue
        if not isinstance(tensor, torch.Tensor):
            _fail(KernelTypeError, f"'{name}' must be a torch.Tensor, not {type(tensor).__name__}")
        if tensor.dtype not in dtypes:
            _fail(KernelTypeError, f"'{name}' must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
        dims, shape = _dims(pattern), tuple(tensor.shape)
        if dims and dims[0] == "...":
            leading = max(len(shape) - len(dims) + 1, 0)
            shape = (list(shape[:leading]), *shape[leading:])
        if len(shape) != len(dims):
            _refuse_shape(name, tensor, pattern, sizes)
        for dim, size in zip(dims, shape):
            if size != (dim if isinstance(dim, int) else sizes.setdefault(dim, size)):
                _refuse_shape(name, tensor, pattern, sizes)
    return sizes


def require_shape(condition: bool, message: str) -> None:
    if not condition:
        _fail(ShapeError, message)


def require(condition: bool, message: str) -> None:
    if not condition:
        _fail(KernelValueError, message)


def require_groups(heads: int, shared_heads: int) -> None:
    require_shape(
        shared_heads > 0 and heads % shared_heads == 0, "the number of heads must be a multiple of the key heads'"
    )


def require_constants(ctx: Any, op: str, **positions: int) -> None:
    """For a backward pass that has no gradient for these arguments, and must not pass for having a zero one."""
    for name, position in positions.items():
        if ctx.needs_input_grad[position]:
            _fail(UnsupportedError, f"{op} has no gradient for '{name}', which requires one. Detach it")


def first_gradient(op: str, first: torch.Tensor, gradients: Sequence[torch.Tensor | None]) -> torch.Tensor:
    """For a backward pass that serves only the first result, and must not pass over the gradients of the others.

    It needs `ctx.set_materialize_grads(False)`.
    """
    gradient, *others = gradients
    gradient = torch.zeros_like(first) if gradient is None else gradient
    message = f"{op} has a gradient only through its first result, but one reached another. Detach that"
    for other in others:
        if other is not None:
            gradient = gradient + zero_or_refusal()(other.detach(), message, *_caller()).to(gradient.dtype)
    return gradient
