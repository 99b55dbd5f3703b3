"""Top-k routing of tokens to experts, limited to the best groups and with a selection bias.

The group limit is from "DeepSeek-V2" (2024), and the bias from the "DeepSeek-V3 Technical Report" (2024).
"""

import math
from typing import Any, NamedTuple

import pypto
from pypto import DT_FP32, DT_INT32, Tensor

from .annotations import Fixed, Rows
from .linear import project
from .tensors import fp32, plus


class Routing(NamedTuple):
    """A constant of a kernel. A group's score is the sum of its `group_top_k` best, which is 1 or 2."""

    k: int
    groups: int
    kept_groups: int
    renormalise: bool = True
    group_top_k: int = 2
    scoring: str = "sigmoid"
    """Or "softmax"."""


def _group_scores(grouped: Tensor, top_k: int) -> Tensor:
    best = pypto.amax(grouped, -1, keepdim=True)
    if top_k == 1 or grouped.shape[-1] == 1:
        return best[..., 0]
    # A few reductions are much quicker than a sort of each group.
    ahead = grouped == best
    tied = pypto.sum(pypto.where(ahead, 1.0, 0.0), -1) > 1
    return best[..., 0] + pypto.where(tied, best[..., 0], pypto.amax(pypto.where(ahead, -math.inf, grouped), -1))


def _in_best_groups(biased: Tensor, routing: Routing) -> Tensor:
    tokens, experts = biased.shape
    grouped = pypto.reshape(biased, [tokens, routing.groups, experts // routing.groups])
    scores, position = _group_scores(grouped, routing.group_top_k), pypto.arange(routing.groups)
    own, other = scores[:, None, :], scores[:, :, None]
    beaten = (other > own) | ((other == own) & (position[:, None] < position))
    rank = pypto.sum(pypto.where(beaten, 1.0, 0.0), 1)
    return pypto.reshape(pypto.where(rank[:, :, None] < routing.kept_groups, grouped, -math.inf), [tokens, experts])


@pypto.frontend.jit
def route(
    logits: Rows, routing: Routing, scale: float, weights: Rows, ids: Rows, bias: Fixed = None, all_scores: Rows = None
) -> None:
    """The bias sways the choice, but is no part of the weights."""
    scores = pypto.softmax(fp32(logits), -1) if routing.scoring == "softmax" else pypto.sigmoid(fp32(logits))
    if all_scores is not None:
        all_scores[:] = scores
        scores = all_scores
    biased = plus(scores, bias)
    if routing.kept_groups < routing.groups:
        biased = _in_best_groups(biased, routing)
    _, chosen = pypto.topk(biased, routing.k)
    picked = pypto.gather(scores, 1, chosen)
    if routing.renormalise:
        picked = picked / (pypto.sum(picked, -1, keepdim=True) + 1e-20)
    weights[:] = picked * scale
    ids[:] = chosen


@pypto.frontend.jit
def router(x: Rows, weight: Fixed, routing: Routing, scale: float, bias: Fixed = None, logit_bias: Fixed = None) -> Any:
    """Each token's weights and experts, from its logits `x @ weight.T + logit_bias`."""
    logits = project(x, weight.T, logit_bias)
    weights, ids = (pypto.tensor([x.shape[0], routing.k], dtype) for dtype in (DT_FP32, DT_INT32))
    route(logits, routing, scale, weights, ids, bias)
    return weights, ids
