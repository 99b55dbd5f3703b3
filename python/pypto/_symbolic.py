"""Numbers that are known only when the kernel runs."""

from __future__ import annotations

import builtins
import functools
import math
import numbers
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, SupportsIndex, TypeVar

from pypto import _integer_types, _ratios
from pypto._integer_types import IntegerType
from pypto._ratios import Ratio
from pypto._session import context, pytorch
from tilewright import _core
from tilewright._core import ErrorKind

__all__ = ["SymInt", "SymbolicScalar", "ceildiv", "max", "min", "symbolic_scalar"]

_INTEGER_RANGE = range(-(2**63), 2**63)
_EXACT_IN_A_FLOAT = 2.0**53
_MIRRORED = {"gt": "lt", "ge": "le"}
_COMPARISONS = ("eq", "ne", "lt", "le")
_FLOAT_OPS = {"truediv": "div", "floordiv": "floor_div"}

_Result = TypeVar("_Result")


class LoopPosition(NamedTuple):
    """What `is_loop_begin` and `is_loop_end` say of an index."""

    is_first: _core.Sym
    is_last: _core.Sym


def _operator(name: str, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, _Number | numbers.Real):
            return NotImplemented
        return apply(name, other, self) if reflected else apply(name, self, other)

    return method


class _Number:
    """The operators that run-time integers and floats share."""

    __slots__ = ()
    __array_ufunc__ = None  # A NumPy scalar on the left then defers to the reflected operator.
    __torch_function__ = pytorch.torch_function

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")

    def __eq__(self, other: object) -> Any:
        return apply("eq", self, other) if isinstance(other, _Number | numbers.Real) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return apply("ne", self, other) if isinstance(other, _Number | numbers.Real) else NotImplemented

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self * 1


