"""Guards what the body reads of PyTorch's tensors. PyTorch reports each operation, whichever code asks for it."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

from pypto._recording.guards import kinds
from pypto._recording.guards.guard_set import GuardSet, current
from pypto._recording.overloads.torch_calls import has_recorded_value
from pypto._session import context, pytorch
from pypto._session.factories import Factories
from pypto._session.grad_mode import grad_mode
from tilewright._core import Guard, GuardKind

_METADATA = frozenset(
    {
        *("__get__", "__len__", "size", "dim", "ndimension", "numel", "nelement", "stride", "element_size", "data_ptr"),
        *("is_contiguous", "is_floating_point", "is_complex", "storage_offset", "get_device", "__hash__"),
    }
)
_WRITING = frozenset(
    {"__setitem__", *(f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "div", "pow", "mod"))}
)


def default_generator(module: str) -> object:
    """The state that `seed` or `manual_seed` of that module sets."""
    if module.startswith("numpy"):
        return sys.modules["numpy"].random.mtrand._rand
    return sys.modules["torch"].default_generator if module.startswith("torch") else None


def _tensors_in(value: Any) -> list[Any]:
    if type(value) is slice:
        value = (value.start, value.stop, value.step)
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return [value] if kinds.is_torch_tensor(value) else []


def _memory(tensor: Any) -> object:
    try:
        return tensor.untyped_storage()._cdata
    except (RuntimeError, NotImplementedError):
        return id(tensor)


def _layout(tensor: Any) -> tuple[object, ...]:
    return tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.data_ptr()


def _elements(tensor: Any) -> tuple[object, ...]:
    return tensor.dtype, tuple(tensor.shape), tensor.to_dense().tolist()


def _note(guards: GuardSet, kind: GuardKind, tensor: Any) -> None:
    if not guards.is_first(kind.name, tensor):
        return
    if Guard(kind, tensor).holds():
        guards.note(kind, tensor)
    elif not guards.ask(_layout if kind is GuardKind.Layout else _elements, tensor):  # As on a GPU.
        guards.use_once()


def note_handed_over(guards: GuardSet, tensor: Any) -> None:
    """Some functions, such as `Parameter`, make another tensor of the same memory without reporting it."""
    with guards.muted():
        guards.done["memory", _memory(tensor)] = tensor


def _is_outside(guards: GuardSet, tensor: Any) -> bool:
    if guards.is_outside(tensor):
        return True
    original = guards.done.get(("memory", _memory(tensor)))
    if original is not None:
        _note(guards, GuardKind.Layout, original)
    return original is not None


def _run(guards: GuardSet, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    torch, name = sys.modules["torch"], getattr(function, "__name__", "")
    outside = [each for each in _tensors_in((*arguments, *keywords.values())) if _is_outside(guards, each)]
    state = None if name in _METADATA else torch.default_generator.get_state()
    result = function(*arguments, **keywords)
    results = _tensors_in(result)
    if name in _METADATA and (not results or function == torch.Tensor.grad.__get__):
        call = functools.partial(function, **keywords) if keywords else function
        if outside and not guards.note_computed(GuardKind.Result, call, arguments, result):
            guards.use_once()
        return result
    is_drawn = state is not None and not torch.equal(state, torch.default_generator.get_state())
    is_drawn |= any(each.device.type != "cpu" for each in results) and name.startswith(("rand", "normal", "uniform"))
    if is_drawn and not guards.was_reset(torch.default_generator) and keywords.get("generator") is None:
        guards.refuse("this draws a random number")
    if any(each.is_floating_point() for each in results):
        guards.note(GuardKind.Result, torch.get_default_dtype, (), torch.get_default_dtype())
    writes = name in _WRITING or (name.endswith("_") and not name.endswith("__"))
    if writes and any(each is arguments[0] for each in outside):
        guards.use_once()
    for tensor in outside:
        views = [each for each in results if _memory(each) == _memory(tensor)]
        guards.mark(tuple(views))
        is_view = bool(views) and len(views) == len(results) and not writes
        _note(guards, GuardKind.Layout if is_view else GuardKind.Elements, tensor)
    return result


@functools.cache
def _mode_class() -> Any:
    class Mode(sys.modules["torch"].overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, _: object, arguments: Any = (), keywords: Any = None) -> Any:
            keywords = keywords or {}
            if not context.active():
                return function(*arguments, **keywords)
            factories, given = context.state(Factories), (*arguments, *keywords.values())
            operands = _tensors_in(given)
            if has_recorded_value(given) or (not operands and factories.is_recorded_here()):
                return pytorch.spelling().call(function, arguments, keywords)
            guards = current()
            with grad_mode().as_caller() if operands else contextlib.nullcontext():
                result = _run(guards, function, arguments, keywords) if guards else function(*arguments, **keywords)
            factories.note(operands, _tensors_in(result))
            return result

    return Mode


@contextlib.contextmanager
def watching() -> Iterator[None]:
    torch: Any = sys.modules.get("torch")
    if not hasattr(torch, "overrides"):
        yield
        return
    # Inside an operator's implementation, PyTorch may have turned these reports off.
    with torch._C._EnableTorchFunction(), _mode_class()():
        yield
