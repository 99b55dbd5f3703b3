"""Indexing a Python container by a symbolic integer, as a tree of run-time branches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pypto._recording.control_flow.branches import choose, truth
from pypto._session import context
from pypto._symbolic import SymbolicScalar, floored, to_sym
from tilewright._core import ErrorKind


def _pick(position: SymbolicScalar, low: int, high: int, item: Callable[[int], Any]) -> Any:
    if high - low == 1:
        return item(low)
    middle = (low + high) // 2
    sides = (functools.partial(_pick, position, *span, item) for span in ((low, middle), (middle, high)))
    return choose(truth(position < middle), *sides)


class Lookup:
    """Stands for a list, tuple, range or dict in a subscript whose index may be symbolic."""

    def __init__(self, container: Any) -> None:
        self._container = container

    def _locate(self, index: SymbolicScalar) -> tuple[SymbolicScalar, Sequence[Any]]:
        """The container's keys, and the checked position of `index` among them."""
        builder, count = context.builder(), len(self._container)
        if isinstance(self._container, dict):
            keys = [key for key in self._container if isinstance(key, int)]
            position = sum(((index == key) * (number + 1) for number, key in enumerate(keys)), SymbolicScalar(0)) - 1
            builder.check(to_sym(position >= 0), ErrorKind.Index, "the dict has no key {}", [index._sym])
            return position, keys
        inside = (index >= -count) & (index < count)
        builder.check(inside._sym, ErrorKind.Index, f"index {{}} is out of range for {count} items", [index._sym])
        return index + (index < 0) * count, range(count)

    def _key(self, index: Any) -> Any:
        return index if isinstance(self._container, dict) else floored(index)

    def __getitem__(self, index: Any) -> Any:
        index = self._key(index)
        if not isinstance(index, SymbolicScalar) or index.is_concrete():
            return self._container[index]
        position, keys = self._locate(index)
        if not keys:
            context.fail(ErrorKind.Index, "there is no item that a symbolic index could select")
        return _pick(position, 0, len(keys), lambda number: self._container[keys[number]])

    def __setitem__(self, index: Any, value: Any) -> None:
        index = self._key(index)
        if not isinstance(index, SymbolicScalar) or index.is_concrete():
            self._container[index] = value
            return
        position, keys = self._locate(index)
        for number, key in enumerate(keys):
            old = self._container[key]
            self._container[key] = _pick(1 - (position == number), 0, 2, (value, old).__getitem__)

    def __delitem__(self, index: Any) -> None:
        del self._container[index]
