"""Run-time numbers as PyTorch's `SymInt`, `SymFloat` and `SymBool`, whose arithmetic is then the language's."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import sympy
import torch

from pypto import _symbolic
from pypto._aten import NotLowered
from pypto._ops import core
from pypto._symbolic import RuntimeFloat, SymbolicScalar

from . import guards
from .guards import Test

NEEDS_KNOWN_SIZES = (
    "PyTorch needs a size or an integer that is known only when the kernel runs. Mark that dim pypto.STATIC, or pad a "
    "tile with pypto.fillpad"
)
_SIGNS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}


class _ShapeEnvironment:
    """What PyTorch's helpers ask of a node's `shape_env`. The builder has already folded all that can be proved."""

    def evaluate_sym_node(self, node: Node, size_oblivious: bool = False, fallback_value: Any = None) -> Any:
        return node.bool_() if fallback_value is None else node.guard_or(fallback_value)

    def _maybe_evaluate_static(self, expression: Any, **options: Any) -> Any:
        return None if expression.is_Symbol else expression

    def is_unbacked_symint(self, symbol: Any) -> bool:
        return False


def _arithmetic(function: Callable[..., Any]) -> Callable[..., Node]:
    def method(*nodes: Node) -> Node:
        return Node(function(*(each.value for each in nodes)))

    return method


def _is_small(value: Any) -> bool:
    return isinstance(value, int) and value <= 1


def _likelihood(name: str, a: Node, b: Node) -> tuple[bool, bool]:
    """The answer for sizes that are large and that fit together, and whether the other is a size of 0 or 1."""
    values = [0 if each.is_remainder else each.value for each in (a, b)]
    if (a.is_remainder or b.is_remainder) and all(isinstance(each, int) for each in values):
        return getattr(operator, name)(*values), False
    if name in ("eq", "ne"):
        is_special = _is_small(a.value) or _is_small(b.value)
        return (name == "ne") == is_special, is_special
    if isinstance(a.value, int) or isinstance(b.value, int):
        return isinstance(a.value, int) and a.value < 2**31, _is_small(a.value) or _is_small(b.value)
    return name == "le", False


def _comparison(name: str, *, mirrored: bool = False) -> Callable[[Node, Node], Node]:
    def method(self: Node, other: Node) -> Node:
        a, b = (other, self) if mirrored else (self, other)
        test = Test(getattr(operator, name)(a.value, b.value), *_likelihood(name, a, b))
        if not (a.is_float() or b.is_float()):
            test = test._replace(text=f"{{}} {_SIGNS[name]} {{}}", values=(a.value, b.value))
        return Node.of_test(test)

    return method


def _logical(function: Callable[[Any, Any], Any], neutral: bool) -> Callable[[Node, Node], Node]:
    def method(self: Node, other: Node) -> Node:
        for known, rest in ((self, other), (other, self)):
            if known.is_constant():
                return rest if known.constant == neutral else known
        a, b = self.test, other.test
        likely, is_special = function(a.likely, b.likely), a.is_special_case and b.is_special_case
        return Node.of_test(Test(function(a.holds, b.holds), likely, is_special))

    return method


class Node:
    """It has the methods of PyTorch's `SymNode`, which C++ calls by name."""

    shape_env = _ShapeEnvironment()
    hint = _hint = fx_node = None
    is_remainder = False

    def __init__(self, value: Any) -> None:
        self.value = _symbolic.from_sym(value._sym) if isinstance(value, SymbolicScalar) else value
        self.pytype: type = int if _symbolic.is_integer(value) else float
        self._test: Test | None = None

    @classmethod
    def of_test(cls, test: Test) -> Node:
        node = cls(test.holds)
        node.pytype, node._test = bool, test
        return node

    @property
    def test(self) -> Test:
        return self._test or self.ne(Node(0)).test

    @property
    def constant(self) -> Any:
        """Its value, if that is known here. What the enclosing branches and the checks so far have shown counts."""
        if self.is_bool() and not isinstance(self.value, int):
            known = core.builder().truth(core.sym(self.value)).constant
            return None if known is None else bool(known)
        return self.pytype(self.value) if isinstance(self.value, int) else None

    @property
    def expr(self) -> Any:
        known = self.constant
        name = id(self) if self.is_float() else hash(core.sym(self.value))
        return sympy.Symbol(f"s{name % 2**64}") if known is None else sympy.sympify(known)

    def is_int(self) -> bool:
        return self.pytype is int

    def is_float(self) -> bool:
        return self.pytype is float

    def is_bool(self) -> bool:
        return self.pytype is bool

    def is_constant(self) -> bool:
        """PyTorch 2.6 expects only a truth value to say so."""
        return self.is_bool() and self.constant is not None

    def is_symbolic(self) -> bool:
        return self.constant is None

    def is_nested_int(self) -> bool:
        return False

    def has_hint(self) -> bool:
        return False

    def maybe_as_int(self) -> Any:
        return self.constant

    def wrap_int(self, value: Any) -> Node:
        return Node(value)

    wrap_float = wrap_int

    def wrap_bool(self, value: bool) -> Node:
        return Node.of_test(Test(value, value))

    def clone(self) -> Node:
        return self

    def __repr__(self) -> str:
        return f"{self.value}"

    str = _graph_repr = __repr__

    add, sub, mul = _arithmetic(operator.add), _arithmetic(operator.sub), _arithmetic(operator.mul)
    truediv = float_truediv = int_truediv = _arithmetic(operator.truediv)
    floordiv = int_floordiv = _arithmetic(operator.floordiv)
    pow = float_pow = pow_by_natural = _arithmetic(operator.pow)
    lshift, rshift = _arithmetic(operator.lshift), _arithmetic(operator.rshift)
    neg, pos, abs = _arithmetic(operator.neg), _arithmetic(operator.pos), _arithmetic(operator.abs)
    floor, ceil, trunc = _arithmetic(math.floor), _arithmetic(math.ceil), _arithmetic(math.trunc)
    sym_min, sym_max = _arithmetic(_symbolic.min), _arithmetic(_symbolic.max)
    sym_float = _arithmetic(lambda value: value * 1.0)
    sym_sqrt = _arithmetic(lambda value: value**0.5)
    eq, ne, lt, le = _comparison("eq"), _comparison("ne"), _comparison("lt"), _comparison("le")
    gt, ge = _comparison("lt", mirrored=True), _comparison("le", mirrored=True)
    sym_and = and_ = _logical(operator.and_, True)
    sym_or = or_ = _logical(operator.or_, False)

    def mod(self, other: Node) -> Node:
        node = Node(self.value % other.value)
        node.is_remainder = True
        return node

    def sym_not(self) -> Node:
        return Node.of_test(Test(self.value == 0, not self.test.likely, self.test.is_special_case))

    def sym_ite(self, then: Node, otherwise: Node) -> Node:
        return Node(otherwise.value + self.value * (then.value - otherwise.value))

    def sym_sum(self, nodes: list[Node]) -> Node:
        return Node(sum(each.value for each in nodes))

    # Every tensor that PyTorch sees is contiguous, so strides decide nothing.

    def is_contiguous(self, sizes: Any, strides: Any) -> Node:
        return self.wrap_bool(True)

    def is_channels_last_contiguous_2d(self, sizes: Any, strides: Any) -> Node:
        return self.wrap_bool(False)

    is_non_overlapping_and_dense = is_contiguous
    is_channels_last_contiguous_3d = is_channels_last_contiguous_2d
    is_channels_last_strides_2d = is_channels_last_strides_3d = is_channels_last_contiguous_2d

    # Where PyTorch needs a value.

    def int_(self, *where: Any) -> int:
        if not isinstance(self.value, int):
            raise NotLowered(NEEDS_KNOWN_SIZES)
        return self.value

    def guard_float(self, *where: Any) -> float:
        return float(self.value)

    def bool_(self, *where: Any) -> bool:
        known = self.constant
        return guards.decide(self.test) if known is None else bool(known)

    guard_int = int_
    guard_bool = bool_

    def guard_size_oblivious(self, *where: Any) -> bool:
        """For code that is right for sizes of 0 and 1 even if it takes them for larger ones."""
        return self.guard_or(self.test.likely) if self.test.is_special_case else self.bool_()

    def guard_or(self, default: bool) -> bool:
        """For a test that only picks a shortcut. PyTorch's code is right with `default` for every size."""
        known = self.constant
        return default if known is None else bool(known)

    def guard_or_false(self, *where: Any) -> bool:
        return self.guard_or(False)

    def guard_or_true(self, *where: Any) -> bool:
        return self.guard_or(True)

    statically_known_true = guard_or_false

    def expect_true(self, *where: Any) -> bool:
        if self.is_symbolic():
            guards.require(self.test)
        return self.guard_or(True)

    def expect_size(self, *where: Any) -> bool:
        return self.ge(Node(0)).expect_true()


def to_torch(value: Any) -> Any:
    """Anything but a run-time number stays as it is."""
    if isinstance(value, RuntimeFloat):
        return torch.SymFloat(Node(value))
    if not isinstance(value, SymbolicScalar):
        return value
    if value.is_concrete():
        return value.concrete()
    if _symbolic.type_of(value).is_bool:
        return torch.SymBool(Node.of_test(Test(value, True)))
    return torch.SymInt(Node(value))


def from_torch(value: Any) -> Any:
    if not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return value
    return value.node.test.holds if isinstance(value, torch.SymBool) else value.node.value


def for_meta(value: Any) -> Any:
    """No shape or dtype depends on a float's value, and to ask for it would specialise the kernel."""
    if not isinstance(value, torch.SymFloat):
        return value
    number = getattr(value.node.value, "_number", value.node.value)
    return 1.0 if number is None else number
