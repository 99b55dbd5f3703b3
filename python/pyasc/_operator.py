"""The decorator that makes a class an operator."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from pypto._kernel.export.saving import checked_name
from pypto._recording import hooks
from pypto._session import context
from tilewright import KernelTypeError
from tilewright._caller import fail

from ._arrays import call_on_tensors
from ._compiling import CompiledOperator, compile_op
from ._config import CompileConfig

_Class = TypeVar("_Class", bound=type)


def _taking_arrays(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        if context.active():
            return hooks.callee(method)(*args, **kwargs)

        def by_position(*given: Any) -> Any:
            return method(*given[: len(args)], **dict(zip(kwargs, given[len(args) :])))

        return call_on_tensors(method.__qualname__, by_position, [*args, *kwargs.values()])

    return call


class Operator:
    """A class need not derive from this to be an operator."""

    @staticmethod
    def register(name: str) -> Callable[[_Class], _Class]:
        """Names an operator class: one with `forward`, and maybe `backward`, `infer_shape`, `infer_dtype`, `get_attrs`.

        Its `forward` and `backward` then also run eagerly on PyTorch tensors and NumPy arrays.
        """
        if not isinstance(name, str):
            fail(KernelTypeError, 'Operator.register takes a name, as in @Operator.register("MyOp")')
        checked_name(name)

        def decorate(operator: _Class) -> _Class:
            if not isinstance(operator, type) or not callable(getattr(operator, "forward", None)):
                fail(KernelTypeError, f"the operator '{name}' must be a class that has a method `forward`")
            for key in ("forward", "backward"):
                if inspect.isfunction(vars(operator).get(key)):
                    setattr(operator, key, _taking_arrays(vars(operator)[key]))
            operator._operator_name = name  # type: ignore[attr-defined]
            return operator

        return decorate

    @staticmethod
    def compile(op: Any, config: CompileConfig | None = None) -> CompiledOperator:
        """The same as `compile_op`."""
        return compile_op(op, config)
