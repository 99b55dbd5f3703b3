"""`from_torch`: an array that carries its own annotation."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright import KernelIndexError, KernelTypeError
from tilewright._caller import fail
from tilewright._interop import arrays

from .._tensor import Tensor
from .._types import DataType, Declaration, TileOpFormat, bytes_of, data_type_of, from_torch_dtype, is_packed, refusal


class Marks(NamedTuple):
    dynamic_axes: tuple[int, ...] = ()
    dtype: DataType | None = None


class HostTensor(Tensor):
    """A PyTorch tensor or NumPy array, as `from_torch` wraps it. It is only for passing to kernels."""

    def __init__(self, array: Any, declaration: Declaration, marks: Marks) -> None:
        self._take(declaration)
        self._array = array
        self._marks = marks

    def __dlpack__(self, **options: Any) -> object:
        return self._array.__dlpack__(**options)


def from_torch(
    tensor: Any,
    name: str = "",
    *,
    dynamic_axis: Sequence[int] | None = None,
    tensor_format: TileOpFormat | None = None,
    dtype: DataType | None = None,
) -> Tensor:
    """Wraps a tensor, without copying it, to pass to a kernel. Kernels also take tensors as they are.

    Args:
        tensor: A PyTorch tensor or a NumPy array, with any strides.
        name: A label.
        dynamic_axis: The dims to treat as `DYNAMIC`, whatever the kernel's annotation says.
        tensor_format: A hint.
        dtype: Reinterprets the elements as another dtype of the same size.
    """
    if not arrays.is_instance(tensor, "torch", "Tensor") and not arrays.is_instance(tensor, "numpy", "ndarray"):
        fail(KernelTypeError, f"from_torch takes a PyTorch tensor or a NumPy array, not a {type(tensor).__name__}")
    chosen = _choose_dtype(tensor, from_torch_dtype(dtype))
    shape = list(tensor.shape)
    if shape and is_packed(chosen):
        shape[-1] *= 2
    declaration = Declaration(tuple(shape), chosen, name, tensor_format or TileOpFormat.TILEOP_ND)
    return HostTensor(tensor, declaration, Marks(_checked_axes(dynamic_axis, len(shape)), chosen))


def _choose_dtype(tensor: Any, wanted: DataType | None) -> DataType:
    stored = arrays.check_elements(tensor, "the tensor")
    own = DataType.DT_FP4E2M1 if str(tensor.dtype).endswith(arrays.FP4_PAIRS) else data_type_of(stored)
    if wanted is None or wanted is own:
        return own
    if not isinstance(wanted, DataType):
        fail(KernelTypeError, f"dtype must be one such as pypto.DT_FP32, not {wanted!r}")
    if reason := refusal(wanted):
        fail(KernelTypeError, reason)
    if bytes_of(wanted) != bytes_of(own) or wanted is DataType.DT_BOOL:
        fail(
            KernelTypeError,
            f"elements of {tensor.dtype}, which take {bytes_of(own)} bytes, cannot be reinterpreted as {wanted.name}. "
            "Convert the tensor first",
        )
    return wanted


def _checked_axes(axes: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    try:
        numbers = [operator.index(axis) for axis in (() if axes is None else axes)]
    except TypeError:
        fail(KernelTypeError, f"dynamic_axis must be a list of dims, not {axes!r}")
    if not all(-rank <= axis < rank for axis in numbers):
        fail(KernelIndexError, f"dynamic_axis is {numbers}, but the tensor has rank {rank}")
    return tuple(sorted({axis % rank for axis in numbers}))
