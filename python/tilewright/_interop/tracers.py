"""PyTorch's tracers record its operators. Of a launch that is none, they would hold the result as a constant."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NoReturn

from tilewright import _core
from tilewright._caller import fail
from tilewright._errors import UnsupportedError

_ADVICE = "Launch kernels from a function that pypto.custom_op makes an operator"
_TORCHSCRIPT = "torch.jit.trace"


_hidden: dict[Callable[..., Any], Callable[..., Any]] = {}


def hidden_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """At a graph break, Dynamo would trace the function, and show it fake tensors with no tangents."""
    if "torch._dynamo" not in sys.modules:
        return function
    if function not in _hidden:
        _hidden[function] = sys.modules["torch"].compiler.disable(function)
    return _hidden[function]


def is_under_dynamo() -> bool:
    """True only in code that Dynamo is tracing."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def _active_tracer() -> str | None:
    torch = sys.modules["torch"]
    native, keys = torch._C, torch._C._TorchDispatchModeKey
    if native._is_tracing():
        return _TORCHSCRIPT
    if native._get_dispatch_mode(keys.PROXY) is not None or (
        native._dispatch_tls_is_dispatch_key_included(native.DispatchKey.PreDispatch)
        and torch._ops._get_dispatch_mode_pre_dispatch(keys.PROXY) is not None
    ):
        return "make_fx or torch.export"
    if native._get_dispatch_mode(keys.FAKE) is not None:
        return "FakeTensorMode"
    return None if native._get_dispatch_mode(keys.FUNCTIONAL) is None else "FunctionalTensorMode"


def takes_operators() -> bool:
    """Whether this thread is under a tracer to which a kernel's call can be given as an operator."""
    return _core.torch_may_intercept() and _active_tracer() not in (None, _TORCHSCRIPT)


def is_traced_value(value: object) -> bool:
    """Whether it is such a tracer's stand-in for a tensor or a number."""
    if not takes_operators():
        return False
    torch = sys.modules["torch"]
    tensors = torch._subclasses.FakeTensor, torch._subclasses.functional_tensor.FunctionalTensor
    return isinstance(value, (*tensors, torch.SymInt, torch.SymFloat))


def is_intercepted(ignored_modes: int = 0) -> bool:
    """Whether this thread is under a tracer, a transform, a dispatch mode or forward-mode differentiation."""
    if not _core.torch_may_intercept():
        return False
    torch = sys.modules["torch"]
    return bool(
        torch._C._len_torch_dispatch_stack() > ignored_modes
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        # The older vmap, which `is_grads_batched` and `vectorize` use.
        or torch._C._dispatch_tls_is_dispatch_key_included(torch._C._parse_dispatch_key("VmapMode"))
        or _active_tracer()
    )


def refuse_tracers(subject: str) -> None:
    if _core.torch_may_intercept() and (tracer := _active_tracer()):
        fail(UnsupportedError, f"{subject} cannot run under {tracer}, which sees only PyTorch's operators. {_ADVICE}")


def refuse_proxy(subject: str) -> NoReturn:
    fail(UnsupportedError, f"{subject} is a proxy of torch.fx, which has no elements. {_ADVICE}")
