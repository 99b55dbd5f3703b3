"""What `Kernel.compile` returns."""

from __future__ import annotations

from dataclasses import dataclass, field

from tilewright import _core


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

    @staticmethod
    def _of(name: str, target: str, call: _core.Call) -> CompiledKernel:
        graphs = call.lower()
        call.compile()
        return CompiledKernel(name, target, graphs[-1].emit(), stage_texts(graphs))


def stage_texts(graphs: list[_core.Graph]) -> dict[str, str]:
    # The first passes still leave a recorded graph, but that name is for what the user wrote.
    stages = {graph.stage.name.lower(): graph for graph in graphs} | {"recorded": graphs[0]}
    return {stage: graph.text for stage, graph in stages.items()}
