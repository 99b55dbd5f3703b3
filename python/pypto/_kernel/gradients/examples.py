"""What `Kernel.backward` does: finds the backward of an example call, and example arguments for that."""

from __future__ import annotations

import sys
from typing import Any

from tilewright import KernelValueError, UnsupportedError, _core
from tilewright._caller import fail
from tilewright._interop import arrays

from ..notes import Notes
from . import arguments
from .derivative import Derivative, derivative_of


class Example:
    """A call, which is not made."""

    def __init__(self, call: _core.Call) -> None:
        self._notes: Notes = call.notes
        self._values = list(call.values)
        self._shapes = [shape for _, shape, *_ in call.places()]
        variant: Any = call.variant
        layouts = variant[: len(self._values)]
        if overlapping := [slot for slot, (*_, alias_class) in enumerate(layouts) if alias_class]:
            fail(UnsupportedError, arguments.overlap_problem(self._notes, overlapping))
        same_as = tuple(earlier for _, _, earlier, _ in layouts)
        self._same_as = same_as if any(earlier >= 0 for earlier in same_as) else ()

    def derivative(self) -> Derivative:
        """With respect to the arguments that require grad or, if none does, to all the float ones that are read."""
        notes, layout = self._notes, derivative_of(self._notes, (), self._same_as)
        firsts = [slot for slot in notes.tensors if not self._same_as or self._same_as[slot] < 0]
        wanted = [slot for slot in firsts if getattr(self._values[slot], "requires_grad", False)]
        wanted = wanted or [slot for slot in firsts if slot in layout.read and slot in layout.floats]
        derivative = derivative_of(notes, tuple(wanted), self._same_as)
        if derivative.refusal:
            derivative.refuse()
        if not derivative.varying:
            fail(KernelValueError, f"no output of '{notes.kernel}' has a gradient with respect to these arguments")
        return derivative

    def backward_arguments(self, uses_residuals: bool) -> tuple[Any, ...]:
        """Each gradient is all ones. Residuals come from a run of the forward, on copies of what it writes."""
        derivative = self.derivative()
        values = [each.detach() if arrays.is_instance(each, "torch", "Tensor") else each for each in self._values]
        residuals = self._residuals(derivative, list(values)) if uses_residuals and derivative.residuals else ()
        return (*values, *residuals, *(self._ones(derivative, slot) for slot in derivative.varying))

    def _residuals(self, derivative: Derivative, values: list[Any]) -> tuple[Any, ...]:
        for slot in derivative.written:
            values[slot] = values[slot].clone() if hasattr(values[slot], "clone") else values[slot].copy()
        for slot, earlier in enumerate(self._same_as):
            values[slot] = values[slot if earlier < 0 else earlier]
        results: tuple[Any, ...] = derivative.forward(*values)
        return results[len(derivative.results) :]

    def _ones(self, derivative: Derivative, slot: int) -> Any:
        parameter, shape = derivative.parameters[slot], self._shapes[slot]
        for value in self._values:
            if arrays.is_instance(value, "torch", "Tensor"):
                return sys.modules["torch"].ones(shape, dtype=arguments.torch_dtype(parameter), device=value.device)
        ones = arrays.allocator(False, parameter.dtype)(shape)
        ones[...] = 1
        return ones
