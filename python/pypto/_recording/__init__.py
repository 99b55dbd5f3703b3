"""Runs a kernel's Python body once, to record it as a program."""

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
from pypto._recording.recorder import record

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
