"""The backward of a method, derived from its recording."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy

from pypto._kernel.gradients.derivative import derivative_of
from tilewright import KernelTypeError
from tilewright._caller import fail
from tilewright._interop import arrays

from ._arrays import call_on_arrays
from ._eager import interpret
from ._methods import Method, outputs_of
from ._tensor import Tensor

Launch = Callable[..., Any]
"""Takes a kernel and its arguments."""


def gradients_of(
    method: Method,
    launch: Launch,
    inputs: Sequence[Any],
    wanted: Collection[int] | None,
    of_outputs: Sequence[Any],
    of_written: Mapping[int, Any],
) -> dict[int, Any]:
    """By position, the gradients of the `wanted` inputs, or of all the float tensors. A gradient of None is zero.

    Args:
        of_outputs: The gradient of each tensor that the method returns.
        of_written: By position, those of the inputs that it writes and does not return.
    """
    inputs = [float(value) if each.kind is float else value for each, value in zip(method.inputs, inputs)]
    notes = method.kernel(inputs)._notes_for(*inputs)
    slots = [output.parameter_index for output in outputs_of(notes.calling.returns) if output is not None]
    if len(slots) != len(of_outputs):
        names = ", ".join(method.signature.parameters)
        fail(KernelTypeError, f"`backward` takes a gradient for each of the {len(slots)} outputs, and then: {names}")
    floats = derivative_of(notes, ()).floats
    wanted = tuple(slot for slot in notes.tensors if slot in floats and (wanted is None or slot in wanted))
    derivative = derivative_of(notes, wanted)
    seeds: dict[int, Any] = {}
    for slot, gradient in (*zip(slots, of_outputs), *of_written.items()):
        if gradient is not None and slot in derivative.varying:
            seeds[slot] = seeds[slot] + gradient if slot in seeds else gradient
    found = {}
    if seeded := tuple(sorted(seeds)):
        kernel = derivative.backward(seeded, uses_residuals=False).kernel
        found = dict(zip(derivative.wanted, launch(kernel, *inputs, *map(seeds.get, seeded))))
    return {slot: found[slot] if slot in found else _zeros_like(inputs[slot]) for slot in wanted}


def _zeros_like(array: Any) -> Any:
    return array.new_zeros(array.shape) if arrays.is_instance(array, "torch", "Tensor") else numpy.zeros_like(array)


def call_backward(forward: Method, launch: Launch, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """As a `backward` is called: with a gradient for each output, and then the inputs of `forward`."""
    given = sum(each is None or isinstance(each, Tensor) or arrays.is_array(each) for each in (*args, *kwargs.values()))
    count = max(given - len(forward.tensors), 0)

    def run(*values: Any) -> Any:
        found = gradients_of(forward, launch, values[count:], None, values[:count], {})
        gradients = tuple(found.get(at) for at, each in enumerate(forward.inputs) if each.kind is Tensor)
        return gradients if len(gradients) > 1 else gradients[0]

    return call_on_arrays(run, [*args[:count], *forward.bind(args[count:], kwargs)])


def derived_backward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Takes a gradient for each output of `forward`, and then its inputs. Gives a gradient for each tensor input."""
    return call_backward(Method.of(self, self._operator_name, "forward"), interpret, args, kwargs)


def has_own_backward(operator: Any) -> bool:
    return getattr(operator.backward, "__func__", None) is not derived_backward
