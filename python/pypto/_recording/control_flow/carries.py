"""The values that a run-time loop passes from one iteration to the next."""

from __future__ import annotations

import dataclasses
from typing import Any

from pypto._integer_types import IntegerType, either
from pypto._recording.control_flow import lifetimes
from pypto._recording.objects import values
from pypto._recording.objects.values import (
    NUMBERS,
    PRESENT,
    UNUSABLE,
    Kind,
    compute,
    expression_of,
    kind_of,
    presence_of,
)
from pypto._session import context
from pypto._symbolic import RuntimeFloat, RuntimeQuotient, SymbolicScalar, is_bit, is_python_int, merged_type, type_of
from tilewright import _core
from tilewright._core import Sym


@dataclasses.dataclass(frozen=True)
class Form:
    """How one leaf is carried. Each attempt at recording the body may show that it needs a wider form."""

    kind: Kind
    is_optional: bool = False
    """It may be missing at the start of an iteration."""
    is_flag: bool = False
    is_quotient: bool = False
    type: IntegerType = IntegerType.INT
    starts_as_bit: bool = False
    from_data: bool = False
    stride: Sym | None = None
    """An integer that always grows by this needs no variable, and leaves the iterations independent."""
    stride_tries: int = 2
    model: Any = dataclasses.field(default=None, compare=False)
    """A tensor of its type."""


def form_of(initial: Any, later: Any) -> Form | None:
    """The narrowest form for a leaf that starts as `initial` and may become `later`."""
    model = later if kind_of(initial) is Kind.MISSING else initial
    kind, builder = kind_of(model), context.session().builder
    if kind in (Kind.MISSING, Kind.OTHER) or (
        kind is Kind.TENSOR and model is not initial and not builder.can_carry(model._value)
    ):
        return None
    form = Form(kind, presence_of(initial) != PRESENT, model=model if kind is Kind.TENSOR else None)
    if kind is not Kind.INTEGER:
        return dataclasses.replace(form, is_quotient=values.are_rational(model))
    from_data = builder.from_data(expression_of(initial))
    is_flag = expression_of(initial).is_flag and (isinstance(model, bool) or isinstance(later, bool))
    return dataclasses.replace(
        form,
        is_flag=is_flag,
        type=merged_type(initial, later),
        starts_as_bit=is_bit(initial),
        from_data=from_data,
        stride_tries=0 if is_flag else form.stride_tries,
    )


def informed(form: Form, earlier: Form) -> Form:
    """The form to start from, where an earlier recording of the same loop ended with `earlier`."""
    if form.kind is not Kind.INTEGER or earlier.kind is not Kind.INTEGER or form.is_optional:
        return form
    stride = earlier.stride if earlier.stride is not None and earlier.stride.constant is not None else None
    is_flag = form.is_flag and earlier.is_flag
    type = earlier.type if form.type is IntegerType.INT and earlier.type is IntegerType.ELEMENT else form.type
    return dataclasses.replace(
        form, stride=stride, is_flag=is_flag, type=type, from_data=form.from_data or earlier.from_data
    )


def _widened_type(form: Form, following: IntegerType) -> IntegerType:
    is_flag = form.starts_as_bit and form.type is IntegerType.INT and following is IntegerType.BOOL_ELEMENT
    return following if is_flag else either(form.type, following)


def widened(form: Form, current: Any, following: Any, *, may_peel: bool) -> Form | None:
    """The form that also holds what the body left. None if it has another type.

    With `may_peel`, a change that peeling would record exactly also gives None.
    """
    builder, kind = context.session().builder, kind_of(following)
    form = dataclasses.replace(form, is_optional=form.is_optional or presence_of(following) != PRESENT)
    if kind is Kind.MISSING:
        return dataclasses.replace(form, stride=None)
    if kind in NUMBERS and form.kind in NUMBERS and Kind.FLOAT in (kind, form.kind):
        is_quotient = (form.is_quotient or form.kind is Kind.INTEGER) and values.are_rational(following)
        return (
            None
            if may_peel and form.kind is Kind.INTEGER
            else Form(Kind.FLOAT, form.is_optional, is_quotient=is_quotient)
        )
    if kind is not form.kind:
        return None
    if kind is Kind.TENSOR:
        fits = builder.same_type(form.model._value, following._value).constant
        if fits == 0 or (fits is None and may_peel):
            return None
        return dataclasses.replace(form, is_optional=form.is_optional or fits is None)

    expression = expression_of(following)
    stride = builder.constant_stride(expression_of(current), expression)
    tries = 0 if form.is_optional or stride is None else form.stride_tries - (form.stride not in (None, stride))
    return dataclasses.replace(
        form,
        is_flag=form.is_flag and expression.is_flag,
        type=_widened_type(form, type_of(following)),
        from_data=form.from_data or builder.from_data(expression),
        stride=stride if tries > 0 else None,
        stride_tries=tries,
    )


