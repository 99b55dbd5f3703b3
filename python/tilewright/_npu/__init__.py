"""The emulated NPU of `tilewright run`, as the rest of the project sees it.

`packages/` is on `sys.path` only under that command. It has `torch_npu`, which compiles the device in `backend/`.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from tilewright import _core

PACKAGES = str(Path(__file__).with_name("packages"))
_STARTUP = str(Path(__file__).with_name("startup"))
_CHIP = "_TILEWRIGHT_SIMULATES"


class CapturingGraph(Protocol):
    def capture_launch(self, action: Callable[[_core.Call], bool], call: _core.Call) -> bool:
        """Runs the launch, and has each replay run it again."""

    def capture_function(
        self, function: Callable[[Sequence[Any]], list[Any]], arguments: Sequence[Any], written: Sequence[int]
    ) -> list[Any]:
        """The same for a function that returns new tensors. `written` has the positions of those that it changes."""


def capturing_graph() -> CapturingGraph | None:
    """The graph that the current stream's work goes to. `torch_npu` replaces this function."""
    return None


def environment(chip: str | None) -> dict[str, str]:
    """For a Python that is to have the device. `startup/sitecustomize.py` takes our folders off `PYTHONPATH` again."""
    given = [os.environ["PYTHONPATH"]] if os.environ.get("PYTHONPATH") else []
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([_STARTUP, PACKAGES, *given]),
        "TILE_FWK_DEVICE_ID": os.environ.get("TILE_FWK_DEVICE_ID") or "0",
        _CHIP: chip or "",
    }


def is_emulated() -> bool:
    """The workers of multiprocessing and of pytest-xdist get their parent's `sys.path`, and other programs do not."""
    return _CHIP in os.environ and PACKAGES in sys.path


def simulated_chip() -> str | None:
    """What `--simulate` named."""
    return os.environ[_CHIP] or None if is_emulated() else None


def must_see_each_launch() -> bool:
    """If so, a replay of `pypto.capture` is no substitute for its launches."""
    return simulated_chip() is not None or capturing_graph() is not None


def autoload() -> None:
    """PyTorch calls it at the end of its own import, as it does for the real `torch_npu`."""
    importlib.import_module("torch_npu")
