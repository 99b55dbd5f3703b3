"""Routing in plain PyTorch, and a comparison that excuses near ties."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from ..._checking import assert_matches

Routes = tuple[torch.Tensor, torch.Tensor]

# Scores lie between 0 and 1, and those that come from long sums are good to about this.
NEAR_TIE = 1e-5


def _stable_top(values: torch.Tensor, count: int) -> torch.Tensor:
    return values.argsort(dim=-1, descending=True, stable=True)[:, :count]


def _any_top(values: torch.Tensor, count: int) -> torch.Tensor:
    return values.topk(count).indices


@dataclass(frozen=True)
class Router:
    scores: torch.Tensor
    bias: torch.Tensor | None
    k: int
    groups: int
    kept_groups: int
    renormalise: bool = True
    scale: float = 1.0
    group_top_k: int = 2

    def _grouped(self) -> torch.Tensor:
        biased = self.scores if self.bias is None else self.scores + self.bias.float()
        return biased.unflatten(-1, (self.groups, -1))

    def _group_scores(self, grouped: torch.Tensor) -> torch.Tensor:
        return grouped.topk(min(self.group_top_k, grouped.shape[-1])).values.sum(-1)

    def _candidates(self, top: Any) -> torch.Tensor:
        grouped = self._grouped()
        if self.kept_groups < self.groups:
            group_scores = self._group_scores(grouped)
            dropped = torch.ones_like(group_scores, dtype=torch.bool).scatter_(
                1, top(group_scores, self.kept_groups), False
            )
            grouped = grouped.masked_fill(dropped[..., None], -math.inf)
        return grouped.flatten(1)

    def routes(self, stable: bool = True) -> Routes:
        """Without `stable` it is quicker, and ties go either way."""
        top = _stable_top if stable else _any_top
        ids = top(self._candidates(top), self.k)
        return self._weights(ids), ids.int()

    def _weights(self, ids: torch.Tensor) -> torch.Tensor:
        weights = self.scores.gather(1, ids)
        if self.renormalise:
            weights = weights / (weights.sum(-1, keepdim=True) + 1e-20)
        return weights * self.scale

    def compare(self, actual: Routes, expected: Routes) -> None:
        """A token may get other experts, or another order, only if some step of its choice was nearly a tie."""
        best_groups = self._group_scores(self._grouped()).sort(descending=True).values
        best_experts = self._candidates(_stable_top).sort(descending=True).values
        borders = best_groups[:, self.kept_groups - 1 : self.kept_groups + 1], best_experts[:, : self.k + 1]
        close = (torch.cat([each.diff() for each in borders], 1).abs() < NEAR_TIE).any(1)
        held = ~(close & (actual[1] != expected[1]).any(1))
        assert_matches(actual[1][held], expected[1][held], what="ids")
        assert_matches(actual[0][held], expected[0][held], NEAR_TIE, "weights")
        # Whichever way a tie goes, the experts exist and differ, and have their own weights.
        ids = actual[1].long()
        if ((ids < 0) | (ids >= self.scores.shape[1])).any() or (ids.sort().values.diff() == 0).any():
            raise AssertionError("a token has an expert twice, or one that does not exist")
        assert_matches(actual[0], self._weights(ids).to(expected[0].dtype), NEAR_TIE, "the weights of the chosen ids")
