"""Tools for finding where a kernel's numbers go wrong."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from tilewright import KernelTypeError, KernelValueError, _core
from tilewright._caller import announce, fail
from tilewright._interop import arrays

from ._kernel import probes, values
from ._kernel.base import BaseKernel
from ._kernel.host_tensor import HostTensor
from ._kernel.verify import departure
from ._session import context
from ._symbolic import SymbolicScalar
from ._tensor import Tensor

__all__ = ["Comparison", "compare", "show", "watch"]

_Watched = TypeVar("_Watched")
_expected: ContextVar[dict[str, list[Any]] | None] = ContextVar("expected", default=None)


def show(*values: Any, cond: int | SymbolicScalar = 1) -> None:
    """Prints, like `print`, but each time the kernel reaches this line with `cond` true, and with run-time values.

    A tensor shows its valid elements. A kernel that calls this runs on the interpreter.
    """
    probes.add(probes.Purpose.SHOW, values, cond)


def watch(label: str, tensor: _Watched, offsets: Sequence[int | SymbolicScalar] | None = None) -> _Watched:
    """Labels an intermediate for `compare`, in a kernel or in its reference, and returns it. A plain call ignores it.

    In a kernel, `offsets` say that the tensor is the tile at that position of the reference's whole tensor. Without
    them, the kernel's first value under the label is compared with the reference's first, and so on.
    """
    if not isinstance(label, str):
        fail(KernelTypeError, f"watch takes a label and then a tensor, but its label is a {type(label).__name__}")
    if not context.active():
        expected = _expected.get()
        if expected is not None:
            expected.setdefault(label, []).append(values.host_to_numpy(tensor))
    elif isinstance(tensor, Tensor):
        probes.add(probes.Purpose.WATCH, [label, tensor, None if offsets is None else list(offsets)])
    else:
        fail(KernelTypeError, f"watch takes a tensor, not a {type(tensor).__name__}")
    return tensor


@dataclass(frozen=True)
class Comparison:
    """What `compare` found. It is true if everything agrees, and prints as one line for each label.

    Attributes:
        faults: For each label that differs, where and how it first does. The earliest in the kernel comes first.
        agreed: The other labels.
    """

    faults: dict[str, str]
    agreed: list[str]

    def __bool__(self) -> bool:
        return not self.faults

    def __str__(self) -> str:
        agreed = [f"{label}: agrees" for label in self.agreed]
        return "\n".join([*agreed, *(f"{label}: {fault}" for label, fault in self.faults.items())])


def compare(
    kernel: BaseKernel,
    reference: Callable[..., Any],
    /,
    *args: Any,
    rtol: float = 1e-3,
    atol: float = 1e-3,
    **kwargs: Any,
) -> Comparison:
    """Runs a kernel and a PyTorch or NumPy function on copies of the same arguments, and compares what they `watch`."""
    if not isinstance(kernel, BaseKernel):
        fail(KernelTypeError, f"compare takes a kernel and then its reference, but the first is {kernel!r}")
    expected: dict[str, list[Any]] = {}
    token = _expected.set(expected)
    try:
        reference(*map(_copy, args), **{name: _copy(value) for name, value in kwargs.items()})
    finally:
        _expected.reset(token)
    judge = _Judge(expected, rtol, atol)

    def interpret(call: _core.Call) -> bool:
        call.copy().interpret(None, probes.listener(call.notes.probes, {probes.Purpose.WATCH: judge.see}))
        return False

    announce("pypto.debug.compare runs the kernel on the interpreter, which is slow")
    kernel._launch_with(interpret, False, *args, **kwargs)
    return judge.verdict()


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        copied = copy.copy(value)
        copied.update((key, _copy(item)) for key, item in value.items())
        return copied
    if type(value) in (list, tuple) or (isinstance(value, tuple) and hasattr(value, "_make")):
        return getattr(value, "_make", type(value))(map(_copy, value))
    value = value._array if isinstance(value, HostTensor) else value
    return value.detach().clone() if arrays.is_instance(value, "torch", "Tensor") else copy.copy(value)


class _Judge:
    def __init__(self, expected: dict[str, list[Any]], rtol: float, atol: float) -> None:
        self._expected = expected
        self._tolerances = rtol, atol
        self._seen: dict[str, int] = {}
        self._tiled: set[str] = set()
        self._faults: dict[str, str] = {}

    def see(self, hit: probes.ProbeHit) -> None:
        label, tensor, offsets = hit.items
        if label not in self._faults and (fault := self._find_fault(label, values.to_numpy(tensor), offsets)):
            line = hit.probe.line
            iteration = f", iteration {hit.iterations}" if hit.iterations else ""
            self._faults[label] = f"{fault} ({line.file}:{line.number}{iteration})"
        self._seen[label] = self._seen.get(label, 0) + 1

    def _find_fault(self, label: str, actual: Any, offsets: list[int] | None) -> str | None:
        wanted, count = self._expected.get(label, []), self._seen.get(label, 0)
        if not wanted:
            return "the reference does not watch it"
        if offsets is None:
            if count == len(wanted):
                return f"the reference has only {count} of these. If the kernel's are tiles, give their offsets"
            return departure(actual, wanted[count], *self._tolerances)
        self._tiled.add(label)
        whole = wanted[0]
        if len(wanted) > 1 or not actual.ndim <= len(offsets) == whole.ndim:
            return f"the offsets {offsets} need the reference to have one tensor of that rank"
        tile = actual.reshape([1] * (whole.ndim - actual.ndim) + list(actual.shape))
        window = whole[tuple(slice(start, start + size) for start, size in zip(offsets, tile.shape))]
        return departure(tile, window, *self._tolerances, origin=offsets) if tile.size else None

    def verdict(self) -> Comparison:
        if not self._seen and not self._expected:
            fail(
                KernelValueError, "there is nothing to compare. Call pypto.debug.watch in the kernel and the reference"
            )
        for label, wanted in self._expected.items():
            count = self._seen.get(label, 0)
            if count < len(wanted) and label not in self._tiled:
                self._faults.setdefault(label, f"the kernel has {count} of these, and the reference {len(wanted)}")
        return Comparison(self._faults, [label for label in self._seen if label not in self._faults])
