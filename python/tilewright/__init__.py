"""A compiler for fused AI operators."""

from ._errors import (
    CheckError,
    Error,
    InternalError,
    KernelIndexError,
    KernelMemoryError,
    KernelTypeError,
    KernelValueError,
    KernelWarning,
    KernelZeroDivisionError,
    ShapeError,
    SimulationError,
    ToolchainError,
    UnsupportedError,
)

__all__ = [
    "CheckError",
    "Error",
    "InternalError",
    "KernelIndexError",
    "KernelMemoryError",
    "KernelTypeError",
    "KernelValueError",
    "KernelWarning",
    "KernelZeroDivisionError",
    "ShapeError",
    "SimulationError",
    "ToolchainError",
    "UnsupportedError",
]
