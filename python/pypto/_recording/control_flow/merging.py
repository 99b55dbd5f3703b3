"""Makes one value out of the two that a name can have after a loop or branch."""

from __future__ import annotations

from typing import Any

from pypto._recording.control_flow import lifetimes
from pypto._recording.interface import ABSENT
from pypto._recording.objects import structure, values
from pypto._recording.objects.copies import Copies
from pypto._recording.objects.places import Undefined
from pypto._recording.objects.values import NUMBERS, Kind, kind_of, leaf_of, presence_of
from pypto._session import context
from pypto._symbolic import is_known, merged_type
from tilewright._core import Mismatch, Sym


class Merge:
    """The end of a construct. `first` values hold if `entered` does, and `second` values otherwise.

    Args:
        is_loop: Where the two do not fit, the first wins, and using it after no iteration is a run-time error.
    """

    def __init__(self, construct: int, entered: Sym, *, is_loop: bool, copies: Copies | None = None) -> None:
        self._builder = context.session().builder
        self._construct, self._entered, self._is_loop = construct, entered, is_loop
        self._tensors: dict[tuple[int, int], Any] = {}
        self.copies = copies or Copies()

    def __call__(self, first: Any, second: Any) -> Any:
        """Gives `Undefined` if no run-time value can be either."""
        if self._entered.constant == 1:
            return first
        leaves: dict[structure.Path, Any] = dict.fromkeys(structure.distinct_containers(first, second))
        for path, a, b in structure.differences(first, second):
            leaf = leaves[path] = self._leaf(a, b)
            if isinstance(leaf, Undefined):
                return leaf
        merged = structure.replace(first, leaves)
        for value in (first, second, merged):
            self.copies.add(value, list(leaves), is_source=value is not merged)
        return merged

    def _leaf(self, a: Any, b: Any) -> Any:
        kinds = (kind_of(a), kind_of(b))
        if Kind.TENSOR in kinds:
            key = (id(a), id(b))
            if key not in self._tensors:
                self._tensors[key] = (self._merged(a, b), a, b)
            return self._tensors[key][0]
        if a is ABSENT or b is ABSENT:
            # Where the name is unbound on the other path, plain Python values can stay as they are.
            value = b if a is ABSENT else a
            if kind_of(value) not in NUMBERS or (is_known(value) and presence_of(value) == values.PRESENT):
                return value
        return _mismatch(a, b) if NUMBERS.isdisjoint(kinds) else self._merged(a, b)

    def _merged(self, a: Any, b: Any) -> Any:
        if Kind.OTHER in (kind_of(a), kind_of(b)) and not (self._is_loop and kind_of(a) is Kind.TENSOR):
            return _mismatch(a, b)
        lifetimes.release_dropped()
        leaf = self._builder.merge(self._construct, leaf_of(a), leaf_of(b), first_wins=self._is_loop)
        if leaf is Mismatch.LocalShape:
            tensor = a if kind_of(a) is Kind.TENSOR else b
            return Undefined(f"is {values.describe(tensor)}, which depends on a value from inside the loop or branch")
        if isinstance(leaf, Mismatch):
            return _mismatch(a, b)
        merged = values.from_leaf(leaf, a, b, type=merged_type(a, b), is_quotient=values.are_rational(a, b))
        lifetimes.track(merged, a, b)
        return merged


def _mismatch(a: Any, b: Any) -> Undefined:
    for value in (a, b):
        if isinstance(value, Undefined):
            return Undefined(value.reason, value.line)  # A new one, so that enclosing constructs see a change.
    return Undefined(f"is {values.describe(a)} on one path and {values.describe(b)} on another")
