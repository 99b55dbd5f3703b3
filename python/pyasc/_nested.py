"""An operator that a kernel or another operator calls keeps its own `backward`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pypto
from pypto._ops.core import is_float

from ._methods import Method, outputs_of
from ._overloads import backward_sources
from ._tensor import Tensor


def _wrapped(values: Sequence[Any]) -> list[Any]:
    return [Tensor._wrap(each) if isinstance(each, pypto.Tensor) else each for each in values]


def _unwrapped(values: Sequence[Any]) -> list[Any]:
    return [each._recorded() if isinstance(each, Tensor) else each for each in values]


def _summed_to(gradient: Any, like: Any) -> Any:
    """Over the dims that were broadcast, as autograd does."""
    if gradient is None or not isinstance(like, pypto.Tensor) or not is_float(like):
        return None
    while gradient.dim > like.dim:
        gradient = pypto.sum(gradient, 0)
    for dim, size in enumerate(like.shape):
        if (size == 1) is True and gradient.dim == like.dim:
            gradient = pypto.sum(gradient, dim, keepdim=True)
    return gradient


def record_with_backward(forward: Method, backward: Method, run: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    """Gives `run(*inputs)`, which records `forward`."""

    def helper(*_values: Any) -> Any:
        returned = run(*inputs)
        return tuple(_unwrapped(returned)) if type(returned) in (tuple, list) else _unwrapped([returned])[0]

    def gradients(grad: Any, output: Any, *values: Any) -> tuple[Any, ...]:
        outputs = _wrapped(outputs_of(output))
        seeds = _wrapped(grad if isinstance(grad, tuple) else [grad])
        seeds = [Tensor(like.shape, like.dtype) if seed is None else seed for seed, like in zip(seeds, outputs)]
        saved = _wrapped([values[at] for at in backward_sources(forward, backward, len(outputs))])
        found = iter(_unwrapped(outputs_of(backward.run(*seeds, *saved))))
        return tuple(
            _summed_to(next(found, None), value) if each.kind is Tensor else None
            for each, value in zip(forward.inputs, values)
        )

    helper.__name__ = forward.operator_name
    ruled = pypto.custom_backward(helper)
    ruled.backward(gradients)
    returned = ruled(*_unwrapped(inputs))
    return tuple(_wrapped(returned)) if isinstance(returned, tuple) else _wrapped([returned])[0]
