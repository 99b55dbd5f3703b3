"""A `custom_op` inside a capture. A replay leaves out its Python, which checks shapes and allocates the results."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import Error, ShapeError, UnsupportedError
from tilewright._caller import calling_line, fail

from ..skipping import Skipped, skipping_launches
from .tensors import tensors_in


class OperatorCall:
    """Lets its arguments change their shapes only if the function would then make the same launches."""

    mask = 0xFF

    def __init__(self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._name, self._function, self.line = name, function, calling_line()
        torch = sys.modules["torch"]
        leaves, self._structure = torch.utils._pytree.tree_flatten((args, kwargs))
        found = {at: tensor for at, leaf in enumerate(leaves) for tensor in tensors_in(leaf)}
        self.tensors = list(found.values())
        self._dtypes = {at: tensor.dtype for at, tensor in found.items()}
        self._constants = [None if at in found else leaf for at, leaf in enumerate(leaves)]
        self._shapes = [tuple(tensor.shape) for tensor in self.tensors]
        self._captured: tuple[list[Any], Any] | None = None

    def _trace(self, shapes: Sequence[tuple[int, ...]]) -> tuple[list[Any], Any]:
        """Gives meta tensors of these shapes, and the launches and results of a call with them."""
        torch, leaves = sys.modules["torch"], list(self._constants)
        for (at, dtype), shape in zip(self._dtypes.items(), shapes):
            leaves[at] = torch.empty(shape, dtype=dtype, device="meta")
        args, kwargs = torch.utils._pytree.tree_unflatten(leaves, self._structure)
        # Views know their bases only outside inference mode.
        with torch.inference_mode(False), torch.no_grad(), skipping_launches() as launches:
            results = self._function(*args, **kwargs)
        return [leaves[at] for at in self._dtypes], [launches, results]

    def check(self, shapes: Sequence[tuple[int, ...]]) -> None:
        if list(shapes) == self._shapes:
            return
        old, new = next((list(old), list(new)) for old, new in zip(self._shapes, shapes) if old != new)
        message = (
            f"an argument of the operator {self._name} would change its shape from {old} to {new}. For that, the "
            f"call at {self.line.file}:{self.line.number} would need other results or launches than it was captured "
            "with. Capture a graph for each shape"
        )
        try:
            self._captured = self._captured or self._trace(self._shapes)
            present = self._trace(shapes)
        except Exception as error:
            if isinstance(error, Error) and not isinstance(error, UnsupportedError):
                raise
            raise ShapeError(message, *calling_line()) from error
        if not _is_same(self._captured[1], present[1], list(zip(self._captured[0], present[0]))):
            fail(ShapeError, message)


def _is_same(old: Any, new: Any, arguments: Sequence[tuple[Any, Any]]) -> bool:
    if old is new or (isinstance(old, Skipped) and isinstance(new, Skipped)):
        return True
    if type(old) is not type(new):
        return False
    if isinstance(old, dict):
        old, new = list(old.items()), list(new.items())
    if isinstance(old, list | tuple):
        return len(old) == len(new) and all(_is_same(*pair, arguments) for pair in zip(old, new))
    if not isinstance(old, sys.modules["torch"].Tensor):
        return (old == new) is True
    if old.dtype != new.dtype or old.dim() != new.dim():
        return False
    for was, now in arguments:
        if (was is old or was is old._base) != (now is new or now is new._base):
            return False
        if (was is old or was is old._base) and was.shape != now.shape:
            # The replay carries such a view over to the dims' new lengths, or refuses it.
            resized = {pair for pair in zip(was.shape, now.shape) if pair[0] != pair[1]}
            return {pair for pair in zip(old.shape, new.shape) if pair[0] != pair[1]} == resized
    return (old.shape, old.stride(), old.storage_offset()) == (new.shape, new.stride(), new.storage_offset())
