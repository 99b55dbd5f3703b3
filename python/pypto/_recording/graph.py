"""Records the statements of a `with` block."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from pypto._recording import recorder
from pypto._recording.interface import TensorArgument
from pypto._recording.tracers import tracer_for
from pypto._session import context
from pypto._tensor import Tensor
from pypto._types import is_packed
from tilewright._core import ErrorKind


class Graph:
    """What `pypto.function` recorded. After the block, `str` gives the program as text."""

    def __init__(self) -> None:
        self._text = ""

    def __str__(self) -> str:
        return self._text


def _argument(tensor: object) -> TensorArgument:
    declaration = tensor._declaration if isinstance(tensor, Tensor) and tensor._is_declared_only() else None
    if not isinstance(tensor, Tensor) or declaration is None or ... in (declaration.shape or ()):
        context.fail(
            ErrorKind.Type, f"pypto.function takes tensors from pypto.tensor or from_torch, not {tensor!r:.80}"
        )
    shape = [size if isinstance(size, int) else None for size in declaration.shape or ()]
    for axis in tensor._marks.dynamic_axes if hasattr(tensor, "_marks") else ():
        shape[axis] = None
    if shape and shape[-1] is not None and is_packed(tensor.dtype):
        shape[-1] //= 2
    return TensorArgument(tensor.dtype, tuple(shape))


@contextlib.contextmanager
def function(name: str, *args: Tensor | list[Tensor], **kwargs: object) -> Iterator[Graph]:
    """Records and checks the block's operations on the given tensors. Nothing runs: for that, use `frontend.jit`.

    Args:
        name: What to call the graph.
        *args: Declared tensors, one by one or in lists.
        **kwargs: Hints, which change nothing.
    """
    listed = (each for group in args for each in (group if isinstance(group, list | tuple) else [group]))
    tensors = list({id(tensor): tensor for tensor in listed}.values())
    arguments = [_argument(tensor) for tensor in tensors]
    if any(hasattr(tensor, "__dlpack__") for tensor in tensors):
        context.warn("pypto.function only records, so these tensors are not computed. Use @pypto.frontend.jit to run")
    graph = Graph()
    try:
        with recorder.recording(str(name)) as session:
            session.in_body = True
            for position, (tensor, argument) in enumerate(zip(tensors, arguments, strict=True)):
                tensor._value = tracer_for(tensor.name or f"tensor{position}", argument)._value
            yield graph
        graph._text = str(recorder.finish(session))
    finally:
        for tensor in tensors:
            vars(tensor).pop("_value", None)
