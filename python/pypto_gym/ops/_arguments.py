"""An operator's checks of its arguments' shapes and dtypes. What lies in tensors is checked by the kernels."""

import functools
import linecache
import sys
import types
from collections.abc import Collection
from typing import Any, NoReturn

import torch

from tilewright import Error, KernelTypeError, KernelValueError, ShapeError

Dtypes = Collection[torch.dtype]

FLOATS = (torch.bfloat16, torch.float16, torch.float32)
FP32 = (torch.float32,)
INDICES = (torch.int32, torch.int64)
INT8 = (torch.int8,)
BYTES = (torch.uint8,)
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)

_NOT_THE_CALLER = ("pypto_gym", "pypto", "tilewright", "torch")


def caller() -> tuple[str, int]:
    frame: types.FrameType = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _NOT_THE_CALLER:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def fail(kind: type[Error], message: str) -> NoReturn:
    file, line = caller()
    raise kind(message, file, line, linecache.getline(file, line).strip())


@functools.lru_cache(maxsize=1024)
def _dims(pattern: str) -> tuple[str | int, ...]:
    return tuple(int(dim) if dim.isdecimal() else dim for dim in pattern.split())


def _refuse_shape(name: str, tensor: torch.Tensor, pattern: str, sizes: dict[str, Any]) -> NoReturn:
    dims = _dims(pattern)
    known = ", ".join(f"{dim} = {sizes[dim]}" for dim in dict.fromkeys(dims) if dim in sizes)
    wanted = f"[{', '.join(map(str, dims))}]" + (f" with {known}" if known else "")
    fail(ShapeError, f"'{name}' must be {wanted}, but is {list(tensor.shape)}")


def match(**tensors: tuple[torch.Tensor | None, str, Dtypes]) -> dict[str, Any]:
    """Checks each tensor against dims such as `"T N 128"` and against its dtypes, and returns the named sizes.

    A name stands for the same size throughout. A leading `...` takes any number of dims. `None` is passed over.
    """
    sizes: dict[str, Any] = {}
    for name, (tensor, pattern, dtypes) in tensors.items():
        if tensor is None:
            continue
        if not isinstance(tensor, torch.Tensor):
            fail(KernelTypeError, f"'{name}' must be a torch.Tensor, not {type(tensor).__name__}")
        if tensor.dtype not in dtypes:
            fail(KernelTypeError, f"'{name}' must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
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
        fail(ShapeError, message)


def require(condition: bool, message: str) -> None:
    if not condition:
        fail(KernelValueError, message)


def require_groups(heads: int, kv_heads: int) -> None:
    require_shape(kv_heads > 0 and heads % kv_heads == 0, "the number of heads must be a multiple of the key heads'")


def require_even_width(width: int) -> None:
    require_shape(width % 2 == 0, "a head's width must be even")


def require_rotary_width(rotary: int, width: int) -> None:
    require_shape(rotary % 2 == 0 and rotary <= width, "the rotary width must be even, and fit in a head")


def rows_per_sequence(name: str, rows: int, batch: int) -> int:
    count = rows // batch if batch else 0
    require_shape(batch * count == rows, f"each sequence must have the same number of rows in '{name}'")
    return count
