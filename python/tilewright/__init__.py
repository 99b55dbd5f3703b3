"""A compiler for fused AI operators."""

from pathlib import Path as _Path
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from ._backend.explaining import explain
    from ._export.loading import load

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
    "cmake_dir",
    "explain",
    "load",
]


def cmake_dir() -> _Path:
    """What to set `Tilewright_DIR` to, for `find_package(Tilewright)`."""
    return _Path(__file__).parent / "lib" / "cmake" / "Tilewright"


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The build imports this package without the native module, and `explain` needs PyTorch too."""
        if name == "load":
            from ._export.loading import load

            return load
        if name == "explain":
            from ._backend.explaining import explain

            return explain
        raise AttributeError(f"module 'tilewright' has no attribute {name!r}")
