"""Steers gradients. Nothing here changes a result, or costs anything in the forward code."""

from __future__ import annotations

from collections.abc import Callable

from .core import Tensor, builder, is_float, value_of, wrap


def detach(input: Tensor) -> Tensor:
    """The same values, through which no gradient passes."""
    value = builder().detach(value_of(input), None)
    # As with a slice, a write to it is an error if nothing reads it afterwards.
    builder().expect_read(value)
    return wrap(value)


def with_gradient_of(value: Tensor, surrogate: Tensor) -> Tensor:
    """The value, whose gradient is taken as if it were the surrogate. That is valid at least as far as the value."""
    if not is_float(value) or not is_float(surrogate):
        return value
    return wrap(builder().detach(value._value, surrogate._value))


def with_backward(value: Tensor, input: Tensor, backward: Callable[[Tensor], Tensor]) -> Tensor:
    """The value, from whose gradient `backward` makes the input's.

    It suits code with run-time checks, which a surrogate would leave in the forward code.
    """
    current = builder()
    if not is_float(value) or not is_float(input) or current.gradients_are_stopped:
        return value
    source, kept = current.clone(input._value), current.detach(value._value, None)
    [grad] = current.open_gradient_rule([kept])
    current.backpropagate(backward(wrap(grad))._value, source)
    current.close_construct()
    return wrap(current.clone(kept))
