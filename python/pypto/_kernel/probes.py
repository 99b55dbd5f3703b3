"""Points in a kernel at which the interpreter hands run-time values to Python. Compiled code has none of them."""

from __future__ import annotations

import contextlib
import enum
import re
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy

from tilewright import KernelTypeError, _core
from tilewright._caller import Line, calling_line, fail

from .._ops.casting import cast
from .._options import store
from .._session import context
from .._shape import Shape
from .._symbolic import RuntimeFloat, SymbolicScalar, to_sym
from .._tensor import Tensor
from . import values as run_time


class Purpose(enum.Enum):
    SHOW = enum.auto()
    WATCH = enum.auto()
    VERIFY_PRINT = enum.auto()
    VERIFY_SAVE = enum.auto()


class _Late(enum.Enum):
    """Stands for an item that is known only at run time."""

    TENSOR = enum.auto()
    INTEGER = enum.auto()


@dataclass(frozen=True)
class Probe:
    purpose: Purpose
    line: Line
    items: list[Any]
    print_options: dict[str, Any]


@dataclass(frozen=True)
class ProbeHit:
    """A probe that the interpreter has reached, with a `_core.Values` or an int for each run-time item."""

    probe: Probe
    items: list[Any]
    iterations: list[int]

    def text(self) -> str:
        items = [run_time.to_numpy(item) if isinstance(item, _core.Values) else item for item in self.items]
        with numpy.printoptions(**self.probe.print_options):
            return " ".join(map(str, items))


_collected: ContextVar[list[Probe]] = ContextVar("probes")


@contextlib.contextmanager
def collecting() -> Iterator[list[Probe]]:
    token = _collected.set([])
    try:
        yield _collected.get()
    finally:
        _collected.reset(token)


def adopt(recorded: Sequence[Probe]) -> None:
    """For a program that was recorded earlier, with these probes."""
    _collected.get().extend(recorded)


def add(purpose: Purpose, items: Sequence[Any], condition: int | SymbolicScalar = 1) -> None:
    builder = context.builder()
    if not isinstance(condition, int | SymbolicScalar):
        fail(KernelTypeError, f"cond must be an integer or a SymbolicScalar, not {type(condition).__name__}")
    tensors, integers = [], [to_sym(condition)]

    def defer(item: Any) -> Any:
        if isinstance(item, Tensor | RuntimeFloat):
            tensors.append(item._value)
            return _Late.TENSOR
        if isinstance(item, SymbolicScalar):
            integers.append(to_sym(item))
            return _Late.INTEGER
        return [defer(part) for part in item] if type(item) in (list, Shape) else item

    probe = Probe(purpose, calling_line(), defer(list(items)), store.get("print_options"))
    probes = _collected.get([])
    _core.observe(builder, len(probes), tensors, integers)
    probes.append(probe)


def listener(probes: Sequence[Probe], handlers: dict[Purpose, Callable[[ProbeHit], None]]) -> Callable[..., None]:
    """What `Call.interpret` takes. It passes on the probes that have a handler and whose condition holds."""

    def on_probe(number: int, tensors: list[_core.Values], integers: list[int], iterations: list[int]) -> None:
        probe = probes[number]
        late = {_Late.TENSOR: iter(tensors), _Late.INTEGER: iter(integers[1:])}

        def fill(item: Any) -> Any:
            if isinstance(item, _Late):
                return next(late[item])
            return [fill(part) for part in item] if type(item) is list else item

        if integers[0] and probe.purpose in handlers:
            handlers[probe.purpose](ProbeHit(probe, fill(probe.items), iterations))

    return on_probe


def print_hit(hit: ProbeHit) -> None:
    print(hit.text())


def save_hit(hit: ProbeHit, folder: Path) -> None:
    tensor, name, keys, numbers = hit.items
    fields = dict(zip(keys, numbers))
    # The longest key first, so that $row is not read as $r.
    pattern = "|".join(re.escape(f"${key}") for key in sorted(keys, key=len, reverse=True))
    run_time.save(tensor, folder, re.sub(pattern, lambda key: str(fields[key[0][1:]]), name) if keys else name)


def pass_verify_print(*values: Any, cond: int | SymbolicScalar = 1) -> None:
    """Prints run-time tensors, scalars and any other objects when `cond` holds. It needs `enable_pass_verify`."""
    if store.get("enable_pass_verify"):
        add(Purpose.VERIFY_PRINT, values, cond)


def pass_verify_save(tensor: Tensor, fname: str, cond: int | SymbolicScalar = 1, **kwargs: Any) -> None:
    """Saves a tensor's valid elements as `<fname>.data` when `cond` holds. It needs `enable_pass_verify`.

    Each `$key` in `fname` is replaced by the run-time value of that keyword argument.
    """
    if not isinstance(tensor, Tensor) or not isinstance(fname, str):
        fail(KernelTypeError, f"pass_verify_save takes a tensor and a name, but got {tensor!r} and {fname!r}")
    if store.get("enable_pass_verify"):
        stored = cast(tensor, tensor.dtype)  # Until then, a narrow float is held with more precision.
        add(Purpose.VERIFY_SAVE, [stored, fname, list(kwargs), list(kwargs.values())], cond)
