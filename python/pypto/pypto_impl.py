"""What PyPTO's programs take from its native module."""

from dataclasses import dataclass

from tilewright import _core

__all__ = ["GetCompilerMonitorTotalElapsed", "TileL0Info", "TileL1Info"]


def GetCompilerMonitorTotalElapsed() -> float:
    """The seconds that this process has spent on compiling kernels, or on fetching them from the cache."""
    return _core.seconds_compiling()


@dataclass
class TileL1Info:
    """The part of a convolution's input, output and weight that Ascend keeps in L1 at once."""

    tileHin: int = 0
    tileHout: int = 0
    tileWin: int = 0
    tileWout: int = 0
    tileCinFmap: int = 0
    tileCinWeight: int = 0
    tileN: int = 0
    tileBatch: int = 0


@dataclass
class TileL0Info:
    """The part of an L1 tile that Ascend multiplies at once."""

    tileH: int = 0
    tileW: int = 0
    tileK: int = 0
    tileN: int = 0
