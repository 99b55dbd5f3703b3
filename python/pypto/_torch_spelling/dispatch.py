"""Records each ATen operator that a call comes to."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from pypto._aten import LOWERINGS, NotLowered, decompositions, lower
from pypto._aten.table import DECOMPOSITIONS
from pypto._ops.core import Tensor, relabel
from pypto._types import DT_INT64

from . import extents, literals, metas, mutation
from .proxies import Proxy, View, from_torch, leaves, map_leaves, to_torch
from .shortcuts import SHORTCUTS

aten = torch.ops.aten

_WRITES_THROUGH = {aten.slice.Tensor: aten.slice_scatter.default, aten.select.int: aten.select_scatter.default}
_NEEDS_STATIC_SIZES = "symbolic sizes/strides"


def _adopted(value: Any) -> Any:
    """PyTorch's own code makes some tensors, such as those of `torch.tensor`, with no operator."""
    is_real = isinstance(value, torch.Tensor) and not isinstance(value, Proxy)
    return Proxy(literals.of_tensor(value)) if is_real else value


def _with_long_indices(parameter: Any, value: Any) -> Any:
    """The language's `argmax` and `topk` give INT32, which many of PyTorch's operators would refuse."""
    is_narrow = parameter.name in ("index", "indices", "target") and getattr(value, "dtype", None) is torch.int32
    return Proxy(relabel(value.value, DT_INT64)) if is_narrow else value


def _is_composite(op: Any) -> bool:
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return key in op.py_kernels or bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def _decompositions_of(op: Any) -> Iterator[Callable[..., Any]]:
    """The best first. PyTorch's tables take long to load, and most calls need none of them."""
    if op in DECOMPOSITIONS:
        yield DECOMPOSITIONS[op]
    if _is_composite(op):
        yield op.decompose
        if op in decomposition_table:  # Python takes run-time sizes where C++ may not.
            yield decomposition_table[op]
    elif op not in DECOMPOSITIONS and op in decompositions():
        yield decompositions()[op]


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """It needs inference mode, in which composite operators arrive whole."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """To be skipped, it would import Dynamo, which takes seconds."""
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        args, kwargs = map_leaves(_adopted, (args, kwargs or {}))
        widened = [*map(_with_long_indices, op._schema.arguments, args)]
        return self._record(op, widened, kwargs)

    def _record(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if op._schema.is_mutable and (functional := mutation.functional_form(op)):
            names = mutation.outputs(op)
            targets = [kwargs.pop(name) for name in names] or [args[0]]
            for target, result in zip(targets, leaves(self._record(functional, args, kwargs)), strict=True):
                mutation.store(op, target, result)
            return targets[0] if len(targets) == 1 else tuple(targets)
        if extents.needs_cropping(op, (args, kwargs)):
            result = self._whole(op, *extents.cropped(op, args, kwargs))
            with contextlib.suppress(RuntimeError):  # There is no meta function where sizes depend on data.
                return extents.padded(result, metas.expected(op, args, kwargs, is_exact=True))
            return result
        return self._whole(op, args, kwargs)

    def _whole(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        reason = "it draws random numbers; pass them in, or use pypto.uniform" if is_random else f"{op} has no lowering"
        try:
            result = _lowered(op, args, kwargs)
        except NotLowered as refusal:
            result, reason = NotImplemented, str(refusal)
        if result is not NotImplemented:
            return _as_views(op, args, kwargs, result) if op.is_view else map_leaves(to_torch, result)
        for decomposition in _decompositions_of(op):
            try:
                if not _is_composite(op):
                    metas.expected(op, args, kwargs)
                with self:
                    result = decomposition(*args, **kwargs)
            except RuntimeError as error:
                if _NEEDS_STATIC_SIZES not in str(error):
                    raise
                reason = f"PyTorch's {op.overloadpacket.__name__} takes no run-time sizes. Mark the dims pypto.STATIC"
            if result is not NotImplemented:
                return result
        raise NotLowered(reason)


def _lowered(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The kernel's tensors, or `NotImplemented`."""
    ours, our_keywords = map_leaves(from_torch, (args, kwargs))
    result = SHORTCUTS[op](*ours, **our_keywords) if op in SHORTCUTS else NotImplemented
    if result is NotImplemented and op in LOWERINGS:
        return lower(op, ours, our_keywords, metas.expected(op, args, kwargs))
    return result


def _as_views(op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Any:
    base, *rest = args

    def part(position: int, value: Tensor) -> Proxy:
        def read(whole: Tensor) -> Any:
            with torch.utils._python_dispatch._disable_current_modes():
                return leaves(_lowered(op, [Proxy(whole), *rest], kwargs))[position]

        def write(whole: Tensor, new: Tensor) -> Any:
            return _lowered(_WRITES_THROUGH[op], [Proxy(whole), Proxy(new), *rest], kwargs)

        return Proxy(value, View(base, read, write if op in _WRITES_THROUGH else None))

    return [part(*each) for each in enumerate(result)] if isinstance(result, list | tuple) else part(0, result)
