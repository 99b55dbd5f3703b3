"""Between our tensors and the arrays of other libraries."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from pypto._recording.objects import structure
from pypto._types import storage_dtype
from tilewright._interop import arrays
from tilewright._interop.gradients import guard_gradients

from ._dtypes import IN_LANGUAGE
from ._tensor import Tensor


def _as_array(tensor: Tensor, like: Any = None) -> Any:
    if arrays.is_instance(like, "torch", "Tensor"):
        torch = sys.modules["torch"]
        return torch.from_numpy(tensor.numpy()).to(like.device, getattr(torch, tensor.dtype.value))
    array = arrays.allocator(False, storage_dtype(IN_LANGUAGE[tensor.dtype]))(tensor.shape)
    array[...] = tensor.numpy()
    return array


def as_arrays(values: Sequence[Any]) -> list[Any]:
    return [_as_array(each) if isinstance(each, Tensor) else each for each in values]


def _converted(returned: Any, inputs: Sequence[tuple[Any, Any]], is_result: Callable[[Any], bool], convert: Any) -> Any:
    """An input that is returned stays the object that the caller gave."""
    originals = {id(converted_input): original for original, converted_input in inputs}

    def converted(leaf: Any) -> Any:
        return originals[id(leaf)] if id(leaf) in originals else convert(leaf) if is_result(leaf) else leaf

    return structure.map_leaves(returned, converted, objects=False)


def call_on_tensors(name: str, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Calls a function of our tensors with arrays, as if it took them."""
    given = [Tensor(data=each) if arrays.is_array(each) else each for each in arguments]
    inputs = [(original, tensor) for original, tensor in zip(arguments, given) if tensor is not original]
    before = [tensor._value for _, tensor in inputs]
    returned = function(*given)
    if not inputs:
        return returned
    are_written = [tensor._value is not values for (_, tensor), values in zip(inputs, before)]
    from_torch = [
        (f"input {at}", original, is_written)
        for at, ((original, _), is_written) in enumerate(zip(inputs, are_written))
        if arrays.is_instance(original, "torch", "Tensor")
    ]
    finish = guard_gradients(name, from_torch) if from_torch else lambda result: result
    for (original, tensor), is_written in zip(inputs, are_written):
        if is_written:
            target = original.detach() if arrays.is_instance(original, "torch", "Tensor") else original
            target[...] = _as_array(tensor, original)
    like = from_torch[0][1] if from_torch else inputs[0][0]
    return _converted(
        returned, inputs, lambda leaf: isinstance(leaf, Tensor), lambda leaf: finish(_as_array(leaf, like))
    )


def call_on_arrays(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """The other way round."""
    if not any(isinstance(each, Tensor) for each in arguments):
        return function(*arguments)
    given = as_arrays(arguments)
    inputs = [(original, array) for original, array in zip(arguments, given) if array is not original]
    returned = function(*given)
    for original, array in inputs:
        original._value = Tensor(data=array)._value
    return _converted(returned, inputs, arrays.is_array, lambda leaf: Tensor(data=leaf))
