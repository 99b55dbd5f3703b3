"""A loaded operator as a PyTorch module, with its derivative."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import torch

from tilewright import KernelTypeError, KernelValueError, ShapeError, UnsupportedError
from tilewright._caller import fail
from tilewright._export.description import encode_value
from tilewright._export.loading import ExportedOperator

from ._foreign import refuse_unseen
from ._methods import outputs_of


def _is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def _leaving_inputs(operator: ExportedOperator, arguments: Sequence[Any]) -> Any:
    """Calls `forward`, which is given a copy of the first input if it writes that."""
    forward = operator.functions["forward"]
    first = next(at for at, each in enumerate(arguments) if _is_tensor(each))
    return forward(
        *(each.clone() if at == first and at in forward._written else each for at, each in enumerate(arguments))
    )


class _Differentiable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, operator: ExportedOperator, *arguments: Any) -> Any:
        saved = [arguments[at] for at in operator._described["backward_inputs"]]
        context.save_for_backward(*filter(_is_tensor, saved))
        context.numbers = [None if _is_tensor(each) else each for each in saved]
        context.operator = operator
        context.forms = [(each.shape, each.dtype, each.device) if _is_tensor(each) else None for each in arguments]
        returned = _leaving_inputs(operator, arguments)
        context.mark_non_differentiable(*(each for each in outputs_of(returned) if not each.is_floating_point()))
        return returned

    @staticmethod
    def jvp(context: Any, *_tangents: Any) -> NoReturn:
        fail(UnsupportedError, f"'{context.operator.name}' has no forward-mode derivative")

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        """The library's function refuses a second derivative itself."""
        operator, tensors = context.operator, iter(context.saved_tensors)
        saved = [next(tensors) if number is None else number for number in context.numbers]
        if "derived" in operator._described:
            return None, *_derived_gradients(operator, context.forms, saved, gradients)
        backward, arguments = operator.functions["backward"], [*gradients, *saved]
        results = iter(
            outputs_of(
                backward(*(each.clone() if at in backward._written else each for at, each in enumerate(arguments)))
            )
        )
        return (None, *(form and next(results) for form in context.forms))


def _derived_gradients(
    operator: ExportedOperator, forms: Sequence[Any], saved: Sequence[Any], gradients: Sequence[Any]
) -> list[Any]:
    derived, known = operator._described["derived"], dict(zip(operator._described["backward_inputs"], saved))
    # Of the other inputs it reads only the shapes.
    inputs = [
        known[at] if at in known else torch.empty(form[0], dtype=form[1], device=form[2])
        for at, form in enumerate(forms)
    ]
    if derived["seeded"]:
        found = operator.functions["derived_backward"](*inputs, *(gradients[at] for at in derived["seeded"]))
    else:
        found = [torch.zeros_like(inputs[at]) for at in derived["wanted"]]
    return [*map(dict(zip(derived["wanted"], found)).get, range(len(inputs)))]


def _stored_in(target: Any, returned: Any) -> Any:
    first, *others = outputs_of(returned)
    if first.shape != target.shape or first.dtype != target.dtype:
        fail(ShapeError, f"inplace needs a result like the first input, but it is {first.dtype} {list(first.shape)}")
    target.copy_(first)
    return (target, *others) if others else target


def _call(operator: ExportedOperator, arguments: list[Any], inplace: bool) -> Any:
    forward = operator.functions["forward"]
    tensors = [at for at, each in enumerate(arguments) if _is_tensor(each)]
    if not tensors:
        fail(KernelTypeError, f"the module '{operator.name}' takes PyTorch tensors")
    refuse_unseen(f"the module '{operator.name}'", [arguments[at] for at in tensors])
    first, target = tensors[0], arguments[tensors[0]]
    if operator._described.get("broadcasts") and any(arguments[at].shape != target.shape for at in tensors):
        for at, tensor in zip(tensors, torch.broadcast_tensors(*(arguments[at] for at in tensors))):
            arguments[at] = tensor
    returns_target = [{"slot": first}] == forward._described["returns"].get("tuple", [forward._described["returns"]])[
        :1
    ]

    if (
        "backward_inputs" in operator._described
        and torch.is_grad_enabled()
        and any(arguments[at].requires_grad for at in tensors)
    ):
        if forward._written not in ([], [first] * returns_target):
            fail(
                UnsupportedError,
                f"'{operator.name}' has no derivative, since it writes an input that it does not return",
            )
        if not inplace:
            return _Differentiable.apply(operator, *arguments)
        arguments[first] = arguments[first].clone()  # `backward` takes the input as it was.
        return _stored_in(target, _Differentiable.apply(operator, *arguments))
    if not inplace:
        return _leaving_inputs(operator, arguments)
    if first in forward._written:
        return forward(*arguments)
    # Its code takes no other input to be the one that it writes.
    if (
        "forward_inplace" in operator.functions
        and arguments[first] is target
        and not any(_shares_memory(target, arguments[at]) for at in tensors[1:])
    ):
        return operator.functions["forward_inplace"](*arguments)
    return _stored_in(target, forward(*arguments))


def _shares_memory(a: Any, b: Any) -> bool:
    return bool(a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr())


def module_class(operator: ExportedOperator) -> type:
    if "forward" not in operator.functions:
        fail(UnsupportedError, f"'{operator.name}' is a kernel, and no operator class. Open it with tilewright.load")
    compiled = operator._described["attributes"]
    function = operator.functions["forward"]
    writes_first = [parameter["kind"] for parameter in function._given].index("tensor") in function._written

    class Module(torch.nn.Module):  # type: ignore[misc]
        """With `inplace`, the first output replaces the first input. Other attributes must be as they were compiled."""

        def __init__(self, inplace: bool = writes_first, **attributes: Any) -> None:
            super().__init__()
            self.inplace = inplace
            for key, value in attributes.items():
                if key not in compiled or encode_value(value) != compiled[key]:
                    fail(KernelValueError, f"'{operator.name}' was compiled with {compiled}, and not {key}={value!r}")

        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return _call(operator, function._bind(args, kwargs), self.inplace)

        def extra_repr(self) -> str:
            return ", ".join(f"{key}={value!r}" for key, value in {**compiled, "inplace": self.inplace}.items())

    Module.__name__ = Module.__qualname__ = operator.name
    Module.__module__ = "pyasc.torch"
    return Module
