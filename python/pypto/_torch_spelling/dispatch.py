"""Records each ATen operator that a call comes to."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from pypto._aten import LOWERINGS, NotLowered, decompositions, lower
from pypto._aten.table import DECOMPOSITIONS
from pypto._ops.core import Tensor, relabel
from pypto._ops.gradients import with_gradient_of
from pypto._types import DT_INT64

from . import extents, literals, metas, mutation
from .composites import COMPOSITES
from .numbers import NEEDS_KNOWN_SIZES
from .proxies import Proxy, View, from_torch, leaves, map_leaves, to_torch
from .shortcuts import SHORTCUTS
from .surrogates import SURROGATES

aten = torch.ops.aten

_WRITES_THROUGH = {aten.slice.Tensor: aten.slice_scatter.default, aten.select.int: aten.select_scatter.default}
_REFUSAL_OF_SYMBOLS = re.compile("symbolic sizes/strides|when unpacking SymInt|expected to contain only concrete")


def _adopted(value: Any) -> Any:
    """PyTorch's own code makes some tensors, such as those of `torch.tensor`, with no operator."""
    is_real = isinstance(value, torch.Tensor) and not isinstance(value, Proxy)
    return Proxy(literals.of_tensor(value)) if is_real else value


def _with_long_indices(parameter: Any, value: Any) -> Any:
    """The language's `argmax` and `topk` give INT32, which many of PyTorch's operators would refuse."""
    is_narrow = parameter.name in ("index", "indices", "target") and getattr(value, "dtype", None) is torch.int32
    return Proxy(relabel(value.value, DT_INT64)) if is_narrow else value


def _decompositions_of(op: Any) -> Iterator[Callable[..., Any]]:
    """The best first. PyTorch's tables take long to load, and most calls need none of them."""
    yield from (table[op] for table in (COMPOSITES, DECOMPOSITIONS) if op in table)
    if metas.is_composite(op):
        yield op.decompose
    elif op not in DECOMPOSITIONS and op in decompositions():
        yield decompositions()[op]
        return
    # This table has more operators, which a compiled graph would rather leave to PyTorch, and takes run-time sizes.
    if op in decomposition_table and op not in LOWERINGS and torch.Tag.nondeterministic_seeded not in op.tags:
        yield decomposition_table[op]


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """It needs inference mode, in which composite operators arrive whole."""

    def __init__(self, *, is_whole: bool = False) -> None:
        super().__init__()
        self._is_whole = is_whole
        """Whether all its tensors come from ones that are wholly valid."""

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
        if self._is_whole or extents.goes_by_shape(op):
            return self._expand(op, args, kwargs)
        if not extents.are_ragged((args, kwargs)):
            return Recorder(is_whole=True)._expand(op, args, kwargs)
        result = Recorder(is_whole=True)._expand(op, *extents.cropped(args, kwargs, op.overloadpacket))
        if torch.Tag.dynamic_output_shape in op.tags or torch.Tag.data_dependent_output in op.tags:
            return result
        try:
            return extents.padded(result, metas.expected(op, args, kwargs, is_exact=True))
        except NotImplementedError:  # One of its parts has a size that depends on data, and so no meta function.
            return result

    def _expand(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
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
                if not metas.is_composite(op):
                    metas.expected(op, args, kwargs)
                with self:
                    result = _decomposed(op, decomposition, args, kwargs)
            except RuntimeError as error:
                if not _REFUSAL_OF_SYMBOLS.search(str(error)):
                    raise
                reason = NEEDS_KNOWN_SIZES
            if result is not NotImplemented:
                return result
        raise NotLowered(reason)


def _decomposed(op: Any, decomposition: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    result = decomposition(*args, **kwargs)
    if op not in SURROGATES or result is NotImplemented:
        return result
    first, *rest = result if isinstance(result, tuple) else [result]
    surrogate = SURROGATES[op](decomposition, first, *args, **kwargs)
    first = Proxy(with_gradient_of(first.value, surrogate.value))
    return (first, *rest) if isinstance(result, tuple) else first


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


def record(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if extents.counts_elements(function) and extents.are_ragged((args, kwargs)):
        valid_args, valid_kwargs = extents.cropped(args, kwargs)
        with Recorder(is_whole=True):
            result = function(*valid_args, **valid_kwargs)
        return extents.padded(result, metas.results_of(function, args, kwargs, is_exact=True))
    with Recorder():
        return function(*args, **kwargs)
