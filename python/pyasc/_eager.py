"""Runs one operation of the language at once, on the interpreter, so that it means what it does when compiled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

import pypto
from pypto._kernel.annotations import Parameter
from pypto._kernel.generated import TracedKernel
from pypto._recording.objects import structure
from tilewright import KernelValueError, ShapeError, UnsupportedError
from tilewright._caller import calling_line, fail
from tilewright._interop.arrays import is_array

from ._dtypes import IN_LANGUAGE, DataType, data_type, is_float
from ._foreign import refuse_unseen

_MOST_CONSTANT_ELEMENTS = 64


class Values:
    """Elements that are known now. They never change. NumPy lacks bf16, so float32 holds that."""

    def __init__(self, array: Any, dtype: DataType) -> None:
        self.array, self.dtype = array, dtype


class _Result(NamedTuple):
    tensor: Any
    dtype: DataType


def _held_as(dtype: DataType) -> DataType:
    return DataType.FLOAT32 if dtype is DataType.BFLOAT16 else dtype


def zeros(shape: Sequence[int], dtype: DataType) -> Values:
    if any(size < 0 for size in shape):
        fail(ShapeError, f"a tensor's shape cannot be {tuple(shape)}")
    return Values(numpy.zeros(shape, _held_as(dtype).value), dtype)


def values_of(data: Any, shape: Sequence[int] | None, dtype: DataType | None) -> Values:
    """From nested lists, a flat one, a number or an array."""
    if dtype is None and hasattr(data, "dtype"):
        dtype = data_type(data.dtype)
    if hasattr(data, "detach"):
        refuse_unseen("eager code", [data])
        data = data.detach().cpu()
        data = (data.double() if data.is_floating_point() else data).numpy()
    elif is_array(data) and not isinstance(data, numpy.ndarray):
        data = numpy.from_dlpack(data)
    try:
        dtype = dtype or {"b": DataType.BOOL, "i": DataType.INT64}.get(numpy.array(data).dtype.kind, DataType.FLOAT32)
        array = numpy.array(data, "float64" if is_float(dtype) else dtype.value)
    except (TypeError, ValueError, OverflowError) as error:
        fail(KernelValueError, f"this is no tensor's data: {error}")
    if shape is not None:
        wanted = zeros(shape, dtype).array
        if array.ndim > 0 and array.size != wanted.size:
            fail(ShapeError, f"the shape {tuple(shape)} has {wanted.size} elements, but the data has {array.size}")
        array = array.reshape(shape) if array.ndim > 0 else numpy.full(shape, array)
    if not is_float(dtype):
        return Values(array, dtype)
    rounded: Values = evaluate(lambda wide: pypto.cast(wide, IN_LANGUAGE[dtype]), [Values(array, DataType.FLOAT64)])
    return rounded


def interpret(kernel: TracedKernel, *arguments: Any) -> Any:
    return kernel._launch_with(lambda call: call.interpret(), True, *arguments)


def evaluate(operation: Callable[..., Any], operands: Sequence[Values]) -> Any:
    """Gives what `operation` returns for tensors of these values, with `Values` for each tensor in that."""

    def held(leaf: Any) -> Any:
        if isinstance(leaf, pypto.SymbolicScalar) and leaf._type.is_bool:
            leaf = pypto.full([], leaf)
        if isinstance(leaf, pypto.SymbolicScalar):
            return _Result(leaf, DataType.INT64) if not leaf.is_concrete() else leaf.concrete()
        if not isinstance(leaf, pypto.Tensor):
            return leaf
        dtype = data_type(leaf.dtype)
        return _Result(pypto.cast(pypto.cast(leaf, leaf.dtype), IN_LANGUAGE[_held_as(dtype)]), dtype)

    def body(*tensors: pypto.Tensor) -> Any:
        own = [_typed_copy(tensor, operand.dtype) for tensor, operand in zip(tensors, operands)]
        return structure.map_leaves(operation(*own), held, objects=False)

    def restored(value: Any) -> Any:
        if isinstance(value, _Result):
            return Values(value.tensor, value.dtype)
        is_sequence = type(value) in (tuple, list) or hasattr(value, "_make")
        return getattr(value, "_make", type(value))(map(restored, value)) if is_sequence else value

    parameters = [Parameter(f"operand{at}", is_tensor=True) for at in range(len(operands))]
    kernel = TracedKernel("eager", parameters, body, calling_line()[:2])
    return restored(interpret(kernel, *(operand.array for operand in operands)))


def _typed_copy(tensor: pypto.Tensor, dtype: DataType) -> pypto.Tensor:
    return pypto.clone(tensor) if dtype is _held_as(dtype) else pypto.cast(tensor, IN_LANGUAGE[dtype])


def as_constant(values: Values) -> pypto.Tensor:
    """Puts them into the operator that is being recorded."""
    array, dtype = values.array, IN_LANGUAGE[values.dtype]
    if array.size > _MOST_CONSTANT_ELEMENTS:
        fail(
            UnsupportedError,
            f"a tensor of {array.size} elements is too large to be compiled into an operator, which takes "
            f"{_MOST_CONSTANT_ELEMENTS} at most. Make it an input of `forward`",
        )
    flat = pypto.tensor([array.size], dtype)
    for at, element in enumerate(array.ravel().tolist()):
        flat[at : at + 1] = element
    return pypto.reshape(flat, list(array.shape))
