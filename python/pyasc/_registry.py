"""The operators that this process has loaded."""

from __future__ import annotations

import os
from pathlib import Path

from pypto._kernel.export.saving import checked_name
from tilewright import KernelValueError
from tilewright._caller import fail, warn
from tilewright._export import description
from tilewright._export.loading import ExportedOperator

registered: dict[str, ExportedOperator] = {}


class OpRegistry:
    """Every instance is a view of the one registry of this process."""

    def register(
        self,
        op_name: str,
        op_lib_path: str | os.PathLike[str],
        op_desc_path: str | os.PathLike[str],
        framework: str = "pytorch",
    ) -> ExportedOperator:
        """Loads a compiled operator, after which `pyasc.torch` has a module of that name. It needs no compiler.

        The result is a function that takes any array that has `__dlpack__`, which is how other frameworks reach it.
        """
        described, binary = description.read(Path(op_desc_path).expanduser(), Path(op_lib_path).expanduser())
        if described["operator"] != checked_name(op_name):
            fail(KernelValueError, f"{op_desc_path} describes the operator '{described['operator']}', not '{op_name}'")
        registered[op_name] = ExportedOperator(described, binary)
        if str(framework).lower() not in ("pytorch", "torch"):
            warn(
                f"only PyTorch gets a module. {framework} reaches '{op_name}' through DLPack: call the function that "
                "`register` returns on its arrays. That gives no gradients"
            )
        return registered[op_name]
