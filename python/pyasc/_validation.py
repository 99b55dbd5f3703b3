"""Compares two runs of one call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy

from pypto._kernel import values
from tilewright import CheckError
from tilewright._caller import fail
from tilewright._interop import arrays

from ._dtypes import DataType
from ._methods import Method, outputs_of
from ._tensor import Tensor

# Compiled code rounds narrow floats once, and eager code at every step. Each is relative to the size of the result.
_TOLERANCES = {DataType.BFLOAT16: 2**-5, DataType.FLOAT16: 2**-8, DataType.FLOAT32: 1e-5, DataType.FLOAT64: 1e-12}


def _snapshot(value: Any) -> Any:
    return Tensor(data=value) if isinstance(value, Tensor) or arrays.is_array(value) else value


def _size(actual: Any, expected: Any) -> float:
    """About that of the largest element, but for huge ones on which both runs agree, such as those of a mask."""
    sizes = numpy.abs(expected.astype(float))
    counted = numpy.isfinite(sizes) & (sizes > 0)
    if actual.shape != expected.shape or not counted.any():
        return 0
    # In normal data, eight times the lower quartile is near the largest of a few hundred.
    usual = min(8 * numpy.quantile(sizes[counted], 0.25), sizes[counted].max())
    return float(sizes[counted & (actual != expected)].max(initial=usual))


def validated(method: Method, run: Callable[..., Any], check: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Returns what `run` does, if `check` gives the same on copies of the arguments."""
    copies = [_snapshot(argument) for argument in arguments]
    returned = run(arguments)
    outputs = outputs_of(check(copies))
    names = [f"output {at}" for at in range(len(outputs))] + [f"the input `{each.name}`" for each in method.inputs]
    for name, actual, expected in zip(names, map(_snapshot, [*outputs_of(returned), *arguments]), outputs + copies):
        if not isinstance(expected, Tensor):
            continue
        wanted, tolerance = expected.numpy(), _TOLERANCES.get(expected.dtype, 0)
        given = actual.numpy()
        if fault := values.difference(given, wanted, tolerance, tolerance * _size(given, wanted)):
            fail(
                CheckError,
                f"{method.operator_name}.{method.name} runs differently as Python and compiled: in {name}, {fault}",
            )
    return returned
