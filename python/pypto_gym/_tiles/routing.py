"""The choice of each token's experts, which all the routers share."""

import math
from typing import Any, NamedTuple

import torch

import pypto
from pypto import Tensor

from .._arguments import require
from .numbers import wide


class Rule(NamedTuple):
    """A constant of a kernel. A group is worth the sum of its `leaders` best scores."""

    k: int
    groups: int
    kept_groups: int
    renormalise: bool = True
    leaders: int = 2


def new_routes(like: torch.Tensor, experts: int, rule: Rule, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    """Checks the rule, and allocates the weights and the ids for the rows of `like`."""
    require(rule.groups > 0 and experts % rule.groups == 0, "'groups' must divide the number of experts")
    require(0 < rule.kept_groups <= rule.groups, "'kept_groups' must be from 1 to 'groups'")
    candidates = experts // rule.groups * rule.kept_groups
    require(0 < rule.k <= candidates, "'k' must be from 1 to the number of experts in the kept groups")
    shape = like.shape[0], rule.k
    return like.new_empty(shape, dtype=dtype), like.new_empty(shape, dtype=torch.int32)


def group_worth(grouped: Tensor, leaders: int) -> Tensor:
    best = pypto.amax(grouped, -1, keepdim=True)
    if leaders == 1 or grouped.shape[-1] == 1:
        return best[..., 0]
    # A few reductions are much quicker than a sort of each group.
    ahead = grouped == best
    tied = pypto.sum(pypto.where(ahead, 1.0, 0.0), -1) > 1
    return best[..., 0] + pypto.where(tied, best[..., 0], pypto.amax(pypto.where(ahead, -math.inf, grouped), -1))


def in_best_groups(biased: Tensor, rule: Rule) -> Tensor:
    tokens, experts = biased.shape
    grouped = pypto.reshape(biased, [tokens, rule.groups, experts // rule.groups])
    worth, position = group_worth(grouped, rule.leaders), pypto.arange(rule.groups)
    own, other = worth[:, None, :], worth[:, :, None]
    beaten = (other > own) | ((other == own) & (position[:, None] < position))
    rank = pypto.sum(pypto.where(beaten, 1.0, 0.0), 1)
    return pypto.reshape(pypto.where(rank[:, :, None] < rule.kept_groups, grouped, -math.inf), [tokens, experts])


def route(scores: Tensor, bias: Tensor | None, rule: Rule, scale: Any, weights: Tensor, ids: Tensor) -> None:
    """The bias sways the choice, but is no part of the weights."""
    biased = scores if bias is None else scores + wide(bias)
    if rule.kept_groups < rule.groups:
        biased = in_best_groups(biased, rule)
    _, chosen = pypto.topk(biased, rule.k)
    picked = pypto.gather(scores, 1, chosen)
    if rule.renormalise:
        picked = picked / (pypto.sum(picked, -1, keepdim=True) + 1e-20)
    weights[:] = picked * scale
    ids[:] = chosen
