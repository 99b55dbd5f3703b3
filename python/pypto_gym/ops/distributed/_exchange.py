"""Expert parallelism: tokens travel to the ranks that hold their experts, and the results travel back."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

import pypto
from pypto import DT_INT32
from tilewright import Error

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.tensors import fp32, prefix_sums
from .._arguments import FLOATS, INDICES, match, require
from .._results import new_result

REFUSED = -1


@pypto.frontend.jit
def sort_by_expert(x: Rows, ids: Rows, rows: Rows, places: Rows, counts: Fixed) -> None:
    """A counting sort, so an expert's tokens keep their order."""
    chosen, experts = pypto.reshape(ids, [-1]), counts.shape[0]
    pypto.check((chosen >= 0) & (chosen < experts), "an expert id is out of range")
    ones = pypto.full(chosen.shape, 1, DT_INT32)
    counts[:] = pypto.index_add(pypto.full([experts], 0, DT_INT32), 0, chosen, ones)
    free = prefix_sums(counts)
    for choice in pypto.loop(chosen.shape[0]):
        expert = chosen[choice]
        places[choice] = free[expert]
        free[expert] = free[expert] + 1
    for choice in pypto.loop(chosen.shape[0]):
        rows[places[choice]] = x[choice // ids.shape[1]]


@pypto.frontend.jit
def regroup(rows: Rows, counts: Fixed, regrouped: Rows, starts: Fixed = None) -> None:
    """`counts[a, b]` is the length of a run of rows. Runs in the order of `(a, b)` are put in the order of `(b, a)`."""
    outer, inner = counts.shape
    sources, targets = prefix_sums(pypto.reshape(counts, [-1])), prefix_sums(pypto.reshape(counts.T, [-1]))
    for run in pypto.loop(outer * inner):
        regrouped[targets[run % inner * outer + run // inner] :] = rows[sources[run] : sources[run + 1]]
    if starts is not None:
        starts[:] = targets[::outer]


@pypto.frontend.jit
def weigh(rows: Rows, places: Rows, weights: Rows, y: Rows) -> None:
    y[:] = pypto.sum(fp32(pypto.index_select(rows, 0, places)) * fp32(weights)[:, :, None], 1)


@dataclass(frozen=True)
class Route:
    """What `moe_dispatch` did, for `moe_combine` to undo."""

    _places: torch.Tensor
    _arrivals: torch.Tensor
    _sent: list[int]
    _received: list[int]
    _group: dist.ProcessGroup | None


class _Exchange(torch.autograd.Function):  # type: ignore[misc]
    """An all-to-all of rows. Their gradients go back the way that they came."""

    @staticmethod
    def forward(
        ctx: Any, rows: torch.Tensor, sent: list[int], received: list[int], group: dist.ProcessGroup | None
    ) -> torch.Tensor:
        ctx.way_back = received, sent, group
        arrived = new_result(rows, [sum(received), rows.shape[1]])
        dist.all_to_all_single(arrived, rows.contiguous(), received, sent, group=group)
        return arrived

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return _exchange(gradients[0], *ctx.way_back), None, None, None


def _exchange(
    rows: torch.Tensor, sent: list[int], received: list[int], group: dist.ProcessGroup | None
) -> torch.Tensor:
    arrived: torch.Tensor = _Exchange.apply(rows, sent, received, group)
    return arrived


def moe_dispatch(
    x: torch.Tensor, ids: torch.Tensor, experts: int, group: dist.ProcessGroup | None = None
) -> tuple[torch.Tensor, torch.Tensor, Route]:
    """Sends each token to its experts. Each of the W ranks holds `experts / W` consecutive ones.

    Ranks may have different numbers of tokens. If one rank refuses its tensors, all raise an error. Gradients travel
    back through it and through `moe_combine`, so if one rank runs the backward pass, all must.

    Args:
        x: float [T, H].
        ids: int [T, k].
        experts: the number on all ranks together.
        group: by default, all ranks.

    Returns:
        rows: [R, H]. The tokens for this rank's experts, sorted by expert.
        cu: int32 [experts / W + 1]. Prefix sums of the experts' rows, as `moe_grouped_gemm` takes them.
        route: for `moe_combine`.
    """
    require(dist.is_initialized(), "call torch.distributed.init_process_group first")
    ranks = dist.get_world_size(group)
    require(experts > 0 and experts % ranks == 0, "the number of experts must be a multiple of the number of ranks")
    departures, arrivals = (new_result(x, [ranks, experts // ranks], torch.int32) for _ in range(2))
    try:
        match(x=(x, "T H", FLOATS), ids=(ids, "T k", INDICES))
        rows, places = new_result(x, [ids.numel(), x.shape[1]]), new_result(ids, ids.shape, torch.int32)
        sort_by_expert(x, ids, rows, places.view(-1), departures.view(-1))
    except Error:
        # The others are waiting for this rank's counts.
        dist.all_to_all_single(arrivals, departures.fill_(REFUSED), group=group)
        raise
    dist.all_to_all_single(arrivals, departures, group=group)
    sent, received = ([sum(counts) for counts in table.tolist()] for table in (departures, arrivals))
    require(min(received) >= 0, f"rank {received.index(min(received))} refused its arguments")
    arrived = _exchange(rows, sent, received, group)
    regrouped, starts = torch.empty_like(arrived), new_result(arrivals, [experts // ranks + 1])
    regroup(arrived, arrivals, regrouped, starts)
    return regrouped, starts, Route(places, arrivals, sent, received, group)


def moe_combine(rows: torch.Tensor, weights: torch.Tensor, route: Route) -> torch.Tensor:
    """Sends the experts' results back, and adds each token's with their weights, in FP32.

    Args:
        rows: float [R, H]. In the order in which `moe_dispatch` gave them.
        weights: float [T, k].
        route: from `moe_dispatch`.

    Returns:
        y: [T, H], in the dtype of `rows`.
    """
    tokens, choices = route._places.shape
    match(rows=(rows, f"{sum(route._received)} H", FLOATS), weights=(weights, f"{tokens} {choices}", FLOATS))
    by_rank = new_result(rows, rows.shape)
    regroup(rows, route._arrivals.T, by_rank)
    y = new_result(rows, [tokens, rows.shape[1]])
    weigh(_exchange(by_rank, route._received, route._sent, route._group), route._places, weights, y)
    return y
