"""Graph capture. The backend keeps PyTorch's operations, and this keeps the launches of kernels among them."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from tilewright import _core
from tilewright._npu.missing import refusing

from .._backend import backend
from . import streams

__getattr__ = refusing("torch.npu.graphs")

_pools = itertools.count(1)
_active: NPUGraph | None = None


class _Launch(NamedTuple):
    position: int  # How many of PyTorch's operations come before it.
    function: Callable[[Any], object]
    argument: Any


def _detached(values: Sequence[Any]) -> list[Any]:
    return [each.detach() if isinstance(each, torch.Tensor) else each for each in values]


def capturing_graph() -> NPUGraph | None:
    return _active if _active is not None and streams.is_current_stream_capturing() else None


def graph_pool_handle() -> tuple[int, int]:
    """Graphs share no memory here, so a pool is only a name."""
    return 0, next(_pools)


class NPUGraph:
    """Work that is captured once, with no effect, and that each replay does on the same memory."""

    def __init__(self) -> None:
        self._handle: int | None = None
        self._launches: list[_Launch] = []
        self._pool = graph_pool_handle()

    def capture_begin(self, pool: tuple[int, int] | None = None, capture_error_mode: str = "global") -> None:
        global _active
        if self._handle is not None:
            raise RuntimeError("this NPUGraph already holds a capture. Call reset(), or make another")
        if streams.current_stream() == streams.default_stream():
            raise RuntimeError("a graph must be captured on a stream other than the default one. Use torch.npu.graph")
        self._handle = backend.begin_graph()
        if self._handle is None:
            raise RuntimeError("another NPUGraph is being captured")
        self._delete = weakref.finalize(self, backend.delete_graph, self._handle)
        self._delete.atexit = False
        self._pool = pool or self._pool
        _active = self

    def capture_end(self) -> None:
        global _active
        if _active is not self:
            raise RuntimeError("this NPUGraph is not being captured")
        backend.end_graph(self._handle)
        _active = None

    def capture_launch(self, action: Callable[[_core.Call], bool], call: _core.Call) -> bool:
        written = call.outputs
        for slot, (*_, address, _first, _end) in enumerate(call.places()):
            backend.use_memory(self._handle, address, slot in written)
        self._launches.append(_Launch(backend.graph_size(self._handle), action, call.kept()))
        return action(call)

    def capture_function(
        self, function: Callable[[Sequence[Any]], list[Any]], arguments: Sequence[Any], written: Sequence[int]
    ) -> list[Any]:
        for at, argument in enumerate(arguments):
            if isinstance(argument, torch.Tensor):
                backend.use_memory(self._handle, argument.data_ptr(), at in written)
        results = function(arguments)
        captured = _detached(results)

        @torch.inference_mode()  # type: ignore[untyped-decorator]
        def repeat(kept: Sequence[Any]) -> None:
            for target, fresh in zip(captured, function(kept)):
                target.copy_(fresh)

        self._launches.append(_Launch(backend.graph_size(self._handle), repeat, _detached(arguments)))
        return results

    def replay(self) -> None:
        if self._handle is None or _active is self:
            raise RuntimeError("this NPUGraph has no finished capture to replay")
        if capturing_graph() is not None:
            raise RuntimeError("an NPUGraph cannot be replayed while another is being captured")
        done = 0
        for position, function, argument in self._launches:
            self._replay_operations(done, position)
            function(argument)
            done = position
        self._replay_operations(done, backend.graph_size(self._handle))

    def _replay_operations(self, first: int, last: int) -> None:
        if problem := backend.replay_graph(self._handle, first, last):
            raise RuntimeError(problem.decode(errors="replace"))

    def reset(self) -> None:
        if _active is self:
            self.capture_end()
        if self._handle is not None:
            self._delete()
        self._handle, self._launches = None, []

    def pool(self) -> tuple[int, int]:
        return self._pool


@contextlib.contextmanager
def graph(
    npu_graph: NPUGraph,
    pool: tuple[int, int] | None = None,
    stream: torch.Stream | None = None,
    auto_dispatch_capture: bool = False,
    capture_error_mode: str = "global",
) -> Iterator[None]:
    """Captures the block's work. If the block raises, the graph is left empty."""
    with streams.stream(streams.Stream() if stream is None else stream):
        npu_graph.capture_begin(pool, capture_error_mode)
        try:
            yield
        except BaseException:
            npu_graph.reset()
            raise
        npu_graph.capture_end()
