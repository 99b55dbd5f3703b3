"""The kinds of value that a loop or branch can change at run time, and whether they are there at all."""

from __future__ import annotations

import copy
import enum
import numbers
from typing import Any

from pypto._recording.interface import ABSENT
from pypto._recording.objects.places import Lost
from pypto._session import context
from pypto._symbolic import RuntimeFloat, SymbolicScalar, is_known, is_rational, to_runtime_float, to_sym
from pypto._tensor import Tensor
from tilewright import _core
from tilewright._core import Sym

# A presence is one of these at run time.
PRESENT, IS_NONE, UNUSABLE = Sym(1), Sym(0), Sym(-1)


class Kind(enum.Enum):
    MISSING = enum.auto()
    INTEGER = enum.auto()
    FLOAT = enum.auto()
    TENSOR = enum.auto()
    OTHER = enum.auto()


NUMBERS = frozenset({Kind.INTEGER, Kind.FLOAT})


def kind_of(value: object) -> Kind:
    if value is None or value is ABSENT or isinstance(value, Lost):
        return Kind.MISSING
    if isinstance(value, Tensor):
        return Kind.TENSOR if "_value" in vars(value) else Kind.OTHER
    if isinstance(value, SymbolicScalar):
        return Kind.INTEGER
    if isinstance(value, numbers.Integral):
        return Kind.INTEGER if int(value).bit_length() < 64 and not isinstance(value, enum.Enum) else Kind.OTHER
    return Kind.FLOAT if isinstance(value, RuntimeFloat | numbers.Real) else Kind.OTHER


def are_rational(*leaves: object) -> bool:
    """Whether each that is there is an integer or a quotient of integers."""
    return all(is_rational(leaf) or kind_of(leaf) is Kind.MISSING for leaf in leaves)


def is_recorded(value: object) -> bool:
    """Whether the value exists only in the program, so that it is gone if that part is recorded again."""
    return kind_of(value) is Kind.TENSOR or isinstance(value, RuntimeFloat) or not is_known(value)


def describe(value: Any) -> str:
    kind = kind_of(value)
    if kind is Kind.TENSOR:
        return f"a tensor of {context.session().builder.type_text(value._value)}"
    if kind is Kind.MISSING:
        return "None" if value is None else "unset"
    if isinstance(value, str | enum.Enum):
        return f"{value!r:.60}"
    if isinstance(value, list | tuple | dict | frozenset):
        return f"{len(value)} item{'' if len(value) == 1 else 's'}"
    return {Kind.INTEGER: "an integer", Kind.FLOAT: "a float"}.get(kind, f"a {type(value).__name__}")


def presence_of(value: Any) -> Sym:
    if isinstance(value, SymbolicScalar):
        return PRESENT if value._presence is None else value._presence
    if kind_of(value) is Kind.TENSOR or isinstance(value, RuntimeFloat):
        return context.session().builder.presence(value._value)
    if isinstance(value, Lost):
        return UNUSABLE
    return IS_NONE if value is None or value is ABSENT else PRESENT


def with_presence(value: Any, presence: Sym) -> Any:
    """Sets the presence of a value that nothing else holds yet."""
    if isinstance(value, SymbolicScalar):
        value._presence = None if presence == PRESENT else presence
    else:
        context.session().builder.set_presence(value._value, presence)
    return value


def expression_of(value: Any) -> Sym:
    """An integer, unchecked; 0 for a missing one."""
    if isinstance(value, SymbolicScalar):
        return value._expression
    return Sym(0) if kind_of(value) is Kind.MISSING else to_sym(value)


def float_handle(value: Any) -> int:
    """A number as a run-time float, unchecked; 0 for a missing one."""
    if isinstance(value, SymbolicScalar):
        value = SymbolicScalar._wrap(value._expression)
    return to_runtime_float(0.0 if kind_of(value) is Kind.MISSING else value)._value


def tensor_like(model: Tensor, handle: int) -> Tensor:
    tensor = copy.copy(model)
    tensor._value, tensor._id = handle, None
    return tensor


def compute(name: str, a: Sym | int, b: Sym | int) -> Sym:
    """An integer operation that needs no check, on expressions that may be out of scope."""
    left, right = (Sym(each) if isinstance(each, int) else each for each in (a, b))
    return _core.integer_operation(None, name, left, right)


def select(condition: Sym, if_true: Sym, if_false: Sym) -> Sym:
    return compute("add", if_false, compute("mul", condition, compute("sub", if_true, if_false)))
