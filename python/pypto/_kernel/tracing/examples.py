"""Records a kernel for a tracer's arguments, whose tensors have no elements and whose sizes may be symbolic."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from tilewright import UnsupportedError
from tilewright._caller import fail
from tilewright._interop import arrays

from ..host_tensor import Marks
from ..notes import Notes
from .interface import Size, interface_of
from .nests import Structure, marked, rebuild

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_UNKNOWN = 2  # For a number that comes from data. It is the least size that neither broadcasts nor is empty.


class Example:
    """A call that stands for the traced one. `widened` are the dims that it marks as `DYNAMIC`."""

    def __init__(self, kernel: Any, structure: Structure, leaves: Sequence[Any], widened: Collection[Size] = ()):
        self._kernel, self._structure, self.leaves = kernel, structure, leaves
        given = list(leaves)
        for position, dim in widened:
            given[position] = marked(given[position], Marks((dim or 0,)))
        self._args, self._kwargs = rebuild(structure, given)
        self.notes: Notes = kernel._notes_for(*self._args, **self._kwargs)
        self.interface = interface_of(self.notes, structure, len(leaves))
        self._latest: tuple[Notes, bool] = self.notes, True

    @property
    def latest_notes(self) -> Notes:
        """Those that `is_current` last found."""
        return self._latest[0]

    @property
    def is_current(self) -> bool:
        """Whether the interface is still the same. What the kernel reads from outside may have changed."""
        with contextlib.suppress(Exception):  # Tracing the call again will report it.
            notes, latest = self._kernel._notes_for(*self._args, **self._kwargs), self._latest
            if notes is not latest[0]:
                self._latest = latest = notes, interface_of(notes, self._structure, len(self.leaves)) == self.interface
            return latest[1]
        return False


def _number(value: Any) -> Any:
    if not isinstance(value, SYMBOLIC):
        return value
    return value.node.pytype(_UNKNOWN if value.node.hint is None else value.node.hint)


def _stand_in(leaf: Any) -> Any:
    if not isinstance(leaf, torch.Tensor):
        return _number(leaf)
    return torch.zeros((), dtype=leaf.dtype, device="cpu").expand([*map(_number, leaf.shape)])


def symbols_in(leaves: Sequence[Any]) -> dict[Size, Any]:
    sizes = {Size(position, None): leaf for position, leaf in enumerate(leaves)}
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, torch.Tensor):
            sizes |= {Size(position, dim): size for dim, size in enumerate(leaf.shape)}
    return {size: value for size, value in sizes.items() if isinstance(value, SYMBOLIC)}


def _exact(kernel: Any, structure: Structure, leaves: Sequence[Any]) -> Example:
    """Tuning needs real elements, so the first candidate that records speaks for all."""
    *others, last = kernel._candidates or [kernel]
    for candidate in others:
        with contextlib.suppress(Exception):
            return Example(candidate, structure, leaves)
    return Example(last, structure, leaves)


def _widened(exact: Example, structure: Structure, dims: Sequence[Size]) -> Example:
    """A kernel is recorded for each static size, but one graph serves them all if the body also takes dynamic ones."""
    leading = [size for size in dims if size.dim == 0]
    for attempt in filter(None, dict.fromkeys([tuple(dims), tuple(leading)])):
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            wider = Example(exact._kernel, structure, exact.leaves, attempt)
            if wider.interface.at(exact.leaves) == exact.interface.at(exact.leaves):
                return wider
    return exact


def example_for(kernel: Any, structure: Structure, leaves: Sequence[Any]) -> Example:
    """It has the tracer guard each symbol that the interface does not let change."""
    for leaf in leaves:
        if isinstance(leaf, torch.Tensor):
            arrays.check_elements(leaf, f"an argument of '{kernel.__name__}'")
    symbols = symbols_in(leaves)
    with _disable_current_modes():
        example = _exact(kernel, structure, [*map(_stand_in, leaves)])
        static = [size for size in symbols if size.dim is not None and size not in example.interface.variable]
        example = _widened(example, structure, static)
    for size, value in symbols.items():
        if size in example.interface.variable:
            continue
        if value.node.hint is None:
            fail(
                UnsupportedError,
                f"the kernel '{kernel.__name__}' is compiled for a size or a number that here comes from data. Mark "
                "such a dim as DYNAMIC, and such an integer as SymbolicScalar",
            )
        value.node.pytype(value)
    return example
