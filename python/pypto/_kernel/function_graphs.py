"""`pypto.function`: a kernel that is recorded from the statements of a `with` block, and run afterwards."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tilewright import KernelTypeError, KernelValueError, _core
from tilewright._caller import fail

from .._options import store, tiles
from .._options.given import Given, Overrides
from .._recording import Argument, Recording, TensorArgument, recorder
from .._recording.tracers import tracer_for
from .._tensor import Tensor
from .._types import is_packed
from . import probes
from .generated import ProgramKernel
from .host_tensor import HostTensor
from .settings import Settings


class _GraphKernel(ProgramKernel):
    def __init__(self, program: _core.Program, options: Given, found: list[probes.Probe]) -> None:
        super().__init__(program, options)
        self._probes = found

    def _record(self, arguments: Mapping[str, Argument]) -> Recording:
        probes.adopt(self._probes)
        return super()._record(arguments)

    def _with_options(self, options: Overrides) -> _GraphKernel:
        return _GraphKernel(self._program, self._options | options, self._probes)


class Graph:
    """What `pypto.function` recorded. After the block, `str` gives the program as text."""

    def __init__(self, name: str, listed: list[Tensor]) -> None:
        self._name = name
        identities = list(map(id, listed))
        self._first_places = list(map(identities.index, identities))  # A tensor may be both an input and an output.
        self._kernel: _GraphKernel | None = None

    def __str__(self) -> str:
        return str(self._kernel._program) if self._kernel else ""

    def _run(self, kernel: _GraphKernel, given: list[Any]) -> None:
        places = sorted(set(self._first_places))
        if len(given) == len(self._first_places):
            for place, first in enumerate(self._first_places):
                if _array_of(given[place]) is not _array_of(given[first]):
                    fail(KernelValueError, f"'{self._name}' has one tensor at {first} and at {place}, but got two")
            given = [given[place] for place in places]
        if len(given) != len(places):
            fail(KernelTypeError, f"'{self._name}' takes {len(self._first_places)} tensors, but got {len(given)}")
        kernel(*given)


class _Latest(threading.local):
    graph: Graph | None = None


_latest = _Latest()


def _array_of(tensor: object) -> object:
    return tensor._array if isinstance(tensor, HostTensor) else tensor


def _flattened(groups: Iterable[Any]) -> list[Any]:
    return [each for group in groups for each in (group if isinstance(group, list | tuple) else [group])]


def _argument(tensor: object) -> TensorArgument:
    declaration = tensor._declaration if isinstance(tensor, Tensor) and tensor._is_declared_only() else None
    if not isinstance(tensor, Tensor) or declaration is None or ... in (declaration.shape or ()):
        fail(KernelTypeError, f"pypto.function takes tensors from pypto.tensor or from_torch, not {tensor!r:.80}")
    shape = [size if isinstance(size, int) else None for size in declaration.shape or ()]
    for axis in tensor._marks.dynamic_axes if isinstance(tensor, HostTensor) else ():
        shape[axis] = None
    if shape and shape[-1] is not None and is_packed(tensor.dtype):
        shape[-1] //= 2
    return TensorArgument(tensor.dtype, tuple(shape))


@contextlib.contextmanager
def function(name: str, *args: Tensor | list[Tensor], **kwargs: object) -> Iterator[Graph]:
    """Records the block's operations on the given tensors. `runtime._device_run_once_data_from_host` then runs them.

    Args:
        name: What to call the graph.
        *args: Tensors from `pypto.tensor` or `from_torch`, one by one or in lists.
        **kwargs: Hints, which change nothing.
    """
    _latest.graph, listed = None, _flattened(args)
    tensors = list({id(tensor): tensor for tensor in listed}.values())
    arguments = [_argument(tensor) for tensor in tensors]
    graph = Graph(str(name), listed)
    with (
        store.kernel_scope({}) as scope,
        probes.collecting() as found,
        tiles.following_hints() if Settings.current().chip else contextlib.nullcontext(),
        recorder.recording(str(name)) as session,
    ):
        session.in_body = session.is_block = True
        for position, (tensor, argument) in enumerate(zip(tensors, arguments, strict=True)):
            tensor._value = tracer_for(tensor.name or f"tensor{position}", argument)._value
            session.cleanups.callback(vars(tensor).pop, "_value", None)
        yield graph
    graph._kernel = _GraphKernel(recorder.finish(session), Given(scope.values), found)
    _latest.graph = graph


def run_latest(tensors: Iterable[Any]) -> None:
    """Runs the graph that this thread has recorded last."""
    graph = _latest.graph
    if graph is None or graph._kernel is None:
        fail(KernelValueError, "there is no graph to run. Record one first, under `with pypto.function(...)`")
    graph._run(graph._kernel, _flattened(tensors))