class SymbolicScalar(_Number):
    """A 64-bit integer that is known only when the kernel runs.

    Dynamic dims, loop indices, elements read from integer tensors and arguments with this annotation are symbolic.
    They take all of Python's integer operators, and comparisons give 0 or 1. `/` is true division, and its quotient
    floors where it is used as a bound, a size or an index. With a float, the result is a run-time float.

    Args:
        arg0: An int for a constant, another SymbolicScalar to copy, or a name. In a kernel, the name of an integer
            variable gives its current value.
        arg1: The value of a named scalar.
    """

    __slots__ = ("_expression", "_is_python_int", "_position", "_presence", "_type")

    _expression: _core.Sym
    _is_python_int: bool
    """It stands for what would be an `int` in plain Python, such as a counter, so `isinstance` says that it is one."""
    _type: IntegerType
    _position: LoopPosition | None
    _presence: _core.Sym | None
    """If set, the scalar has a value only where this is positive."""

    def __init__(self, arg0: int | str | SymbolicScalar | None = None, arg1: int | None = None) -> None:
        if isinstance(arg0, str) or arg0 is None:
            self._expression = _core.Sym.symbol(arg0 or "unnamed") if arg1 is None else to_sym(arg1)
        else:
            self._expression = to_sym(arg0)
        self._is_python_int, self._presence, self._type = False, None, type_of(arg0)
        self._position = arg0._position if isinstance(arg0, SymbolicScalar) else None

    @classmethod
    def _wrap(
        cls, expression: _core.Sym, *, is_python_int: bool = False, type: IntegerType = IntegerType.INT
    ) -> SymbolicScalar:
        scalar = cls.__new__(cls)
        scalar._expression, scalar._is_python_int, scalar._type = expression, is_python_int, type
        scalar._position = scalar._presence = None
        return scalar

    @property
    def _sym(self) -> _core.Sym:
        if self._presence is not None:
            context.builder().check_present(self._presence)
        return self._expression

    __and__, __rand__ = _operator("and_"), _operator("and_", reflected=True)
    __or__, __ror__ = _operator("or_"), _operator("or_", reflected=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", reflected=True)
    __lshift__, __rlshift__ = _operator("lshift"), _operator("lshift", reflected=True)
    __rshift__, __rrshift__ = _operator("rshift"), _operator("rshift", reflected=True)

    def __invert__(self) -> Any:
        if self._type is IntegerType.MIXED:
            context.fail(
                ErrorKind.Type,
                "`~` is ambiguous here, since this value has one dtype on one path and another on another. Write "
                "`not x` for its opposite, or `~int(x)` for its bits",
            )
        type = IntegerType.INT if self._type is IntegerType.BOOL else self._type
        return SymbolicScalar._wrap(to_sym(self._type.all_ones - self), is_python_int=self._is_python_int, type=type)

    def __abs__(self) -> SymbolicScalar:
        return self if self._type is IntegerType.BOOL_ELEMENT else _integer_operation("max", self, -self)

    def __round__(self) -> SymbolicScalar:
        return self

    __floor__ = __ceil__ = __trunc__ = __round__

    def min(self, other: float | SymbolicScalar) -> SymbolicScalar:
        """The smaller of this and `other`."""
        return _extreme("min", self, other)  # type: ignore[no-any-return]

    def max(self, other: float | SymbolicScalar) -> SymbolicScalar:
        """The larger of this and `other`."""
        return _extreme("max", self, other)  # type: ignore[no-any-return]

    def item(self) -> SymbolicScalar:
        """The same number. In PyTorch, an element of a tensor is a tensor until this is called."""
        type = IntegerType.BOOL if self._type.is_bool else IntegerType.INT
        return SymbolicScalar._wrap(self._sym, is_python_int=True, type=type)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if not name.startswith("_") and self._type.is_element and context.active() and pytorch.is_installed():
                return pytorch.spelling().element_member(self, name)
            raise AttributeError(f"a SymbolicScalar has no attribute {name!r}", name=name, obj=self)

    def is_concrete(self) -> bool:
        """Whether the value is known while recording."""
        return self._expression.constant is not None

    def concrete(self) -> int:
        """The value, which must be known while recording.

        Raises:
            ValueError: If it is not.
        """
        value = self._sym.constant
        if value is None:
            context.fail(ErrorKind.Value, f"'{self}' is known only when the kernel runs. Test is_concrete() first")
        return value

    def is_immediate(self) -> bool:
        """Whether it is a literal."""
        return self.is_concrete()

    def is_symbol(self) -> bool:
        """Whether it is a single variable, such as a dynamic dim."""
        return self._expression.is_symbol

    def is_expression(self) -> bool:
        """Whether it is computed from other scalars."""
        return not self.is_concrete() and not self.is_symbol()

    def as_variable(self) -> None:
        """Does nothing: the compiler decides which expressions to name."""

    def __index__(self) -> int:
        value = self._sym.constant
        if value is None:
            _refuse_number(f"'{self}'")
        return value

    def __hash__(self) -> int:
        return hash(self.__index__())

    def __bool__(self) -> bool:
        if self.is_concrete() or not context.active():
            return self.__index__() != 0
        return context.decide(context.builder().truth(self._sym))

    def __str__(self) -> str:
        return repr(self._expression)

    def __format__(self, specification: str) -> str:
        return format(self.concrete(), specification) if self.is_concrete() else str(self)

    def __repr__(self) -> str:
        return f"SymbolicScalar({self})"


class RuntimeFloat(_Number):
    """A Python float inside a kernel: a `float` argument, or the result of mixing floats with symbolic values.

    One that follows from arguments alone can still give its number, and the kernel is then specialised on them.
    """

    __slots__ = ("_is_element", "_number", "_sources", "_value")

    def __init__(self, value: int, number: float | None = None, sources: frozenset[str] = frozenset()) -> None:
        self._value, self._number, self._sources = value, number, sources
        self._is_element = False  # PyTorch would have a tensor here, whose comparisons give BOOL elements.

    def _apply(self, op: str, function: Callable[[float], float]) -> RuntimeFloat:
        number = None if self._number is None else function(self._number)
        return _following(
            RuntimeFloat(context.builder().float_operation(op, [self._value]), number, self._sources), self
        )

    def _round(self, op: str, function: Callable[[float], int]) -> int | SymbolicScalar:
        if self._number is not None:
            return function(float(self))
        integer = context.builder().integer_from_float(self._apply(op, function)._value)
        return SymbolicScalar._wrap(integer, is_python_int=True)

    def __abs__(self) -> RuntimeFloat:
        return self._apply("abs", abs)

    def __floor__(self) -> int | SymbolicScalar:
        return self._round("floor", math.floor)

    def __ceil__(self) -> int | SymbolicScalar:
        return self._round("ceil", math.ceil)

    def __trunc__(self) -> int | SymbolicScalar:
        return self._round("trunc", math.trunc)

    def __round__(self, digits: int | None = None) -> float | SymbolicScalar:
        return self._round("rint", round) if digits is None else round(float(self), digits)

    def __float__(self) -> float:
        if self._number is None:
            _refuse_number("this float")
        context.session().specialised_floats |= self._sources
        return self._number

    def __int__(self) -> int:
        return int(float(self))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        return hash(float(self))

    def __format__(self, specification: str) -> str:
        return repr(self) if self._number is None else format(float(self), specification)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return "RuntimeFloat(...)"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(float, name):
            raise AttributeError(f"'float' object has no attribute {name!r}")
        return getattr(float(self), name)


class _Quotient:
    """A float that `/` made from integers, or arithmetic from those. It floors as a bound, a size or an index."""

    __slots__ = ()

    _ratio: Ratio | None
    """Its exact value, which is what floors. A loop or a branch keeps only the float."""

    def min(self, other: Any) -> Any:
        return _extreme("min", self, other)

    def max(self, other: Any) -> Any:
        return _extreme("max", self, other)

    def is_concrete(self) -> bool:
        return is_known(self)

    def as_variable(self) -> None:
        """Does nothing, as on a SymbolicScalar."""


def _known_operator(name: str, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: KnownQuotient, other: Any) -> Any:
        number = getattr(float, f"__{'r' * reflected}{name}__")(self, other)
        if type(number) is not float or not is_rational(other):
            return number
        a, b = (other, self) if reflected else (self, other)
        return KnownQuotient.of(number, _ratios.combine(name, _ratio_of(a), _ratio_of(b)))

    return method


class KnownQuotient(_Quotient, float):
    """A quotient of integers that are known while recording, such as static dims."""

    __slots__ = ("_ratio",)

    @classmethod
    def of(cls, number: float, ratio: Ratio | None) -> KnownQuotient:
        quotient = cls(number)
        quotient._ratio = ratio
        return quotient

    __add__, __radd__ = _known_operator("add"), _known_operator("add", reflected=True)
    __sub__, __rsub__ = _known_operator("sub"), _known_operator("sub", reflected=True)
    __mul__, __rmul__ = _known_operator("mul"), _known_operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _known_operator("truediv"), _known_operator("truediv", reflected=True)
    __floordiv__, __rfloordiv__ = _known_operator("floordiv"), _known_operator("floordiv", reflected=True)
    __mod__, __rmod__ = _known_operator("mod"), _known_operator("mod", reflected=True)

    def __neg__(self) -> Any:
        return self * -1

    def concrete(self) -> int:
        """The int that it is as a size."""
        return int(floored(self))

    def __pos__(self) -> KnownQuotient:
        return self

    def __abs__(self) -> KnownQuotient:
        return self.of(abs(float(self)), self._ratio and abs(self._ratio))


class RuntimeQuotient(_Quotient, RuntimeFloat):
    """A quotient of integers of which some are symbolic."""

    __slots__ = ("_is_rounded_once", "_ratio")

    def __init__(self, value: int, ratio: Ratio | None = None, *, is_rounded_once: bool = False) -> None:
        super().__init__(value)
        self._ratio = ratio
        # The float then compares with integers, and rounds to them, as the ratio does, which can stay symbolic.
        self._is_rounded_once = is_rounded_once and ratio is not None

    def _round(self, op: str, function: Callable[[float], int]) -> int | SymbolicScalar:
        if not self._is_rounded_once:
            return super()._round(op, function)
        return SymbolicScalar._wrap(to_sym(getattr(self._ratio, op)()), is_python_int=True)

    def __abs__(self) -> RuntimeQuotient:
        ratio = self._ratio and abs(self._ratio)
        return _following(RuntimeQuotient(super().__abs__()._value, ratio, is_rounded_once=self._is_rounded_once), self)


def is_rational(value: object) -> bool:
    """Whether it is an integer or a quotient of integers."""
    return isinstance(value, _Quotient) or is_integer(value)


def _ratio_of(value: Any) -> Ratio | None:
    if isinstance(value, _Quotient):
        return value._ratio
    return Ratio(int(value) if is_known(value) else value) if is_integer(value) else None


def _is_rounded_once(value: Any) -> bool:
    if isinstance(value, KnownQuotient):
        return value._ratio is not None and value._ratio.numerator / value._ratio.denominator == value
    return is_integer(value) or (isinstance(value, RuntimeQuotient) and value._is_rounded_once)


def _is_exact(value: Any) -> bool:
    ratio = _ratio_of(value)
    return ratio is not None and ratio.is_dyadic and _is_rounded_once(value)


def floored(value: Any) -> Any:
    """A quotient as a bound, a size or an index. Anything else stays as it is."""
    if not isinstance(value, _Quotient):
        return value
    if value._ratio is not None:
        return value._ratio.floor()
    number: Any = value
    if is_known(number):
        return math.floor(number)
    text = "this quotient is too large to give an exact integer; use //"
    context.builder().require(to_sym(abs(number) < _EXACT_IN_A_FLOAT), ErrorKind.Value, text, [])
    return math.floor(number)


def _refuse_number(what: str) -> NoReturn:
    context.fail(
        ErrorKind.Type,
        f"{what} is known only when the kernel runs, but Python needs its value here. If it comes from a dim, mark "
        "that dim pypto.STATIC; if from a pypto.loop, use range to unroll the loop",
    )


def to_sym(value: SupportsIndex) -> _core.Sym:
    """The expression for an int, a SymbolicScalar or a quotient."""
    value = floored(value)
    if isinstance(value, SymbolicScalar):
        return value._sym
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None:
        kind = "float" if isinstance(value, RuntimeFloat) else type(value).__name__
        context.fail(ErrorKind.Type, f"expected an int or a SymbolicScalar, but got a {kind}")
    if number not in _INTEGER_RANGE:
        context.fail(ErrorKind.Value, f"the integer {number} does not fit in 64 bits")
    return _core.Sym(number)


def from_sym(expression: _core.Sym, type: IntegerType = IntegerType.INT) -> int | SymbolicScalar:
    """An int if the expression is constant."""
    value = expression.constant
    return SymbolicScalar._wrap(expression, type=type) if value is None else value


def to_runtime_float(value: Any) -> RuntimeFloat:
    """Any number as a run-time float."""
    if isinstance(value, RuntimeFloat):
        return value
    if isinstance(value, SymbolicScalar) and not value.is_concrete():
        return RuntimeFloat(context.builder().float_from_integer(value._sym))
    return RuntimeFloat(context.builder().float_constant(float(value)), float(value))


def is_integer(value: object) -> bool:
    return isinstance(value, SymbolicScalar | numbers.Integral)


def is_python_int(value: object) -> bool:
    return not isinstance(value, SymbolicScalar) or value._is_python_int


def type_of(value: object) -> IntegerType:
    if isinstance(value, SymbolicScalar):
        return value._type
    if isinstance(value, RuntimeFloat) and value._is_element:
        return IntegerType.ELEMENT
    return IntegerType.BOOL if isinstance(value, bool) else IntegerType.INT


def merged_type(a: object, b: object) -> IntegerType:
    """The type of a name that is `a` on one path and `b` on another. Either may be missing."""
    if not is_integer(a) or not is_integer(b):
        return type_of(a if is_integer(a) else b)
    types = type_of(a), type_of(b)
    if IntegerType.BOOL_ELEMENT in types and (is_bit(a) or is_bit(b)):
        return IntegerType.BOOL_ELEMENT
    return _integer_types.either(*types)


def is_bit(value: object) -> bool:
    """Whether it is a plain 0 or 1, which a flag may start as."""
    return type(value) is int and value in (0, 1)


def is_known(value: object) -> bool:
    """Whether Python can have the number while recording."""
    if isinstance(value, SymbolicScalar):
        return value.is_concrete()
    return not isinstance(value, RuntimeFloat) or value._number is not None


def apply(name: str, a: Any, b: Any) -> Any:
    """The function of that name in `operator`, on numbers of which at least one is a run-time value."""
    if name in _MIRRORED:
        name, a, b = _MIRRORED[name], b, a
    if is_integer(a) and is_integer(b) and name != "truediv" and not (name == "pow" and is_known(b) and int(b) < 0):
        return _integer_operation(name, a, b)
    if name in _COMPARISONS and _is_rounded_once(a) and _is_rounded_once(b):
        first, second = _ratio_of(a), _ratio_of(b)
        if first and second and (holds := _ratios.compare(name, first, second)) is not None:
            return holds
    return _following(_as_quotient(name, a, b, _float_operation(name, a, b)), a, b)


def _following(result: _Result, *operands: object) -> _Result:
    if isinstance(result, RuntimeFloat):
        result._is_element = any(type_of(each).is_element for each in operands)
    return result


def _as_quotient(name: str, a: Any, b: Any, result: Any) -> Any:
    """The result of an operation on floats, which is a quotient if both operands are integers or quotients."""
    if name == "pow" or not (is_rational(a) and is_rational(b) and isinstance(result, float | RuntimeFloat)):
        return result
    ratio = _ratios.combine(name, _ratio_of(a), _ratio_of(b))
    if isinstance(result, float) or is_known(result):
        return KnownQuotient.of(float(result), ratio)
    if name in ("min", "max") or (name == "mul" and type(b) is int and abs(b) == 1):
        return RuntimeQuotient(result._value, ratio, is_rounded_once=_is_rounded_once(a) and _is_rounded_once(b))
    return RuntimeQuotient(result._value, ratio, is_rounded_once=_is_exact(a) and _is_exact(b))


def _integer_operation(name: str, a: SupportsIndex, b: SupportsIndex) -> SymbolicScalar:
    builder = context.builder() if context.active() else None
    result = _core.integer_operation(builder, name, to_sym(a), to_sym(b))
    type = _integer_types.of_result(name, type_of(a), type_of(b))
    return SymbolicScalar._wrap(result, is_python_int=is_python_int(a) and is_python_int(b), type=type)


def _float_operation(name: str, a: Any, b: Any) -> Any:
    if name.endswith(("_", "xor", "shift")):
        return NotImplemented
    function = getattr(operator, name)
    has_argument = isinstance(a, RuntimeFloat) or isinstance(b, RuntimeFloat)
    if is_known(a) and is_known(b) and (name in _COMPARISONS or not has_argument):
        return function(float(a), float(b))

    builder = context.builder()
    left, right = to_runtime_float(a), to_runtime_float(b)
    if name in _COMPARISONS:
        holds = builder.compare_floats(name, left._value, right._value)
        return SymbolicScalar._wrap(
            holds, is_python_int=True, type=_integer_types.of_result(name, type_of(a), type_of(b))
        )
    if name in ("truediv", "floordiv", "mod"):
        builder.check(_is_nonzero(b), ErrorKind.ZeroDivision, "float division by zero")
    value = builder.float_operation(_FLOAT_OPS.get(name, name), [left._value, right._value])
    if left._number is None or right._number is None:
        return RuntimeFloat(value)
    try:
        number = float(function(left._number, right._number))
    except (ArithmeticError, TypeError):  # The kernel gets an infinity or NaN, where Python has no float to give.
        return RuntimeFloat(value)
    return RuntimeFloat(value, number, left._sources | right._sources)


def _is_nonzero(number: Any) -> _core.Sym:
    if not isinstance(number, RuntimeFloat):
        return to_sym(number if isinstance(number, SymbolicScalar) else bool(number))
    builder = context.builder()
    return builder.compare_floats("ne", number._value, builder.float_constant(0.0))


def _extreme(name: str, a: Any, b: Any) -> Any:
    if not all(isinstance(each, _Number | numbers.Real) for each in (a, b)):
        context.fail(ErrorKind.Type, f"pypto.{name} takes scalars. For tensors, use pypto.{name}imum or pypto.a{name}")
    if is_integer(a) and is_integer(b):
        return _integer_operation(name, a, b)
    if not isinstance(a, _Number) and not isinstance(b, _Number):
        return getattr(builtins, name)(a, b)
    return _following(_as_quotient(name, a, b, _float_extreme(name, a, b)), a, b)


def _float_extreme(name: str, a: Any, b: Any) -> RuntimeFloat:
    left, right = to_runtime_float(a), to_runtime_float(b)
    value = context.builder().float_extreme(name == "max", left._value, right._value)
    if left._number is None or right._number is None:
        return RuntimeFloat(value)
    return RuntimeFloat(value, getattr(builtins, name)(left._number, right._number), left._sources | right._sources)


def min(a: float | SymbolicScalar, b: float | SymbolicScalar, *others: float | SymbolicScalar) -> Any:
    """The smallest of some scalars, symbolic or not. Integers give a SymbolicScalar."""
    return functools.reduce(functools.partial(_extreme, "min"), (b, *others), a)


def max(a: float | SymbolicScalar, b: float | SymbolicScalar, *others: float | SymbolicScalar) -> Any:
    """The largest of some scalars, symbolic or not. Integers give a SymbolicScalar."""
    return functools.reduce(functools.partial(_extreme, "max"), (b, *others), a)


SymInt = int | SymbolicScalar


def ceildiv(a: SymInt, b: SymInt) -> Any:
    """The quotient of two integers, rounded up. It is symbolic if either is. For tensors there is `ceil_div`."""
    a, b = floored(a), floored(b)
    if not is_integer(a) or not is_integer(b):
        context.fail(ErrorKind.Type, "pypto.ceildiv takes ints and symbolic scalars. For tensors, use pypto.ceil_div")
    if not is_known(b) or b < 0:
        return -(-a // b)
    if b == 0 and is_known(a):
        context.fail(ErrorKind.ZeroDivision, "integer division by zero")
    return (a + b - 1) // b  # The form in which a loop counts its trips, so that the two are seen to agree.


def symbolic_scalar(arg0: int | str | SymbolicScalar | None = None, arg1: int | None = None) -> SymbolicScalar:
    """Makes a `SymbolicScalar`, usually a constant one."""
    return SymbolicScalar(arg0, arg1)
