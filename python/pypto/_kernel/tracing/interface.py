"""What a graph must know of a kernel's call: which arguments it writes, and what it returns."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from tilewright import UnsupportedError, _core
from tilewright._caller import fail
from tilewright._interop import arrays

from ..._recording import Argument, ConstantArgument, ContainerArgument, FloatArgument, ResultSlot
from ..host_tensor import HostTensor
from ..notes import Notes
from .nests import Structure, flatten, rebuild

_Kind = _core.SymKind


@dataclass(frozen=True)
class Leaf:
    """Stands for the leaf at this position in a call's arguments."""

    position: int


class Size(NamedTuple):
    """A dim of a leaf or, with no dim, the leaf itself."""

    position: int
    dim: int | None


class Formula(NamedTuple):
    kind: _Kind
    operands: tuple[Dim, ...]
    coefficients: tuple[int, ...]
    offset: int


Dim = int | Size | Formula


class Result(NamedTuple):
    dtype: torch.dtype
    shape: tuple[Dim, ...]


@dataclass(frozen=True)
class Interface:
    written: tuple[int, ...]
    """Positions of leaves."""
    results: tuple[Result, ...]
    structure: Structure
    """Of what the call returns."""
    returned: tuple[Any, ...]
    """The leaves of that: constants, a `Leaf` for an argument, and a `ResultSlot` for one of `results`."""
    variable: tuple[Size, ...]
    """The dims and numbers that may change. All the rest holds only while the others do not."""
    slots: dict[int, int] = field(compare=False)
    """For the position of each leaf that the program takes, its position among the program's parameters."""

    def at(self, leaves: Sequence[Any]) -> Interface:
        """For these sizes alone."""
        results = (Result(dtype, tuple(evaluate(dim, leaves) for dim in shape)) for dtype, shape in self.results)
        return replace(self, results=tuple(results), variable=())


def evaluate(dim: Dim, leaves: Sequence[Any]) -> Any:
    """Takes PyTorch's symbolic integers too, and adds no guard on them."""
    if isinstance(dim, int):
        return dim
    if isinstance(dim, Size):
        return leaves[dim.position] if dim.dim is None else leaves[dim.position].shape[dim.dim]
    values = [evaluate(operand, leaves) for operand in dim.operands]
    match dim.kind:
        case _Kind.Sum:
            return sum((value * factor for value, factor in zip(values, dim.coefficients)), dim.offset)
        case _Kind.Product:
            return math.prod(values)
        case _Kind.FloorDiv:
            return 0 if isinstance(values[1], int) and values[1] == 0 else values[0] // values[1]
        case _Kind.Min:
            return functools.reduce(torch.sym_min, values)
        case _Kind.Max:
            return functools.reduce(torch.sym_max, values)
        case _Kind.NonNegative:
            return torch.sym_max(0, torch.sym_min(1, values[0] + 1))
        case _:
            return 1 - torch.sym_min(1, torch.sym_max(values[0], -values[0]))


def _dim_of(value: _core.Sym, symbols: dict[_core.Sym, Dim]) -> Dim:
    if value.constant is not None:
        return value.constant
    if value.is_symbol:
        return symbols[value]
    operands = tuple(_dim_of(operand, symbols) for operand in value.operands)
    return Formula(value.kind, operands, tuple(value.coefficients), value.offset)


def _slots(name: str, argument: Argument, value: Any) -> Iterator[tuple[str, Argument, Any]]:
    """For each of the program's parameters, the `Leaf` or the default value that it is given."""
    if isinstance(argument, ContainerArgument):
        for item, given in zip(argument.items, value.values() if isinstance(value, dict) else value):
            yield from _slots(*item, given)
    elif not isinstance(argument, ConstantArgument):
        yield name, argument, value._array if isinstance(value, HostTensor) else value


def interface_of(notes: Notes, structure: Structure, leaf_count: int) -> Interface:
    """`structure` is that of the call's `(args, kwargs)`."""
    calling, parameters = notes.calling, notes.program.parameters
    args, kwargs = rebuild(structure, [Leaf(position) for position in range(leaf_count)])
    bound = calling.signature.bind(*args, **kwargs)
    bound.apply_defaults()
    slots = [each for name, value in bound.arguments.items() for each in _slots(name, calling.arguments[name], value)]

    written, variable = [], []
    symbols: dict[_core.Sym, Dim] = {}
    for (name, argument, value), parameter in zip(slots, parameters):
        is_integer = parameter.kind == _core.ParameterKind.Integer
        if not isinstance(value, Leaf):
            if arrays.is_array(value):
                fail(UnsupportedError, f"a graph cannot hold the default of '{name}' in '{notes.kernel}'. Pass it")
            symbols |= {parameter.dims[0]: value} if is_integer else {}
        elif isinstance(argument, FloatArgument):
            variable += [] if name in calling.fixed_floats else [Size(value.position, None)]
        else:
            written += [value.position] if parameter.is_written else []
            for dim, symbol in enumerate(parameter.dims):
                if symbol.is_symbol:
                    symbols[symbol] = size = Size(value.position, None if is_integer else dim)
                    variable.append(size)

    results = tuple(
        Result(getattr(torch, arrays.dtype_name(each.dtype)), tuple(_dim_of(dim, symbols) for dim in each.dims))
        for each in parameters[len(slots) :]
    )
    leaves: list[Any] = []
    returned_structure = flatten(calling.returns, leaves)
    returned = tuple(_returned(leaf, slots) for leaf in leaves)
    if len({leaf for leaf in returned if isinstance(leaf, ResultSlot)}) != len(results):
        fail(UnsupportedError, f"in a graph, '{notes.kernel}' must return its tensors in plain tuples, lists or dicts")
    taken = {value.position: slot for slot, (_, _, value) in enumerate(slots) if isinstance(value, Leaf)}
    return Interface(tuple(written), results, returned_structure, returned, tuple(variable), taken)


def _returned(leaf: Any, slots: Sequence[tuple[str, Argument, Any]]) -> Any:
    if not isinstance(leaf, ResultSlot):
        return leaf
    index = leaf.parameter_index
    return slots[index][2] if index < len(slots) else ResultSlot(index - len(slots))
