"""Autograd's record of one call, made while a compiled graph runs it and played back by the backward graph.

It holds the call's residuals and temporaries. A compiler may reuse the memory of the call's arguments and results, so
it holds none of that: it is given the arguments again, and copies the rest.
"""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from tilewright._interop.gradients import (
    base_of,
    is_differentiable,
    node_maker,
    placeholder_for,
    refusing_gradients,
    take_history,
    version_of,
)

from .arguments import tensors_in, with_tensors

_TAPES: weakref.WeakValueDictionary[int, Tape] = weakref.WeakValueDictionary()
_serials = itertools.count(1)
_handle = node_maker("Output", lambda _, output: placeholder_for(output), lambda _, gradient: gradient)


class OverwrittenError(Exception):
    """The backward needs a value that is gone."""


class _Place(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def of(tensor: torch.Tensor) -> _Place:
        return _Place(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())


@dataclass
class _Saved:
    tensor: torch.Tensor | None
    version: int
    argument: int | None  # The one that it is a view of.
    place: _Place | None = None  # Once it has let go of the tensor.


def _shares_storage(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.layout == b.layout == torch.strided and bool(torch._C._is_alias_of(a, b))


def _is_same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return _shares_storage(a, b) and a.dtype == b.dtype and _Place.of(a) == _Place.of(b)


def _overlaps(a: torch.Tensor, b: torch.Tensor) -> bool:
    if not _shares_storage(a, b) or not a.numel() or not b.numel():
        return False
    if a.element_size() != b.element_size():
        return True
    start = min(a.storage_offset(), b.storage_offset())
    end = max(x.storage_offset() + sum((n - 1) * step for n, step in zip(x.shape, x.stride())) for x in (a, b))
    marks = torch.zeros(end - start + 1, dtype=torch.bool, device="cpu")
    marks.as_strided(a.shape, a.stride(), a.storage_offset() - start).fill_(True)
    return bool(marks.as_strided(b.shape, b.stride(), b.storage_offset() - start).any())


def _with_strides(tensor: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    if tensor.stride() == strides:
        return tensor
    copy = tensor.new_empty_strided(tensor.shape, strides)
    distinct = tuple(slice(None if stride else 1) for stride in strides)
    copy[distinct] = tensor[distinct]
    return copy


def unshared(tensors: Sequence[torch.Tensor], others: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """An operator's results must share memory neither with each other nor with its arguments."""
    taken = list(others)
    for tensor in tensors:
        taken.append(tensor.clone() if any(_shares_storage(tensor, each) for each in taken) else tensor)
    return taken[len(others) :]


@contextlib.contextmanager
def _with_autograd() -> Iterator[None]:
    """An operator's kernel runs with autograd's dispatch keys off, and torch.func also forbids hooks."""
    hooks = torch._C._autograd
    refusal = hooks._saved_tensors_hooks_get_disabled_error_message()
    hooks._saved_tensors_hooks_enable()
    try:
        with (
            torch.inference_mode(False),
            torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False),
        ):
            yield
    finally:
        if refusal is not None:
            hooks._saved_tensors_hooks_disable(refusal)


class _SavedTensors:
    """What the nodes of a tape have saved. They refer to this, so it must not refer to them once the call is over."""

    def __init__(self, arguments: Sequence[torch.Tensor]) -> None:
        self._arguments, self._places = list(arguments), [*map(_Place.of, arguments)]
        self._entries: list[_Saved] = []
        self.given: dict[int, torch.Tensor] = {}

    def pack(self, tensor: torch.Tensor) -> _Saved:
        sources = (
            at
            for at, each in enumerate(self._arguments)
            if _is_same(tensor, each) or (base_of(tensor) is each and tensor.dtype == each.dtype)
        )
        is_plain = not (tensor.is_conj() or tensor.is_neg())
        self._entries.append(_Saved(tensor.detach(), version_of(tensor), next(sources, None) if is_plain else None))
        return self._entries[-1]

    def release(self, comes_back: Sequence[bool], results: Sequence[torch.Tensor]) -> None:
        """Lets go of the memory of the arguments and the results."""
        foreign = [*self._arguments, *results]
        for entry in self._entries:
            assert entry.tensor is not None
            if version_of(entry.tensor) != entry.version:
                entry.tensor = None
            elif entry.argument is not None and comes_back[entry.argument]:
                entry.tensor, entry.place = None, _Place.of(entry.tensor)
            elif any(_shares_storage(entry.tensor, each) for each in foreign):
                entry.tensor = entry.tensor.clone()
                entry.version = version_of(entry.tensor)
        self._arguments, self._entries = [], []

    def unpack(self, entry: _Saved) -> torch.Tensor:
        if entry.tensor is not None and version_of(entry.tensor) == entry.version:
            return entry.tensor
        if entry.place is None or entry.argument not in self.given:
            raise OverwrittenError
        # The compiler may have computed it again, in another layout.
        was = self._places[entry.argument]
        whole = _with_strides(self.given[entry.argument], was.strides)
        shape, strides, offset = entry.place
        return whole.as_strided(shape, strides, whole.storage_offset() + offset - was.offset)


class Tape:
    """Its outputs are the tensors among the call's results, and then the arguments that the call may write."""

    def __init__(self) -> None:
        self._leaves: dict[int, torch.Tensor] = {}
        self._handles: list[torch.Tensor | None] = []
        self._saved = _SavedTensors([])

    def record(
        self,
        call: Callable[[Sequence[torch.Tensor]], Any],
        arguments: Sequence[tuple[str, torch.Tensor, bool]],
        wanted: Sequence[bool],
        comes_back: Sequence[bool],
    ) -> Any:
        """Gives what `call` does. `comes_back` marks the arguments that `gradients` will be given."""
        with _with_autograd():
            given = self._tracked(arguments, wanted)
            written = [tensor for tensor, (_, _, is_written) in zip(given, arguments) if is_written]
            versions = [*map(version_of, written)]
            saved = self._saved = _SavedTensors(given)
            with torch.autograd.graph.saved_tensors_hooks(saved.pack, saved.unpack):
                returned = call(given)
            results = tensors_in(returned)
            outputs = [*results, *written]
            changed = [tensor for tensor, old in zip(written, versions) if version_of(tensor) != old]
            if any(a is not b and _overlaps(a, b) for a in changed for b in given):
                message = "in a compiled graph, no gradient passes through a call that writes part of another argument"
                outputs = [
                    refusing_gradients(message, [*self._leaves.values()], None, each.detach()) for each in outputs
                ]
            self._handles = [_handle(each) if each.requires_grad else None for each in outputs]
            is_intact = [not any(_shares_storage(tensor, each) for each in written) for tensor in given]
            saved.release([*map(all, zip(comes_back, is_intact))], results)
            return with_tensors(returned, unshared([each.detach() for each in results], given))

    def _tracked(self, arguments: Sequence[tuple[str, torch.Tensor, bool]], wanted: Sequence[bool]) -> list[Any]:
        """The same memory, with histories that start here. A write must show in each name for what it writes."""
        given: list[torch.Tensor] = []
        for at, (_, tensor, _) in enumerate(arguments):
            is_written = any(writes and _is_same(tensor, other) for _, other, writes in arguments)
            twins = (each for each, flag in zip(given, wanted) if flag == wanted[at] and _is_same(tensor, each))
            twin = next(twins, None) if is_written else None
            given.append(tensor.data if twin is None else twin)
            if twin is None and wanted[at] and is_differentiable(tensor):
                self._leaves[at] = placeholder_for(tensor).requires_grad_()
                take_history(given[at], self._leaves[at])
        return given

    def gradients(
        self, arguments: dict[int, torch.Tensor], seeds: dict[int, torch.Tensor], wanted: Sequence[int]
    ) -> list[torch.Tensor | None]:
        """Takes arguments and outputs by position. None is zero."""
        pairs = [(self._handles[at], seed) for at, seed in seeds.items() if self._handles[at] is not None]
        leaves = {at: self._leaves[at] for at in wanted if at in self._leaves}
        if not pairs or not leaves:
            return [None] * len(wanted)
        handles, gradients = zip(*pairs)
        self._saved.given = arguments
        try:
            with _with_autograd():
                found = torch.autograd.grad(
                    handles, [*leaves.values()], gradients, retain_graph=True, allow_unused=True
                )
        finally:
            self._saved.given = {}
        return [*map(dict(zip(leaves, found)).get, wanted)]

    def token(self) -> torch.Tensor:
        """A tensor that names the tape, and keeps it alive."""
        serial = next(_serials)
        _TAPES[serial] = self
        return keeping(torch.tensor([serial], dtype=torch.float64, device="cpu"), self)


def keeping(token: torch.Tensor, kept: object) -> torch.Tensor:
    """Graphs pass aliases of a token around, so it is the storage that must hold on."""
    plain = token
    while torch._C._functorch.is_functorch_wrapped_tensor(plain):
        plain = torch._C._functorch.get_unwrapped(plain)
    plain.untyped_storage().tapes = kept
    return token


def tape_of(token: torch.Tensor) -> Tape | None:
    return _TAPES.get(int(token.item()))
