"""The kinds of value that a loop or branch can change at run time, and whether they are there at all."""

from __future__ import annotations

import copy
import enum
import numbers
from typing import Any

from pypto._integer_types import IntegerType
from pypto._recording.interface import ABSENT
from pypto._recording.objects.places import Undefined
from pypto._session import context
from pypto._symbolic import RuntimeFloat, RuntimeQuotient, SymbolicScalar, is_known, is_python_int, is_rational, to_sym
from pypto._tensor import Tensor
from tilewright import _core
from tilewright._core import Leaf, Sym

# A presence is one of these at run time: see src/builder/leaf.h.
PRESENT, IS_NONE, UNDEFINED = Sym(1), Sym(0), Sym(-1)


class Kind(enum.Enum):
    MISSING = enum.auto()
    INTEGER = enum.auto()
    FLOAT = enum.auto()
    TENSOR = enum.auto()
    OTHER = enum.auto()


NUMBERS = frozenset({Kind.INTEGER, Kind.FLOAT})


def kind_of(value: object) -> Kind:
    if value is None or value is ABSENT or isinstance(value, Undefined):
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
    if isinstance(value, Undefined):
        return UNDEFINED
    return IS_NONE if value is None or value is ABSENT else PRESENT


def name(value: object, variable: str, call: int) -> None:
    """Names a value after a variable, for the viewer and the dumps. A caller's name replaces its helper's."""
    if isinstance(value, RuntimeFloat) or (isinstance(value, Tensor) and not value._is_declared_only()):
        context.session().builder.name(value._value, variable, call)


def leaf_of(value: Any) -> Leaf:
    """The value as the builder takes it across the edge of a loop or branch. One of another kind is undefined."""
    kind = kind_of(value)
    if kind is Kind.TENSOR or isinstance(value, RuntimeFloat):
        return Leaf.of_handle(context.session().builder, value._value, kind is Kind.TENSOR)
    if kind is Kind.INTEGER:
        expression = value._expression if isinstance(value, SymbolicScalar) else to_sym(value)
        return Leaf.of_integer(expression, presence_of(value), isinstance(value, bool))
    if kind is Kind.FLOAT:
        return Leaf.of_real(float(value))
    return Leaf.missing(presence_of(value) if kind is Kind.MISSING else UNDEFINED)


def from_leaf(leaf: Leaf, *sources: Any, type: IntegerType, is_quotient: bool) -> Any:
    """The Python value for a leaf that the builder has made out of those of `sources`."""
    if leaf.handle is None:
        scalar = SymbolicScalar._wrap(leaf.integer, is_python_int=all(map(is_python_int, sources)), type=type)
        scalar._presence = None if leaf.presence == PRESENT else leaf.presence
        return scalar
    if not leaf.is_tensor:
        return RuntimeQuotient(leaf.handle) if is_quotient else RuntimeFloat(leaf.handle)
    return tensor_like(next(source for source in sources if kind_of(source) is Kind.TENSOR), leaf.handle)


def tensor_like(model: Tensor, handle: int) -> Tensor:
    tensor = copy.copy(model)
    tensor._value, tensor._id, tensor._starts_as = handle, None, None
    return tensor


def compute(name: str, a: Sym | int, b: Sym | int) -> Sym:
    """An integer operation that needs no check, on expressions that may be out of scope."""
    left, right = (Sym(each) if isinstance(each, int) else each for each in (a, b))
    return _core.integer_operation(None, name, left, right)
