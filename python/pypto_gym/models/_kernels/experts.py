"""A mixture of experts."""

from typing import Any

import pypto
from pypto import DT_FP32, DT_INT32, SymbolicScalar, Tensor

from ..._tiles.annotations import Fixed, Rows
from ..._tiles.numbers import quantise_int8
from ..._tiles.routing import Rule, route
from .dense import activated, project


@pypto.frontend.jit
def choose(x: Rows, weight: Fixed, scoring: str, rule: Rule, scale: float, bias: Fixed = None) -> Any:
    """Each token's weights and experts."""
    logits = project(x, weight)
    weights, ids = (pypto.tensor([x.shape[0], rule.k], dtype) for dtype in (DT_FP32, DT_INT32))
    route(pypto.softmax(logits, -1) if scoring == "softmax" else pypto.sigmoid(logits), bias, rule, scale, weights, ids)
    return weights, ids


def _matrix(stack: Tensor, scales: Tensor | None, expert: Any, as_int8: bool) -> tuple[Tensor, Tensor | None]:
    """One expert's weights and scales. With no int8 copy to read, only the experts that are used are rounded."""
    if scales is not None:
        return stack[expert], scales[expert]
    if not as_int8:
        return stack[expert], None
    codes, scale = quantise_int8(stack[expert])
    return codes, scale[:, 0]


@pypto.frontend.jit
def consult(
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
    """The weighted sum of the experts' answers, in FP32. Only the experts that are held here take part.

    An expert's weights are read once for all of its tokens, and not at all if it has none.
    """
    tokens, k = ids.shape
    experts, width, inner = down.shape
    wanted = pypto.reshape(ids, [tokens * k]) - first_expert
    order = pypto.argsort(wanted, 0, descending=False)
    starts = pypto.cast(pypto.sum(wanted < pypto.arange(experts + 1)[:, None], 1), DT_INT32)
    busy = pypto.arange(experts)[starts[1:] > starts[:experts]]
    answers = pypto.tensor([tokens * k, width], x.dtype)
    for turn in pypto.loop(busy.shape[0]):
        expert = busy[turn]
        rows = slice(starts[expert], starts[expert + 1])
        both = project(pypto.index_select(x, 0, order[rows] // k), *_matrix(gate_up, gate_up_scale, expert, as_int8))
        hidden = pypto.cast(activated(both[:, :inner], activation) * both[:, inner:], x.dtype)
        answers[rows] = project(hidden, *_matrix(down, down_scale, expert, as_int8))
    places = pypto.reshape(pypto.argsort(order, 0, descending=False), [tokens, k])
    return pypto.sum(pypto.index_select(answers, 0, places) * weights[:, :, None], 1)
