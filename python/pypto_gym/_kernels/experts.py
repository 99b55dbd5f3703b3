"""The experts of a mixture, as a grouped matmul over rows that are sorted by expert.

No token is dropped or padded, as in Gale et al., "MegaBlocks" (2022).
"""

from collections.abc import Callable, Sequence
from typing import Any

import pypto
from pypto import DT_INT32, SymbolicScalar, Tensor

from .annotations import Rows
from .linear import project, project_all
from .mlp import glu
from .operands import Operand
from .tensors import halves


def grouped_mlp(
    read_rows: Callable[[slice], Tensor],
    starts: Tensor,
    gate_up: Sequence[Operand],
    down: Operand,
    out: Tensor,
    activation: str = "silu",
) -> None:
    """Expert `e` takes the rows `starts[e]:starts[e + 1]`. Its weights are read once, and not at all if it has none.

    The weights are stacks. `gate_up` is two of them, or one whose first half of rows is the gate.
    """
    experts = down.shape[0]
    active = pypto.arange(experts)[starts[1 : experts + 1] > starts[:experts]]
    for index in pypto.loop(active.shape[0]):
        expert = active[index]
        rows = slice(starts[expert], starts[expert + 1])
        x = read_rows(rows)
        both = project_all(x, [stack.select(expert) for stack in gate_up])
        gate, up = both if len(both) == 2 else halves(both[0])
        out[rows] = project(pypto.cast(glu(gate, up, activation), x.dtype), down.select(expert))


@pypto.frontend.jit
def mixture_of_experts(
    x: Rows,
    weights: Rows,
    ids: Rows,
    first_expert: SymbolicScalar,
    activation: str,
    gate_up: Any,
    down: Any,
) -> Any:
    """Each token's weighted sum of its experts' outputs, in FP32. Only the experts that are held here take part."""
    tokens, k = ids.shape
    experts, width, _ = down.shape
    local_ids = pypto.reshape(ids, [tokens * k]) - first_expert
    order = pypto.argsort(local_ids, 0, descending=False)
    starts = pypto.cast(pypto.sum(local_ids < pypto.arange(experts + 1)[:, None], 1), DT_INT32)

    def read_rows(rows: slice) -> Tensor:
        return pypto.index_select(x, 0, order[rows] // k)

    outputs = pypto.tensor([tokens * k, width], x.dtype)
    grouped_mlp(read_rows, starts, gate_up, down, outputs, activation)
    places = pypto.reshape(pypto.argsort(order, 0, descending=False), [tokens, k])
    return pypto.sum(pypto.index_select(outputs, 0, places) * weights[:, :, None], 1)
