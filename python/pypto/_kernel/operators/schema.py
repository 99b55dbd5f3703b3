"""An operator's function, as `torch.library` wants it."""

from __future__ import annotations

import collections.abc
import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from tilewright import UnsupportedError
from tilewright._caller import fail

_GENERICS: dict[Any, Any] = {
    types.UnionType: typing.Union,
    typing.Union: typing.Union,
    list: typing.List,  # noqa: UP006
    tuple: typing.Tuple,  # noqa: UP006
    collections.abc.Sequence: typing.Sequence,
}


def _spelled_with_typing(annotation: Any) -> Any:
    """PyTorch 2.6 knows `Optional[List[int]]`, but not `list[int] | None`."""
    generic = _GENERICS.get(typing.get_origin(annotation))
    if generic is None:
        return None if annotation is type(None) else annotation
    members = tuple(map(_spelled_with_typing, typing.get_args(annotation)))
    return generic[members if len(members) > 1 else members[0]] if members else annotation


def refuse_onnx(name: str) -> None:
    onnx = sys.modules.get("torch.onnx")
    if onnx is not None and onnx.is_in_onnx_export():
        fail(UnsupportedError, f"the operator {name} writes an argument, which an export to ONNX would leave out")


def implementation_of(name: str, function: Callable[..., Any], writes: bool) -> Callable[..., Any]:
    """What runs once autograd has seen a call, with annotations that each release can read."""
    no_grad = sys.modules["torch"].no_grad

    @functools.wraps(function)
    def implementation(*args: Any, **kwargs: Any) -> Any:
        if writes:
            refuse_onnx(name)
        with no_grad():
            return function(*args, **kwargs)

    signature = inspect.signature(function, eval_str=True)
    vars(implementation)["__signature__"] = signature.replace(
        parameters=[
            each.replace(annotation=_spelled_with_typing(each.annotation)) for each in signature.parameters.values()
        ],
        return_annotation=_spelled_with_typing(signature.return_annotation),
    )
    return implementation
