"""The forward and backward kernels of a recording. A slot is a position among the parameters of its program."""

from __future__ import annotations

import copy
import functools
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

from tilewright import Error, InternalError, _core
from tilewright._caller import fail

from ..notes import Notes

Slots = tuple[int, ...]

_FLOATS = frozenset(dtype for dtype in _core.DType if dtype.name.startswith(("F", "BF")))


class Backward(NamedTuple):
    kernel: Any
    """Takes the arguments as they were before the call, the residuals if it uses them, and the seeded gradients."""
    reads: tuple[bool, ...]
    """For each of those, whether it needs more than the shape."""


class Derivative:
    """Making one never fails, since inference need not have a derivative. Its kernels always return tuples."""

    def __init__(self, notes: Notes, wanted: Slots, same_as: Slots) -> None:
        self._notes = notes
        self._backwards: dict[tuple[Slots, bool, Slots], Backward] = {}
        self.parameters = parameters = notes.program.parameters
        first = list(range(len(parameters)))
        first[: len(same_as)] = [slot if earlier < 0 else earlier for slot, earlier in enumerate(same_as)]
        self.read = frozenset(first[slot] for slot, each in enumerate(parameters) if each.is_read)
        self.written = tuple(
            sorted({first[slot] for slot in range(len(notes.arguments)) if parameters[slot].is_written})
        )
        self.results = tuple(range(len(notes.arguments), len(parameters)))
        self.wanted = tuple(slot for slot in wanted if slot in self.read or slot in self.written)
        self.floats = frozenset(slot for slot, each in enumerate(parameters) if each.dtype in _FLOATS)
        self.outputs = tuple(slot for slot in self.written + self.results if slot in self.floats)
        self.varying: Slots = self.outputs
        self.saved: Slots = ()
        """The arguments whose old elements some backward reads."""
        self.residuals: Sequence[_core.Parameter] = ()
        self.saved_outputs: Slots = ()
        """The outputs that may stand in for all the residuals."""
        self.refusal: Error | None = None
        self._forward: _core.Program | None = None
        try:
            self._derive(same_as)
        except Exception as error:
            refusal = error if isinstance(error, Error) else InternalError(f"deriving '{notes.kernel}': {error!r}")
            self.refusal, self._forward, self.residuals = refusal.with_traceback(None), None, ()

    def _derive(self, same_as: Slots) -> None:
        if not self.wanted:
            self.varying = ()
            return
        aliases = [*same_as, *[-1] * len(self.results)] if same_as else []
        self._native = _core.Derivative(self._notes.program, self._marks(self.wanted), aliases)
        varies = self._native.varying_outputs
        self.varying = tuple(slot for slot in self.outputs if varies[slot])
        if not self.varying:
            return
        self._forward = self._native.forward
        self.residuals = self._forward.parameters[len(self.parameters) :] if self._forward else ()
        # Whether a second derivative will be wanted is known only once the backward runs.
        keys = [(self.varying, uses_residuals, self.wanted) for uses_residuals in (True, False)]
        self._backwards = {key: self._make_backward(*key) for key in keys}
        reads = [each.reads for each in self._backwards.values()]
        self.saved = tuple(slot for slot in self._notes.tensors if any(each[slot] for each in reads))
        self.saved_outputs = tuple(self._native.saved_outputs)

    def _marks(self, slots: Collection[int]) -> list[bool]:
        return [slot in slots for slot in range(len(self.parameters))]

    @functools.cached_property
    def forward(self) -> Any:
        """Takes a value for each argument's slot, and returns the results and then the residuals."""
        if self._forward is None:
            return flat_kernel(self._notes)
        return self._notes.derived(self._forward, _identifiers(self._notes.arguments), self._notes.probes)

    def backward(self, seeded: Slots, uses_residuals: bool, needed: Slots | None = None) -> Backward:
        """`seeded` are those of `varying` that have a gradient. The kernel gives those of `needed`, or of `wanted`."""
        key = seeded, uses_residuals, needed or self.wanted
        if key not in self._backwards:
            if self.refusal:
                self.refuse()
            made = self._make_backward(*key)
            if any(made.reads[slot] and slot not in self.saved for slot in self._notes.tensors):
                fail(InternalError, f"a backward of '{self._notes.kernel}' reads an argument that was not saved")
            self._backwards[key] = made
        return self._backwards[key]

    def _make_backward(self, seeded: Slots, uses_residuals: bool, needed: Slots) -> Backward:
        derived = self._native.backward(self._marks(seeded), uses_residuals)
        residuals = [each.name for each in self.residuals] if uses_residuals else []
        names = [*self._notes.arguments, *residuals, *(f"grad_{self._name_of(slot)}" for slot in seeded)]
        program = derived.program([slot in needed for slot in self.wanted])
        return Backward(self._notes.derived(program, _identifiers(names), []), tuple(derived.reads))

    def _name_of(self, slot: int) -> str:
        if slot not in self.results:
            return self._notes.arguments[slot]
        return "result" if len(self.results) == 1 else f"result{self.results.index(slot)}"

    def refuse(self) -> NoReturn:
        assert self.refusal is not None
        raise copy.copy(self.refusal)  # The one that is kept must not hold the frames, and so the tensors.

    def kernels(self) -> list[Any]:
        """Those that it has made so far."""
        forward = [self.forward] if self._forward else []
        return [*forward, *(each.kernel for each in self._backwards.values())]


def derivative_of(notes: Notes, wanted: Slots, same_as: Slots = ()) -> Derivative:
    """`wanted` are the arguments that require grad. `same_as` has, for each argument, an earlier slot or -1."""
    key = Derivative, wanted, same_as
    if key not in notes.derivatives:
        notes.derivatives[key] = Derivative(notes, wanted, same_as)
    derivative: Derivative = notes.derivatives[key]
    return derivative


def flat_kernel(notes: Notes) -> Any:
    """The recording, as a kernel that takes a value for each argument's slot."""
    if flat_kernel not in notes.derivatives:
        notes.derivatives[flat_kernel] = notes.derived(notes.program, _identifiers(notes.arguments), notes.probes)
    return notes.derivatives[flat_kernel]


def derived_kernels(notes: Notes) -> list[Any]:
    return [kernel for each in notes.derivatives.values() if isinstance(each, Derivative) for kernel in each.kernels()]


def _identifiers(names: Iterable[str]) -> list[str]:
    """`weights['a'][0]` becomes `weights_a_0`."""
    found: list[str] = []
    for name in names:
        identifier = name if name.isidentifier() else re.sub(r"\W+", "_", name).strip("_")
        numbered = (f"{identifier}{number or ''}" for number in itertools.count())
        found.append(next(each for each in numbered if each not in found))
    return found
