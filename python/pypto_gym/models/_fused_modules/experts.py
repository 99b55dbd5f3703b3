"""A mixture of experts."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import nn

from ..._kernels.experts import ClampedGate, mixture_of_experts
from ..._kernels.linear import add_up
from ..._kernels.routing import Routing, router
from .._errors import Decline
from .._expert_layouts import BIASES, STACKS, is_clamped
from .._modes import narrowed
from .._packed_modules import PackedExperts
from .._rules import Builder
from .._shards import local, shard_of
from .base import rows_of, setting_of, shaped_like
from .feed_forward import FeedForward, GatedMlp
from .linear import Linear, Weight


def _require_fitting_stacks(held: nn.Module) -> None:
    gate_up, down = (local(getattr(held, name)).shape for name in STACKS)
    if is_clamped(held):
        count, hidden, width = down
        biases = [local(getattr(held, name)).shape for name in BIASES]
        fits = gate_up[1:] == (width, 2 * hidden) and biases == [(count, 2 * hidden), (count, width)]
    else:
        fits = gate_up[1:] == (2 * down[2], down[1])
    if not fits:
        raise Decline("its experts' weights are laid out in another way")


class Mixture(FeedForward):
    """A router, `gate`; `experts`, as stacked weights or as a list of gated layers; and perhaps a shared expert.

    Args:
        scoring: "softmax" or "sigmoid", of the router's logits.
        renormalise: whether a token's weights add up to 1, if the router has no `norm_topk_prob`.
        bias: the path of a tensor that sways the choice, but is no part of the weights.
        router: the name of that child.
        biased_logits: the router adds its `bias` to the logits.
        returns_weights: the module's result is followed by each token's weights of its experts.
    """

    def __init__(
        self,
        module: nn.Module,
        builder: Builder,
        *,
        scoring: str = "softmax",
        renormalise: bool = False,
        bias: str | None = None,
        router: str = "gate",
        biased_logits: bool = False,
        returns_weights: bool = False,
    ) -> None:
        super().__init__(module, builder)
        if scoring not in ("softmax", "sigmoid"):
            raise ValueError(f"scoring must be 'softmax' or 'sigmoid', not {scoring!r}")
        self._scoring, self._bias = scoring, bias
        self._known.add(bias or "")
        self._router, self._biased_logits, self._returns_weights = router, biased_logits, returns_weights
        self._read_directly(router, "weight", (bias or "").removeprefix(f"{router}."), "bias" * biased_logits)
        gate = getattr(module, router)
        if shard_of(gate.weight):
            raise Decline("its router is spread over the ranks")
        self._routing = self._routing_of(gate, renormalise)
        self._scale = float(setting_of(gate, "routed_scaling_factor", 1.0))
        self._take_experts(self._take("experts"))
        self._shared = self._optional_part(
            "shared_expert" if self._has("shared_expert") else "shared_experts", GatedMlp
        )
        self._shared_gate = self._optional_part("shared_expert_gate", Linear)

    def _take_experts(self, held: nn.Module) -> None:
        self._separate: list[GatedMlp] = []
        if isinstance(held, nn.ModuleList):
            self._separate = [self._fuse_child(each, "experts", GatedMlp) for each in held]
            self._only_launches = False
            return
        is_packed = type(held) is PackedExperts and not self._builder._rule_for(held)
        self._biases = BIASES if is_clamped(held) or (is_packed and held.has_clamped_gate) else ()
        if not is_packed:
            self._read_directly("experts", *STACKS, *self._biases)
            _require_fitting_stacks(held)
        self._activation: str | ClampedGate = (
            ClampedGate(float(held.alpha), float(held.limit)) if self._biases else self._activation_of(held.act_fn)
        )
        names = held.weight_names() if is_packed else STACKS
        self._stacks = [Weight(held, name, self._builder, is_transposed=is_clamped(held)) for name in names]
        if {stack.shard and stack.shard.dim for stack in self._stacks} not in ({None}, {0}):
            raise Decline("its experts are cut between the ranks, and not dealt out whole")
        self._only_launches &= self._stacks[0].shard is None

    def _routing_of(self, gate: nn.Module, renormalise: bool) -> Routing:
        groups, kept = setting_of(gate, "num_group"), setting_of(gate, "topk_group")
        if groups is None or kept is None or setting_of(gate, "topk_method") == "greedy":
            groups = kept = 1
        size, rest = divmod(len(gate.weight), groups)
        group_top_k = 1 if self._scoring == "softmax" else 2
        if rest or not 0 < kept <= groups or not 0 < gate.top_k <= kept * size or size < min(group_top_k, groups):
            raise Decline("its router's groups do not hold the experts that it must choose")
        renormalise = bool(setting_of(gate, "norm_topk_prob", renormalise))
        return Routing(gate.top_k, groups, kept, renormalise, group_top_k, self._scoring)

    def __call__(self, hidden_states: torch.Tensor) -> Any:
        x = rows_of(hidden_states)
        weights, ids = self._route(x)
        y = shaped_like(hidden_states, self._mix(x, weights, ids, None))
        return (y, weights.to(x.dtype)) if self._returns_weights else y

    def _run(self, x: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
        return self._mix(x, *self._route(x), residual)

    def _route(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """A softmax of the best logits alone is the whole softmax, renormalised."""
        gate = getattr(self.module, self._router)
        bias = operator.attrgetter(self._bias)(self.module) if self._bias else None
        logit_bias = gate.bias if self._biased_logits else None
        weights, ids = router(x, gate.weight, self._routing, self._scale, bias, logit_bias)
        return weights, ids

    def _mix(
        self, x: torch.Tensor, weights: torch.Tensor, ids: torch.Tensor, residual: torch.Tensor | None
    ) -> torch.Tensor:
        routed = self._one_by_one(x, weights, ids) if self._separate else self._all_at_once(x, weights, ids)
        shared, gate = (part and part._run(x) for part in (self._shared, self._shared_gate))
        return add_up(routed, x, None, shared, gate, residual)

    def _all_at_once(self, x: torch.Tensor, weights: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        *gate_up, down = (stack.operand() for stack in self._stacks)
        shard, biases = self._stacks[0].shard, tuple(local(getattr(self.module.experts, name)) for name in self._biases)
        first = shard.first if shard else 0
        routed = mixture_of_experts(narrowed(x), weights, ids, first, self._activation, gate_up, down, biases)
        return shard.add_up(routed) if shard else routed

    def _one_by_one(self, x: torch.Tensor, weights: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        routed = torch.zeros_like(x, dtype=torch.float32)
        for expert in ids.unique().tolist():
            tokens, places = torch.where(ids == expert)
            routed.index_add_(0, tokens, self._separate[expert]._run(x[tokens]) * weights[tokens, places, None])
        return routed
