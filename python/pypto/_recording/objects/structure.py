"""Treats tuples, lists, dicts and plain objects as trees, whose leaves loops and branches handle one by one."""

from __future__ import annotations

import copy
import enum
import numbers
import operator
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pypto._shape import Shape
from pypto._symbolic import SymbolicScalar
from tilewright._library_code import is_library_class

Path = tuple[int, ...]

_DEEPEST = 8  # Objects can form cycles.
_BY_VALUE = (numbers.Number, str, bytes, range, frozenset, types.MethodType)


class _Parts(NamedTuple):
    form: object
    children: Sequence[Any]


def _is_plain_object(value: object) -> bool:
    bases = type(value).__mro__[:-1]
    if isinstance(value, type | enum.Enum) or not hasattr(value, "__dict__"):
        return False
    return isinstance(value, types.SimpleNamespace) or not any(map(is_library_class, bases))


def parts(value: Any) -> _Parts | None:
    """None for a leaf."""
    if type(value) in (list, Shape):
        return _Parts((list, len(value)), value)
    if type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_make")):
        return _Parts((type(value), len(value)), value)
    if type(value) is dict:
        return _Parts((dict, list(value)), list(value.values()))
    if type(value) is slice:
        return _Parts(slice, (value.start, value.stop, value.step))
    if _is_plain_object(value):
        return _Parts((type(value), list(vars(value))), list(vars(value).values()))
    return None


def _rebuild(like: Any, children: list[Any]) -> Any:
    if isinstance(like, tuple | list):
        return getattr(like, "_make", type(like))(children)
    if isinstance(like, dict):
        return dict(zip(like, children, strict=True))
    if isinstance(like, slice):
        return slice(*children)
    result = copy.copy(like)
    vars(result).update(zip(vars(like), children, strict=True))
    return result


def equal(a: Any, b: Any) -> bool:
    """Whether one leaf can stand for the other."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, SymbolicScalar):
        return bool(a._expression == b._expression and a._presence == b._presence)
    if isinstance(a, numbers.Number):
        return repr(a) == repr(b)  # Unlike `==`, this tells -0.0 from 0.0 and matches NaN.
    return isinstance(a, _BY_VALUE) and bool(a == b)


def differences(a: Any, b: Any, path: Path = ()) -> Iterator[tuple[Path, Any, Any]]:
    """The leaves that differ. Subtrees of different forms count as leaves."""
    if equal(a, b):
        return
    first, second = parts(a), parts(b)
    if first is None or second is None or first.form != second.form or len(path) == _DEEPEST:
        yield path, a, b
        return
    for position, children in enumerate(zip(first.children, second.children, strict=True)):
        yield from differences(*children, (*path, position))


def distinct_containers(a: Any, b: Any, path: Path = ()) -> Iterator[Path]:
    """Paths into the mutable nodes that are two objects of one form. They end in no leaf, yet make `replace` copy."""
    first, second = (None, None) if a is b else (parts(a), parts(b))
    if first is None or second is None or first.form != second.form or len(path) == _DEEPEST:
        return
    if not isinstance(a, tuple | slice):
        yield (*path, len(first.children))
    for position, children in enumerate(zip(first.children, second.children, strict=True)):
        yield from distinct_containers(*children, (*path, position))


def along(value: Any, path: Path) -> list[Any]:
    """The nodes from the root down to the leaf, or as far as the path exists."""
    nodes = [value]
    for position in path:
        found = parts(nodes[-1])
        if found is None or position >= len(found.children):
            break
        nodes.append(found.children[position])
    return nodes


def replace(value: Any, leaves: Mapping[Path, Any]) -> Any:
    """A copy with other leaves. What holds none of them is shared."""
    if () in leaves or not leaves:
        return leaves.get((), value)
    found = parts(value)
    assert found is not None
    below: dict[int, dict[Path, Any]] = {}
    for path, leaf in leaves.items():
        below.setdefault(path[0], {})[path[1:]] = leaf
    return _rebuild(value, [replace(child, below.get(position, {})) for position, child in enumerate(found.children)])


def map_leaves(value: Any, function: Callable[[Any], Any], *, objects: bool = True, depth: int = 0) -> Any:
    """Shares what does not change. Without `objects`, only containers are opened."""
    found = parts(value) if objects or isinstance(value, tuple | list | dict) else None
    if found is None or depth == _DEEPEST:
        return function(value)
    children = [map_leaves(child, function, objects=objects, depth=depth + 1) for child in found.children]
    if type(value) is Shape:  # It may be leaving the kernel.
        return children
    return value if all(map(operator.is_, children, found.children)) else _rebuild(value, children)


def mutable_nodes(value: Any, paths: list[Path]) -> list[Any]:
    """The lists, dicts and objects above those leaves."""
    nodes = {path[:depth]: node for path in paths for depth, node in enumerate(along(value, path)[: len(path)])}
    return [node for node in nodes.values() if parts(node) is not None and not isinstance(node, tuple | slice)]
