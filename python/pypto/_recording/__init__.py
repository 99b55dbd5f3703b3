"""Runs a kernel's Python body once, to record it as a program."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from pypto._recording.interface import (
    ABSENT,
    Argument,
    ConstantArgument,
    FloatArgument,
    IntegerArgument,
    Read,
    Recording,
    ResultSlot,
    TensorArgument,
)

__all__ = [
    "ABSENT",
    "Argument",
    "ConstantArgument",
    "FloatArgument",
    "IntegerArgument",
    "Read",
    "Recording",
    "ResultSlot",
    "TensorArgument",
    "record",
]


def record(function: Callable[..., object], arguments: Mapping[str, Argument]) -> Recording:
    """Records `function`. `arguments` describes each of its parameters, in order."""
    # The recorder needs Tensor, whose module needs this package's context.
    from pypto._recording import recorder

    return recorder.record(function, arguments)
