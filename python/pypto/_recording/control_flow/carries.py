"""What Python adds to the builder's types for the values that a run-time loop carries."""

from __future__ import annotations

import dataclasses
from typing import Any

from pypto._integer_types import IntegerType, either
from pypto._recording.objects import values
from pypto._recording.objects.values import Kind, kind_of, leaf_of
from pypto._session import context
from pypto._symbolic import is_bit, merged_type, type_of
from tilewright._core import CarryType, Leaf, Sym


@dataclasses.dataclass(frozen=True)
class Carry:
    """How one leaf is carried. Each attempt at recording the body may show that it needs a wider type."""

    type: CarryType
    integer_type: IntegerType
    starts_as_bit: bool
    is_quotient: bool
    model: Any
    """If it becomes a tensor only in the loop, one whose Python attributes it takes."""

    @staticmethod
    def of(initial: Any, later: Any, *, promotes: bool = False) -> Carry | None:
        """The narrowest for a leaf that starts as `initial` and may become `later`.

        With `promotes`, a number may become a float, or a tensor that starts full of it.
        """
        if kind_of(initial) is Kind.OTHER:
            return None
        builder = context.session().builder
        type = (builder.promoted_carry_type if promotes else builder.carry_type)(leaf_of(initial), leaf_of(later))
        if type is None:
            return None
        # A copy, since the builder must hear when the tensor itself is dropped.
        model = values.tensor_like(later, later._value) if kind_of(later) is Kind.TENSOR else None
        is_quotient = values.are_rational(initial, later)
        return Carry(type, merged_type(initial, later), is_bit(initial), is_quotient, model)

    def is_alike(self, other: Carry) -> bool:
        """Whether a body that was recorded for one suits the other."""
        is_python_alike = (self.integer_type, self.is_quotient) == (other.integer_type, other.is_quotient)
        return is_python_alike and self.type.is_alike(other.type)

    def widened(self, current: Any, following: Any, *, exactly: bool) -> Carry | None:
        """The one that also holds what the body left. None if that has another type.

        With `exactly`, a change that only peeling would record exactly also gives None.
        """
        kind = kind_of(following)
        type = context.session().builder.widened(self.type, leaf_of(current), leaf_of(following), exactly)
        if type is None or kind is Kind.OTHER:
            return None
        integer_type = self._with_integer_type(type_of(following)) if kind is Kind.INTEGER else self.integer_type
        is_quotient = self.is_quotient and values.are_rational(following)
        return dataclasses.replace(self, type=type, integer_type=integer_type, is_quotient=is_quotient)

    def _with_integer_type(self, other: IntegerType) -> IntegerType:
        is_flag = self.starts_as_bit and self.integer_type is IntegerType.INT and other is IntegerType.BOOL_ELEMENT
        return other if is_flag else either(self.integer_type, other)

    def recalled(self, initial: Any) -> Carry | None:
        """The one to start from, where an earlier recording of the same loop ended with this."""
        type = context.session().builder.recalled(leaf_of(initial), self.type)
        return None if type is None else dataclasses.replace(self, type=type)

    def with_stride(self, stride: Sym | None, *, may_retry: bool) -> Carry:
        return dataclasses.replace(self, type=context.session().builder.with_stride(self.type, stride, may_retry))

    def value(self, leaf: Leaf, initial: Any, following: Any = None) -> Any:
        """The Python value for a leaf that the builder gave."""
        return values.from_leaf(
            leaf, initial, following, self.model, type=self.integer_type, is_quotient=self.is_quotient
        )
