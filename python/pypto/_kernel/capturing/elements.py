"""Notices what PyTorch and Python do with elements inside a capture, which a replay would leave out."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn

from tilewright import UnsupportedError
from tilewright._caller import Line, calling_line, fail

from .tensors import storage_of, tensors_in

_READS_ON_HOST = frozenset({"_local_scalar_dense", "item", "is_nonzero", "equal", "allclose"})


class _Write(NamedTuple):
    """It keeps the storage, so that no result takes over its address, but not the tensor, whose end it can then see."""

    operation: str
    line: Line
    storage: Any
    form: tuple[Any, ...]
    is_new: bool
    sources: list[Any]  # The tensors that its elements were computed from, through any number of operations.

    def tensor(self) -> Any:
        dtype, *layout = self.form
        return sys.modules["torch"].empty(0, dtype=dtype, device=self.storage.device).set_(self.storage, *layout)

    def is_kept(self) -> bool:
        return bool(sys.modules["torch"]._C._storage_Use_Count(self.storage._cdata) > 1)


def _written_by(operation: Any, given: dict[str, Any], returned: Any) -> Iterator[tuple[Any, bool]]:
    """Each tensor, and whether it is new. Views and unfilled tensors do not count."""
    if "empty" in operation.__name__ or sys.modules["torch"].Tag.inplace_view in operation.tags:
        return
    for parameter in operation._schema.arguments:
        if parameter.alias_info and parameter.alias_info.is_write:
            yield from ((tensor, False) for tensor in tensors_in(given.get(parameter.name)))
    read = {storage_of(tensor) for tensor in tensors_in(list(given.values()))}
    yield from ((tensor, True) for tensor in tensors_in(returned) if storage_of(tensor) not in read)


def _refuse_read(how: str, line: Line) -> NoReturn:
    fail(
        UnsupportedError,
        f"`{how}` reads a tensor that a replay changes. What Python learns would reach later launches through a copy, "
        "which a replay would not renew. Use the tensor in a kernel, or read it after the `with` block",
        line,
    )


class ElementWatch:
    """`changes` tells whether a replay of the launches so far would replace or write some of a tensor."""

    def __init__(self, changes: Callable[[Any], bool]) -> None:
        self._changes = changes
        self._writes: list[_Write] = []
        self._reads: list[tuple[str, Line, list[Any]]] = []
        self.is_printing = False

    def note_operation(self, operation: Any, args: tuple[Any, ...], kwargs: dict[str, Any], returned: Any) -> None:
        name = operation.__name__.partition(".")[0]
        given = dict(zip((parameter.name for parameter in operation._schema.arguments), args)) | kwargs
        if name in _READS_ON_HOST:
            self.note_read(name.replace("_local_scalar_dense", "item"), args)
        for tensor, is_new in _written_by(operation, given, returned):
            takes_only_form = name.startswith("new_") or name.endswith("_like")
            sources = [] if takes_only_form else self._sources(tensors_in(list(given.values())))
            form = tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()
            self._writes.append(_Write(name, calling_line(), tensor.untyped_storage(), form, is_new, sources))

    def note_read(self, how: str, value: Any) -> None:
        """Python learns the elements of the tensors in `value`."""
        if self.is_printing:
            return
        tensors = list(tensors_in(value))
        sources = self._sources(tensors)
        if any(map(self._changes, sources)):
            self._forget_creation(tensors)  # The error's traceback may keep them.
            _refuse_read(how, calling_line())
        self._reads.append((how, calling_line(), sources))

    def note_input(self, array: Any) -> None:
        """Making an input is no step of the graph: a replay is given another."""
        self._forget_creation(tensors_in(array))

    def _forget_creation(self, tensors: Iterable[Any]) -> None:
        if self._writes:
            storages = set(map(storage_of, tensors))
            self._writes = [each for each in self._writes if not each.is_new or each.storage._cdata not in storages]

    def _sources(self, tensors: Iterable[Any]) -> list[Any]:
        found = {}
        for tensor in tensors:
            storage = storage_of(tensor)
            writes = [each for each in self._writes if each.storage._cdata == storage]
            found.update({id(source): source for write in writes for source in write.sources})
            if not any(write.is_new for write in writes):
                found[id(tensor)] = tensor
        return list(found.values())

    def check(self, touches: Callable[[Any], bool]) -> None:
        """Once all the launches are known. `touches` tells whether one of them takes some of a tensor."""
        advice = "but a replay repeats only launches. Do this in a kernel or, if once is enough, outside the block"
        for write in self._writes:
            if touches(write.tensor()):
                message = f"PyTorch's {write.operation} writes a tensor that a captured launch uses, {advice}"
                fail(UnsupportedError, message, write.line)
        for how, line, sources in self._reads:
            if any(map(self._changes, sources)):
                _refuse_read(how, line)
        for write in self._writes:
            # A clone is made in order to keep the old elements.
            if write.operation != "clone" and write.is_kept() and any(map(self._changes, write.sources)):
                message = f"PyTorch's {write.operation} computes from a tensor that a replay changes, {advice}"
                fail(UnsupportedError, message, write.line)
