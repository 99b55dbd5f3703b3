"""Norms and activations of any class. No name says what they compute: the kernel is made from their own code."""

from __future__ import annotations

import importlib
import inspect
import itertools
import threading
import weakref
from typing import Any

import torch
from torch import nn

from .._errors import Decline
from .._modes import autocast_dtype, needs_gradients
from .._purity import settings_of, tensors_of
from .._rules import Block, Builder
from .._stock_code import StockCode, stock_code_of

_CONTIGUOUS = [tuple(range(rank)) for rank in range(9)]
_PROBED_WIDTH = 8
# A last dim that takes more sizes is a length, and each would cost a compile.
_MOST_WIDTHS = 4

_lock = threading.RLock()


def _tracing() -> Any:
    """Its imports take a second, which a model with a full adapter is spared."""
    return importlib.import_module(".._tracing", __package__)


class _Kernels:
    """Those of all modules that compute the same function, or the reasons why there are none."""

    def __init__(self, has_weights: bool) -> None:
        self._has_weights = has_weights
        self._by_form: dict[Any, Any] = {}
        self._widths: set[int] = set()

    def kernel_for(self, module: nn.Module, dtypes: Any, device: torch.device, order: Any, width: int) -> Any:
        with _lock:
            found = "" if self._has_weights else self._traced(module, dtypes, device, order, None)
            if isinstance(found, str):
                if width not in self._widths and len(self._widths) == _MOST_WIDTHS:
                    raise Decline("its code depends on the last dim, whose size keeps changing")
                found = self._traced(module, dtypes, device, order, width)
                self._widths |= set() if isinstance(found, str) else {width}
        if isinstance(found, str):
            raise Decline(found)
        return found

    def _traced(self, module: nn.Module, *form: Any) -> Any:
        if form not in self._by_form:
            try:
                self._by_form[form] = _tracing().kernel_for(module, _tracing().Form(*form))
            except Decline as decline:
                self._by_form[form] = str(decline)
        return self._by_form[form]


_shared: weakref.WeakKeyDictionary[StockCode, dict[Any, _Kernels]] = weakref.WeakKeyDictionary()


def _arities(module: nn.Module) -> list[int]:
    """A gated norm takes a second tensor."""
    parameters = list(inspect.signature(type(module).forward).parameters.values())[1:]
    named = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    required = sum(each.default is each.empty for each in named)
    return [count for count in (1, 2) if required <= count <= len(named)]


def _sizes_in(module: nn.Module) -> list[int]:
    """With no weights, only an attribute can say how wide its input is."""
    held = (each[-1] if isinstance(each, tuple) and each else each for each in vars(module).values())
    return [each for each in held if type(each) is int and each > 1]


def _order_of(x: torch.Tensor) -> tuple[int, ...]:
    if x.is_contiguous():
        return _CONTIGUOUS[x.dim()]
    strides = x.stride()
    return tuple(sorted(_CONTIGUOUS[x.dim()], key=lambda dim: -strides[dim]))


class Traced(Block):
    """A module with no children, which maps each row of its input to a row."""

    differentiable = True
    _follows_autocast = True
    _follows_changes = True

    def __init__(self, module: nn.Module, builder: Builder) -> None:
        super().__init__(module, builder)
        tensors, arities = tensors_of(module), _arities(module)
        has_matrix = any(each.dim() and each.numel() != each.shape[-1] for each in tensors.values())
        if module._modules or has_matrix or not arities:
            raise Decline(f"there is no rule for {type(module).__name__}")
        self._places = [(vars(module)[table], name) for table, name in tensors]
        key = settings_of(module), *((place, each.shape, each.dtype, each.device) for place, each in tensors.items())
        width = max((each.numel() for each in tensors.values()), default=1)
        self._kernels = _shared.setdefault(stock_code_of(module), {}).setdefault(key, _Kernels(width > 1))
        self._by_call: dict[Any, Any] = {}
        self._ignores_autocast: dict[Any, bool] = {}
        self._require_traceable(arities, [width] if width > 1 else [_PROBED_WIDTH, *_sizes_in(module)])

    def _require_traceable(self, arities: list[int], widths: list[int]) -> None:
        """So that the report can tell. A call of another form is traced when it comes."""
        like = next((each for each in self._tensors() if each.is_floating_point()), torch.empty(0, device="cpu"))
        reasons = []
        for count, width in itertools.product(arities, widths):
            try:
                self._kernels.kernel_for(self.module, (like.dtype,) * count, like.device, _CONTIGUOUS[3], width)
                return
            except Decline as decline:
                reasons.append(str(decline))
        raise Decline(reasons[0])

    def _tensors(self) -> list[torch.Tensor]:
        return [table[name] for table, name in self._places]

    def _applies(self, *args: Any, **kwargs: Any) -> bool:
        """To tensors of floats that have one shape, and lie alike."""
        for each in args:
            if type(each) is not torch.Tensor or each.layout is not torch.strided or each.is_nested:
                return False
            if not each.is_floating_point() or not each.numel() or not 0 < each.dim() < len(_CONTIGUOUS):
                return False
            if not each.is_contiguous() and 0 in each.stride():
                return False
            if each is not args[0] and (each.shape, _order_of(each)) != (args[0].shape, _order_of(args[0])):
                return False
        return bool(args) and not kwargs

    def __call__(self, *args: torch.Tensor) -> torch.Tensor:
        first = args[0]
        form = (
            (first.dtype,) if len(args) == 1 else tuple(each.dtype for each in args),
            first.device,
            _order_of(first),
            first.shape[-1],
        )
        kernel = self._by_call.get(form)
        if kernel is None:
            kernel = self._by_call[form] = self._kernels.kernel_for(self.module, *form)
        tensors = *args, *self._tensors()
        if not kernel.is_differentiable and needs_gradients(*tensors):
            raise Decline("gradients are needed, and its code steers them")
        if narrow := autocast_dtype(first):
            if (form, narrow) not in self._ignores_autocast:
                with torch.no_grad():
                    stock = type(self.module).forward(self.module, *args)
                    self._ignores_autocast[form, narrow] = stock.dtype == kernel.run(*tensors).dtype
            if not self._ignores_autocast[form, narrow]:
                raise Decline("autocast is on, and changes the dtype of its result")
        return kernel.run(*tensors)
