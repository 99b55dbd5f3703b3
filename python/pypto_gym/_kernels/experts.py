"""The experts of a mixture, as a grouped matmul over rows that are sorted by expert.

No token is dropped or padded, as in Gale et al., "MegaBlocks" (2022).
"""

from collections.abc import Callable
from typing import Any

import pypto
from pypto import DT_INT32, SymbolicScalar, Tensor

from .annotations import Fixed, Rows
from .linear import project
from .mlp import glu
from .quantisation import quantise_weight
from .tensors import halves


def _project(x: Tensor, stack: Tensor, scales: Tensor | None, expert: Any, as_int8: bool) -> Tensor:
    """With no int8 copy to read, only the experts that are used are rounded."""
    if scales is not None:
        return project(x, stack[expert].T, scale=scales[expert])
    weight, scale = quantise_weight(stack[expert]) if as_int8 else (stack[expert], None)
    return project(x, weight.T, scale=scale)


def grouped_mlp(
    read_rows: Callable[[slice], Tensor],
    starts: Tensor,
    gate_up: Tensor,
    down: Tensor,
    out: Tensor,
    activation: str = "silu",
    scales: tuple[Tensor | None, Tensor | None] = (None, None),
    as_int8: bool = False,
) -> None:
    """Expert `e` takes the rows `starts[e]:starts[e + 1]`. Its weights are read once, and not at all if it has none.

    The weights are [expert, outputs, inputs].
    """
    experts = down.shape[0]
    active = pypto.arange(experts)[starts[1 : experts + 1] > starts[:experts]]
    for index in pypto.loop(active.shape[0]):
        expert = active[index]
        rows = slice(starts[expert], starts[expert + 1])
        x = read_rows(rows)
        hidden = glu(*halves(_project(x, gate_up, scales[0], expert, as_int8)), activation)
        out[rows] = _project(pypto.cast(hidden, x.dtype), down, scales[1], expert, as_int8)


@pypto.frontend.jit
def mixture_of_experts(
    x: Rows,
    weights: Rows,
    ids: Rows,
    first_expert: SymbolicScalar,
    activation: str,
    as_int8: bool,
    gate_up: Fixed,
    gate_up_scale: Fixed = None,
    down: Fixed = None,
    down_scale: Fixed = None,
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
    grouped_mlp(read_rows, starts, gate_up, down, outputs, activation, (gate_up_scale, down_scale), as_int8)
    places = pypto.reshape(pypto.argsort(order, 0, descending=False), [tokens, k])
    return pypto.sum(pypto.index_select(outputs, 0, places) * weights[:, :, None], 1)
