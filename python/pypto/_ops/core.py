"""Turns what users pass into what the builder takes, with an error at their line when it cannot."""

from __future__ import annotations

import contextlib
import enum
import numbers
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NoReturn, TypeAlias, TypeGuard, TypeVar

import numpy

from pypto import _symbolic, _types
from pypto._session import context, factories
from pypto._symbolic import RuntimeFloat, SymbolicScalar
from pypto._types import DataType, Element
from tilewright._core import Builder, ElementType, ErrorKind, Sym

# A tensor's methods are the operations, so its class lies above them and reaches them through `set_tensor_class`.
if TYPE_CHECKING:
    from pypto import _tensor

Tensor: TypeAlias = "_tensor.Tensor"
Int: TypeAlias = "int | SymbolicScalar"
Ints: TypeAlias = "Sequence[int | SymbolicScalar]"
Dims: TypeAlias = "int | Sequence[int] | None"
Operand: TypeAlias = "Tensor | float | Element | SymbolicScalar | RuntimeFloat"

_Choice = TypeVar("_Choice", bound=enum.Enum)
_tensor_class: type[Tensor]


def set_tensor_class(kind: type[Tensor]) -> None:
    global _tensor_class
    _tensor_class = kind


def builder() -> Builder:
    return context.builder()


def fail(kind: ErrorKind, text: str) -> NoReturn:
    context.fail(kind, text)


def require(condition: bool | Int, kind: ErrorKind, text: str, *values: Int) -> None:
    """Fails now, or when the kernel runs if only then it is known. Each `{}` in the text takes one value."""
    builder().require(sym(condition), kind, text, syms(values))


def _refuse(wanted: str, given: object) -> NoReturn:
    if is_tensor(given):
        fail(ErrorKind.Type, f"expected {wanted}, but got {given!r}")
    if hasattr(given, "__dlpack__"):
        factories.need(given)
        name = f"{type(given).__module__}.{type(given).__name__}"
        fail(ErrorKind.Type, f"expected {wanted}, but got a {name}; pass it to the kernel as an argument")
    fail(ErrorKind.Type, f"expected {wanted}, but got {given!r:.80}")


def wrap(value: int) -> Tensor:
    return _tensor_class._wrap(value)


def is_tensor(given: object) -> TypeGuard[Tensor]:
    return isinstance(given, _tensor_class)


def value_of(given: object) -> int:
    if not is_tensor(given):
        _refuse("a tensor", given)
    return given._value


def as_tensor(given: object) -> Tensor:
    """The same object, once it is known to be a tensor."""
    if not is_tensor(given):
        _refuse("a tensor", given)
    return given


def operand(given: object) -> tuple[int] | Sym | float:
    if is_tensor(given) or isinstance(given, RuntimeFloat):
        return (given._value,)
    if isinstance(given, Element):
        return (builder().full([], operand(given.value), element_type(given.dtype), None),)
    if isinstance(given, SymbolicScalar):
        return given._sym
    if isinstance(given, (bool, numpy.bool_)):
        return bool(given)
    if isinstance(given, numbers.Integral):
        if not -(2**63) <= int(given) < 2**64:
            fail(ErrorKind.Value, "this integer does not fit in 64 bits; write it as a float")
        return int(given)
    if isinstance(given, numbers.Real):
        return float(given)
    _refuse("a tensor or a number", given)


def _is_bool(given: object) -> bool:
    if is_tensor(given) or isinstance(given, Element):
        return given.dtype is _types.DT_BOOL
    return isinstance(given, numpy.bool_) or _symbolic.type_of(given).is_bool


def operands(*given: object) -> list[tuple[int] | Sym | float]:
    """Operands that promote together. A run-time truth value is BOOL, as `True` is, where that decides the dtype."""
    if not any(isinstance(each, SymbolicScalar) for each in given) or not all(map(_is_bool, given)):
        return [operand(each) for each in given]
    as_bool = element_type(_types.DT_BOOL)
    return [operand(each) if is_tensor(each) else (builder().full([], operand(each), as_bool, None),) for each in given]


def apply(name: str, *given: Operand) -> Tensor:
    """The elementwise primitive of that name."""
    return wrap(builder().elementwise(name, operands(*given)))


