"""PyTorch's symbolic sizes, which are SymPy expressions, and where a running graph finds their values."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Node
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter

from pypto import _symbolic

from .nodes import SYMBOLIC, example

Expression = Any

# Stands for a size that comes from data, when a kernel is compiled ahead of its first call.
_GUESS = 64

_OPERATIONS: dict[type, Callable[[Any, Any], Any]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.Max: _symbolic.max,
    sympy.Min: _symbolic.min,
    functions.Max: _symbolic.max,
    functions.Min: _symbolic.min,
    functions.FloorDiv: operator.floordiv,
    functions.CleanDiv: operator.floordiv,
    functions.Mod: operator.mod,
    functions.PythonMod: operator.mod,
}

# SymPy reorders the arithmetic of floats, so what is rounded from one is never computed from its expression.
_UNKNOWNS = (sympy.Symbol, functions.TruncToInt, functions.FloorToInt, functions.CeilToInt, functions.RoundToInt)


def expression_of(number: Any) -> Expression:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def symbolic_in(value: Any) -> Iterator[Any]:
    """The symbolic numbers among these, and among their tensors' sizes."""
    if isinstance(value, SYMBOLIC):
        yield value
    elif isinstance(value, (torch.Tensor, list, tuple)):
        for item in value.shape if isinstance(value, torch.Tensor) else value:
            yield from symbolic_in(item)


def unknowns_in(expression: Expression) -> set[Expression]:
    """The parts whose values only the running graph has."""
    if isinstance(expression, _UNKNOWNS):
        return {expression}
    return {unknown for part in expression.args for unknown in unknowns_in(part)}


def _factors(expression: Expression) -> tuple[Callable[[Any, Any], Any], list[Expression]] | None:
    """How a kernel computes it. None if the kernel must be given its value."""
    if isinstance(expression, sympy.Pow) and expression.exp.is_Integer and expression.exp > 0:
        return operator.mul, [expression.base] * int(expression.exp)
    is_integral = all(each.is_Integer or not each.is_Number for each in expression.args)
    operation = _OPERATIONS.get(type(expression))
    return (operation, list(expression.args)) if operation and is_integral else None


def atoms_of(expression: Expression) -> Iterator[Expression]:
    """The parts of an integer that a kernel takes as arguments."""
    if found := _factors(expression):
        for part in found[1]:
            yield from atoms_of(part)
    elif not expression.is_Integer:
        yield expression


def from_atoms(expression: Expression, atoms: Mapping[Expression, Any]) -> Any:
    if found := _factors(expression):
        return functools.reduce(found[0], (from_atoms(part, atoms) for part in found[1]))
    return int(expression) if expression.is_Integer else atoms[expression]


def as_function(expression: Expression, unknowns: Sequence[Expression]) -> Callable[..., Any]:
    symbols = [
        each if each.is_Symbol else sympy.Symbol(f"rounded{at}", integer=True) for at, each in enumerate(unknowns)
    ]
    body, modules = expression.xreplace(dict(zip(unknowns, symbols))), [{"math": math, "torch": torch}]
    function: Callable[..., Any] = sympy.lambdify(symbols, body, modules, PythonPrinter(), use_imps=False)
    function.__module__ = __name__  # FX asks.
    return function


class Source(NamedTuple):
    node: Node
    method: str | None = None
    """If set, the node is a tensor, and this is "size" or "stride"."""
    dim: int = 0


class Symbols:
    """Those that the nodes so far have defined."""

    def __init__(self) -> None:
        self.sources: dict[Expression, Source] = {}
        self._examples: dict[Expression, Expression] = {}
        self._shape_env: Any = None
        self._unguarded: set[Expression] = set()

    def learn(self, node: Node) -> None:
        """PyTorch holds this node's result."""
        value = example(node)
        found = [(value, Source(node))]
        if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
            for method in ("size", "stride"):
                found += [(each, Source(node, method, dim)) for dim, each in enumerate(getattr(value, method)())]
        for number, source in found:
            symbol = number.node.expr if isinstance(number, (torch.SymInt, torch.SymFloat)) else None
            if not isinstance(symbol, _UNKNOWNS) or symbol in self.sources:
                continue
            self.sources[symbol], self._shape_env = source, number.node.shape_env
            hint = number.node.hint
            has_hint = isinstance(hint, (int, float))
            self._examples[symbol] = sympy.sympify(hint if has_hint else _GUESS)
            if not has_hint or not symbol.is_Symbol:
                self._unguarded.add(symbol)

    def knows(self, number: Any) -> bool:
        return unknowns_in(expression_of(number)) <= self.sources.keys()

    def example_of(self, number: Any) -> int:
        return number if isinstance(number, int) else int(expression_of(number).xreplace(self._examples))

    def lower_bound(self, atom: Expression) -> int | None:
        """Dynamo's guards keep a size above 1, unless it comes from data or from a float."""
        least = self._shape_env.bound_sympy(atom).lower
        if least < 0:
            return None
        return 1 if least >= 1 and not unknowns_in(atom) & self._unguarded else 0
