"""Runs a kernel's Python body once, to record it as a program."""

from pypto._recording.interface import (
    ABSENT,
    Argument,
    ConstantArgument,
    ContainerArgument,
    FloatArgument,
    IntegerArgument,
    Read,
    Recording,
    ResultSlot,
    TensorArgument,
    flattened,
    run_time_arguments,
)
from pypto._recording.recorder import record, record_body

__all__ = [
    "ABSENT",
    "Argument",
    "ConstantArgument",
    "ContainerArgument",
    "FloatArgument",
    "IntegerArgument",
    "Read",
    "Recording",
    "ResultSlot",
    "TensorArgument",
    "flattened",
    "record",
    "record_body",
    "run_time_arguments",
]