def integer(given: object) -> Int:
    """An int or a run-time integer, which may come as a quotient or as an integer tensor of rank 0."""
    given = _symbolic.floored(given)
    if is_tensor(given) and given.dim == 0 and given.dtype not in _types.FLOATS:
        return integer(given.item())
    if isinstance(given, SymbolicScalar):
        return _symbolic.from_sym(given._sym)
    if not isinstance(given, numbers.Integral):
        _refuse("an integer", given)
    if not -(2**63) <= int(given) < 2**63:
        fail(ErrorKind.Value, "this integer does not fit in 64 bits")
    return int(given)


def integers(given: object) -> list[Int]:
    if not isinstance(given, (list, tuple, range)):
        _refuse("a list of integers", given)
    return [integer(each) for each in given]


def sym(given: object) -> Sym:
    return _symbolic.to_sym(integer(given))


def syms(given: object) -> list[Sym]:
    return [_symbolic.to_sym(each) for each in integers(given)]


def optional_syms(given: object) -> list[Sym] | None:
    return None if given is None else syms(given)


def from_syms(given: list[Sym]) -> list[Int]:
    return [_symbolic.from_sym(each) for each in given]


def constant(given: object, what: str) -> int:
    known = integer(given)
    if not isinstance(known, int):
        fail(ErrorKind.Type, f"{what} must be known while the kernel is recorded, but it is the run-time value {known}")
    return known


def is_constant(given: object, value: float) -> bool:
    """Never true of a run-time value."""
    return isinstance(given, (int, float)) and given == value


def axis_of(input: Tensor, dim: int, extra: int = 0) -> int:
    """`dim` counted from the front, for a tensor with `extra` more dims than the input."""
    return builder().normalize_dim(constant(dim, "dim"), as_tensor(input).dim + extra)


def checked_dtype(given: object) -> DataType:
    if not isinstance(given, DataType):
        _refuse("a dtype such as pypto.DT_FP32", given)
    if reason := _types.refusal(given):
        fail(ErrorKind.Unsupported, reason)
    return given


def element_type(given: object) -> ElementType:
    return _types.element_type(checked_dtype(given))


def choice(given: object, kind: type[_Choice]) -> _Choice:
    if not isinstance(given, kind):
        _refuse(f"a member of pypto.{kind.__name__}", given)
    return given


def is_float(input: Tensor) -> bool:
    return as_tensor(input).dtype in _types.FLOATS


def promoted(*given: Operand) -> DataType:
    return _types.data_type_of(builder().promoted_dtype(operands(*given)))


def relabel(input: Tensor, dtype: DataType) -> Tensor:
    """The input under another dtype. Unlike a cast, it does not round to a narrow float."""
    if dtype is _types.DT_FP4E2M1:
        dtype = _types.DT_FP32
    if as_tensor(input).dtype is dtype:
        return input
    return wrap(builder().relabel(input._value, _types.storage_dtype(dtype)))


def real(input: Tensor) -> Tensor:
    """Integers and BOOL as FP32."""
    return input if is_float(input) else relabel(input, _types.DT_FP32)


def widened(input: Tensor) -> Tensor:
    """As FP32, unless it is DOUBLE."""
    return input if as_tensor(input).dtype is _types.DT_DOUBLE else relabel(input, _types.DT_FP32)


def update(target: Tensor, result: Tensor) -> Tensor:
    """Ends an in-place operation."""
    builder().update(value_of(target), result._value)
    return target


@contextlib.contextmanager
def repeated(trips: Int) -> Iterator[Int]:
    """A run-time loop that carries no names. Gives its index."""
    yield _symbolic.from_sym(builder().open_loop(sym(trips), "step"))
    builder().close_construct()


@contextlib.contextmanager
def only_if(condition: bool | Int | Tensor) -> Iterator[None]:
    """A run-time branch that sets no names."""
    if condition is True:
        yield
        return
    builder().open_branch(sym(integer(condition) != 0))
    yield
    builder().close_construct()


def product(sizes: Ints) -> Int:
    result: Int = 1
    for size in sizes:
        result = result * size
    return result


def check_rank(input: Tensor, ranks: range, what: str) -> None:
    if as_tensor(input).dim not in ranks:
        wanted = ranks.start if len(ranks) == 1 else f"{ranks.start} to {ranks[-1]}"
        fail(ErrorKind.Shape, f"{what} must have rank {wanted}, but its shape is {input.shape}")


def check_shape(input: Tensor, wanted: Ints, what: str) -> None:
    check_rank(input, range(len(wanted), len(wanted) + 1), what)
    for dim, (size, expected) in enumerate(zip(input.shape, wanted)):
        require(size == expected, ErrorKind.Shape, f"{what} must have size {{}} in dim {dim}, not {{}}", expected, size)