class Carry:
    """One leaf, during one attempt. Make it before the loop opens."""

    def __init__(self, form: Form, initial: Any, key: int) -> None:
        self.form, self.initial = form, initial
        self.current: Any = None
        self.following: Any = None
        self._builder = context.session().builder
        self._presences = (PRESENT, PRESENT)
        self.request: _core.CarryRequest | None = None
        if form.kind is Kind.FLOAT:
            handle = values.float_handle(initial)
            self.request = _core.CarryRequest(key, handle, handle)
        elif form.kind is Kind.TENSOR:
            start = initial._value if kind_of(initial) is Kind.TENSOR else None
            self.request = _core.CarryRequest(key, form.model._value, start)

    def _integer(self, expression: Sym, *sources: Any) -> SymbolicScalar:
        return SymbolicScalar._wrap(expression, is_python_int=all(map(is_python_int, sources)), type=self.form.type)

    def _after(self, trips: Sym) -> Sym:
        assert self.form.stride is not None
        return compute("add", expression_of(self.initial), compute("mul", trips, self.form.stride))

    def _wrap(self, handle: int) -> Any:
        if self.form.kind is Kind.FLOAT:
            return RuntimeQuotient(handle) if self.form.is_quotient else RuntimeFloat(handle)
        tensor = values.tensor_like(self.form.model, handle)
        lifetimes.track(tensor)
        return tensor

    def begin(self, number: Sym, handle: int | None) -> None:
        """Sets `current`, the value at the start of the iteration of that number."""
        form = self.form
        if handle is not None:
            self.current = self._wrap(handle)
        elif form.stride is not None:
            self.current = self._integer(self._after(number), self.initial)
        else:
            symbol = self._builder.carry_integer(expression_of(self.initial), form.from_data, form.is_flag)
            self.current = self._integer(symbol, self.initial)
        if form.is_optional:
            self._presences = (self._builder.carry_integer(presence_of(self.initial), False, False), PRESENT)
            values.with_presence(self.current, self._presences[0])

    def advance(self) -> int | None:
        """Passes `following` on. Returns its handle if it needs one."""
        following, form = self.following, self.form
        presence = presence_of(following)
        handle = None
        if form.kind is Kind.FLOAT:
            handle = values.float_handle(following)
        elif form.kind is Kind.TENSOR:
            handle = (following if kind_of(following) is Kind.TENSOR else self.current)._value
            presence = values.select(self._builder.same_type(handle, self.current._value), presence, UNUSABLE)
        elif form.stride is None:
            self._builder.advance_integer(expression_of(self.current), expression_of(following))
        if form.is_optional:
            self._presences = (self._presences[0], presence)
            self._builder.advance_integer(*self._presences)
        return handle

    def finish(self, loop: int, trips: Sym, handle: int | None) -> Any:
        """The value after the loop."""
        if handle is not None:
            final = self._wrap(handle)
            lifetimes.track(self.initial, self.following)
        elif self.form.stride is not None:
            final = self._integer(self._after(compute("max", trips, 0)), self.initial, self.following)
        else:
            current, initial, following = map(expression_of, (self.current, self.initial, self.following))
            final = self._integer(
                self._builder.final_integer(current, initial, following, loop), self.initial, self.following
            )
        if not self.form.is_optional:
            return final
        current, following = self._presences
        return values.with_presence(
            final, self._builder.final_integer(current, presence_of(self.initial), following, loop)
        )
