"""Makes one value out of the two that a name can have after a loop or branch."""

from __future__ import annotations

from typing import Any

from pypto._recording.control_flow import lifetimes
from pypto._recording.interface import ABSENT
from pypto._recording.objects import structure, values
from pypto._recording.objects.copies import Copies
from pypto._recording.objects.places import Lost
from pypto._recording.objects.values import NUMBERS, UNUSABLE, Kind, kind_of, presence_of
from pypto._session import context
from pypto._symbolic import RuntimeFloat, RuntimeQuotient, SymbolicScalar, is_known, is_python_int, merged_type
from tilewright._core import Sym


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
        """Gives `Lost` if no run-time value can be either."""
        if self._entered.constant == 1:
            return first
        leaves: dict[structure.Path, Any] = dict.fromkeys(structure.distinct_containers(first, second))
        for path, a, b in structure.differences(first, second):
            leaf = leaves[path] = self._leaf(a, b)
            if isinstance(leaf, Lost):
                return leaf
        merged = structure.replace(first, leaves)
        for value in (first, second, merged):
            self.copies.add(value, list(leaves), is_source=value is not merged)
        return merged

    def _leaf(self, a: Any, b: Any) -> Any:
        kinds = {kind_of(a), kind_of(b)}
        merged = None
        if Kind.TENSOR in kinds:
            key = (id(a), id(b))
            if key not in self._tensors:
                self._tensors[key] = (self._tensor(a, b), a, b)
            merged = self._tensors[key][0]
        elif a is ABSENT or b is ABSENT:
            return self._only(a, b)
        elif kinds & NUMBERS and Kind.OTHER not in kinds:
            merged = self._number(a, b)
        if merged is not None:
            return merged
        for value in (a, b):
            if isinstance(value, Lost):
                return Lost(value.reason, value.line)  # A new one, so that enclosing constructs see a change.
        return Lost(f"is {values.describe(a)} on one path and {values.describe(b)} on another")

    def _only(self, a: Any, b: Any) -> Any:
        """Where the name is unbound on the other path, plain Python values can stay as they are."""
        value = b if a is ABSENT else a
        if kind_of(value) in NUMBERS and not (is_known(value) and presence_of(value) == values.PRESENT):
            return self._number(a, b)
        return value

    def _presence(self, first: Sym, second: Sym) -> Sym:
        return self._builder.merge_integers(self._construct, first, second)

    def _number(self, a: Any, b: Any) -> Any:
        merged: SymbolicScalar | RuntimeFloat
        if Kind.FLOAT in (kind_of(a), kind_of(b)):
            kind = RuntimeQuotient if values.are_rational(a, b) else RuntimeFloat
            merged = kind(self._builder.select_float(self._entered, self._float(a, 0), self._float(b, 1)))
        else:
            expression = self._builder.merge_integers(self._construct, values.expression_of(a), values.expression_of(b))
            type = merged_type(a, b)
            merged = SymbolicScalar._wrap(expression, is_python_int=is_python_int(a) and is_python_int(b), type=type)
        return values.with_presence(merged, self._presence(presence_of(a), presence_of(b)))

    def _float(self, value: Any, side: int) -> int:
        """One side's number, usable after the construct."""
        if isinstance(value, RuntimeFloat):
            sources = (None, value._value) if side else (value._value, None)
            handle = self._builder.merge_tensors(self._construct, *sources)
            assert handle is not None
            return handle
        if isinstance(value, SymbolicScalar):
            value = SymbolicScalar._wrap(self._builder.merge_integers(self._construct, *[value._expression] * 2))
        return values.float_handle(value)

    def _tensor(self, a: Any, b: Any) -> Any:
        kinds = (kind_of(a), kind_of(b))
        presences = [presence_of(a), presence_of(b)]
        handles = [value._value if kind is Kind.TENSOR else None for value, kind in zip((a, b), kinds, strict=True)]
        model, other = (a, b) if kinds[0] is Kind.TENSOR else (b, a)
        fills = kind_of(other) in NUMBERS and (
            kind_of(other) is Kind.INTEGER or self._builder.holds_floats(model._value)
        )
        fits = Sym(int(fills or kind_of(other) is Kind.MISSING))
        if None not in handles:
            fits = self._builder.same_type(a._value, b._value)
        if fits.constant == 0:
            if not self._is_loop or model is not a:
                return None
            handles[1], presences[1], fits = None, UNUSABLE, Sym(1)

        lifetimes.release_dropped()
        handle = self._builder.merge_tensors(self._construct, *handles)
        if handle is None:
            reason = "which depends on a value from inside the loop or branch"
            return Lost(f"is {values.describe(model)}, {reason}")
        merged = values.tensor_like(model, handle)
        if fills:
            self._fill(merged, other, side=int(other is b))
        if fits.constant is None:
            # Dynamic dims that differ in form: the side whose dims were not taken must match them at run time.
            for side, value in enumerate((a, b)):
                presences[side] = values.select(
                    self._builder.same_type(handle, value._value), presences[side], UNUSABLE
                )
        lifetimes.track(merged, a, b)
        return values.with_presence(merged, self._presence(*presences))

    def _fill(self, tensor: Any, number: Any, side: int) -> None:
        """A number on one path stands for a tensor that is full of it, as in `total = 0` before a loop."""
        if isinstance(number, RuntimeFloat):
            number = RuntimeFloat(self._float(number, side))
        elif isinstance(number, SymbolicScalar):
            number = SymbolicScalar._wrap(self._builder.merge_integers(self._construct, *[number._expression] * 2))
        self._builder.open_branch(values.compute("ne", self._entered, side))
        tensor[...] = number
        self._builder.close_construct()
