"""Notices the sizes that Python reads inside a capture. A replay would not renew what it made of them."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright import ShapeError
from tilewright._caller import Line, calling_line, fail

from .tensors import storage_of, tensors_in


@dataclass(eq=False)
class SizeRead:
    tensors: list[Any]  # The one that was read.
    shape: tuple[int, ...]
    line: Line
    value: Any  # What Python got.
    dims: set[int] | None = None  # None for all of them.
    made: Any = None  # The storage of the tensor that it went into the making of.

    @property
    def mask(self) -> int:
        return sum(1 << dim for dim in (range(len(self.shape)) if self.dims is None else self.dims))

    def check(self, shapes: Sequence[tuple[int, ...]]) -> None:
        if any(self.mask >> dim & 1 and old != new for dim, (old, new) in enumerate(zip(self.shape, shapes[0]))):
            fail(
                ShapeError,
                f"a tensor's shape would change from {list(self.shape)} to {list(shapes[0])}, but Python used it at "
                f"{self.line.file}:{self.line.number}, and a replay runs no Python. Read sizes and make results inside "
                "the kernel, or make what depends on them an input too, or capture again",
            )


class _Shape(tuple[int, ...]):
    """A `torch.Size` that tells which dims are read, so that the others may change."""

    read: SizeRead

    def __getitem__(self, index: Any) -> Any:
        found = self.read.shape[index]
        dims = range(len(self))[index]
        self.read.dims = {*(self.read.dims or ()), *(dims if isinstance(dims, range) else [dims])}
        self.read.value = found
        return found

    def __iter__(self) -> Iterator[int]:
        yield from self[:]

    def __repr__(self) -> str:
        return repr(self.read.shape)

    def numel(self) -> int:
        return math.prod(self)


def _sizes_in(value: Any) -> Iterator[int]:
    if isinstance(value, slice):
        value = value.start, value.stop
    if isinstance(value, list | tuple):
        for item in value:
            yield from _sizes_in(item)
    elif isinstance(value, int):
        yield value


def _asking_package() -> tuple[str, bool]:
    """The package that called PyTorch, and whether it did so with no Python of PyTorch's between."""
    frame, is_direct = sys._getframe(3), True
    while (package := str(frame.f_globals.get("__name__")).partition(".")[0]) == "torch" and frame.f_back:
        frame, is_direct = frame.f_back, False
    return package, is_direct


class SizeWatch:
    def __init__(self) -> None:
        self.reads: list[SizeRead] = []

    def note_call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], returned: Any) -> Any:
        """After one of PyTorch's functions. Gives what to return for it."""
        is_like = name.endswith(("_like", "_as"))
        if name not in ("shape", "size", "__len__", "numel", "nelement", "nbytes") and not is_like:
            self._note_use([args, list(kwargs.values())], returned)
            return returned
        package, is_direct = _asking_package()
        models = list(tensors_in([args, list(kwargs.values())]))
        if package in ("pypto", "tilewright") or not models or name == "type_as":
            return returned
        tensor = models[-1] if name.endswith("_as") else models[0]
        read = SizeRead([tensor], tensor.shape, calling_line(), returned)
        self.reads.append(read)
        if is_like:
            read.value = None
            self._settle(read, returned)
        elif name == "__len__":
            read.dims = {0}
        elif name == "size" and isinstance(returned, int):
            read.dims = {kwargs.get("dim", args[-1]) % tensor.dim()}
        elif isinstance(returned, tuple) and is_direct:
            returned = _Shape(returned)
            returned.read = read
        return returned

    def _note_use(self, given: Any, returned: Any) -> None:
        sizes = set(_sizes_in(given))
        if sizes and self.reads and any(True for _ in tensors_in(returned)):
            for read in self._just_read(sizes):
                self._settle(read, returned)

    def _just_read(self, sizes: set[int]) -> list[SizeRead]:
        """The reads on this line that gave some of these sizes, and that nothing has used yet."""
        line, found = calling_line(), []
        for read in reversed(self.reads):
            own = set(_sizes_in(read.value))
            if read.line != line or read.made is not None or not own <= sizes:
                break
            found.append(read)
            sizes = sizes - own
        return found

    def _settle(self, read: SizeRead, returned: Any) -> None:
        read.made = next((tensor.untyped_storage() for tensor in tensors_in(returned)), None)
        if read.made is not None and read.made._cdata == storage_of(read.tensors[0]):
            self.reads.remove(read)  # A view of the tensor itself follows it, or is refused.

    def note_input(self, value: Any) -> None:
        """A replay is given another, so the sizes that went into this one are free to change."""
        if not self.reads:
            return
        storages = set(map(storage_of, tensors_in(value)))
        used = self._just_read({value}) if isinstance(value, int) else []
        used += [read for read in self.reads if read.made is not None and read.made._cdata in storages]
        self.reads = [read for read in self.reads if read not in used]
