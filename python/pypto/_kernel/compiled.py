"""What `Kernel.compile` returns."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tilewright import _core

from .export import files, saving


@dataclass(frozen=True)
class CompiledKernel:
    """A kernel as compiled for one kind of call.

    Attributes:
        name: The kernel's name.
        target: What it was compiled for.
        source: The generated C++.
        graphs: The printed program at the end of each stage: "recorded", "tensor", "tile", "block" and "execute".
    """

    name: str
    target: str
    source: str = field(repr=False)
    graphs: dict[str, str] = field(repr=False)


@dataclass(frozen=True)
class CpuKernel(CompiledKernel):
    """A kernel as compiled for the CPU."""

    _function: saving.Function = field(repr=False, compare=False)

    @staticmethod
    def _of(name: str, target: str, call: _core.Call) -> CpuKernel:
        graphs = call.lower()
        call.compile()
        calling = call.notes.calling
        function = saving.Function("run", calling, [saving.completed(_core.Overload.of_call(call), calling)])
        return CpuKernel(name, target, graphs[-1].emit(), stage_texts(graphs), function)

    def save(
        self, folder: str | os.PathLike[str], *, name: str | None = None, isas: str | Sequence[str] | None = None
    ) -> Path:
        """Writes `libNAME.so`, `NAME.h` and `NAME.json`: a library with a C interface, which `tilewright.load` opens.

        Args:
            folder: It is made if need be. An earlier export of that name is replaced, once the new one is whole.
            name: By default the kernel's.
            isas: By default this processor's best. The library runs the best of them that it can.
        """
        path = Path(folder).expanduser()
        files.replace_all(path, saving.build(self.name if name is None else name, [self._function], isas))
        return path


def stage_texts(graphs: list[_core.Graph]) -> dict[str, str]:
    # The first passes still leave a recorded graph, but that name is for what the user wrote.
    stages = {graph.stage.name.lower(): graph for graph in graphs} | {"recorded": graphs[0]}
    return {stage: graph.text for stage, graph in stages.items()}
