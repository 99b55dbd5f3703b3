"""The feed-forward layers of all experts, on rows that are sorted by expert."""

import itertools
import types
from functools import partial

import torch

import pypto

from ..._kernels.annotations import Rows
from ..._kernels.checks import check_prefix_sums
from ..._kernels.experts import grouped_mlp
from ..._kernels.operands import Operand
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, INDICES, match, require_shape
from .._plain import feed_forward, formulas, inputs, stock
from .._results import new_result


@pypto.frontend.jit
def run_experts(xs: Rows, w13: Rows, w2: Rows, cu: Rows, y: Rows) -> None:
    check_prefix_sums(cu, xs.shape[0])
    grouped_mlp(lambda rows: xs[rows], cu, [Operand(w13.mT)], Operand(w2.mT), y)


def by_expert(weights: torch.Tensor, experts: int, name: str) -> torch.Tensor:
    if weights.dim() != 2:
        return weights
    require_shape(weights.shape[0] % experts == 0, f"'{name}' must have as many rows for each expert in 'cu'")
    return weights.unflatten(0, (experts, weights.shape[0] // experts))


@pypto.custom_op("pypto_gym::moe_grouped_gemm")
def moe_grouped_gemm(xs: torch.Tensor, w13: torch.Tensor, w2: torch.Tensor, cu: torch.Tensor) -> torch.Tensor:
    """`expert_ffn` with the weights of expert `e` on the rows `cu[e]:cu[e + 1]`, for each `e`.

    The weights of an expert that has no rows are not read.

    Args:
        xs: float [R, H]. Sorted by expert.
        w13: float [E * H, 2 * I] or [E, H, 2 * I]. A view such as `gate_up_proj.mT` is read in place.
        w2: float [E * I, H] or [E, I, H]. Likewise.
        cu: int32 or int64 [E + 1]. Rises from 0 to R.

    Returns:
        y: like `xs`.
    """
    size = match(w13=(w13, "... 2I", FLOATS), cu=(cu, "E+1", INDICES))
    match(w2=(w2, "... H", FLOATS))
    experts = size["E+1"] - 1
    require_shape(experts > 0, "'cu' must have at least two elements")
    w13, w2 = by_expert(w13, experts, "w13"), by_expert(w2, experts, "w2")
    size = match(xs=(xs, "R H", FLOATS), w13=(w13, "E H 2I", FLOATS), w2=(w2, "E I H", FLOATS))
    require_shape(size["E"] == experts, "'cu' must have one element for each expert, and one more")
    require_shape(size["2I"] == 2 * size["I"], "'w13' must have two columns for each row of an expert's 'w2'")
    y = new_result(xs, xs.shape)
    run_experts(xs, w13, w2, cu, y)
    return y


def reference(xs: torch.Tensor, w13: torch.Tensor, w2: torch.Tensor, cu: torch.Tensor) -> torch.Tensor:
    if w13.dim() == 2:
        w13 = w13.unflatten(0, (len(cu) - 1, -1))
    if w2.dim() == 2:
        w2 = w2.unflatten(0, (len(cu) - 1, -1))
    y = new_result(xs, xs.shape)
    for expert, (first, last) in enumerate(itertools.pairwise(cu.tolist())):
        if first < last:
            y[first:last] = feed_forward.expert(xs[first:last], w13[expert], w2[expert])
    return y


def baseline(
    counts: list[int], xs: torch.Tensor, w13: torch.Tensor, w2: torch.Tensor, cu: torch.Tensor
) -> torch.Tensor:
    """It is told the counts, which spares `torch.compile` a graph break."""
    hit = [(expert, rows) for expert, rows in enumerate(xs.split(counts)) if len(rows)]
    return torch.cat([formulas.swiglu(rows @ w13[expert]).to(xs.dtype) @ w2[expert] for expert, rows in hit])


def example() -> Arguments:
    counts = [3, 0, 1, 29, 7, 0]
    w13, w2 = inputs.weights(6, 203, 300), inputs.weights(6, 150, 203)
    w13[1], w2[1] = float("nan"), float("nan")
    return inputs.normal(sum(counts), 203), w13.flatten(0, 1), w2.flatten(0, 1), inputs.prefix_sums(counts)


def workload(tokens: int, hidden: int, inner: int, experts: int) -> Workload:
    """Decode. Of 256 experts, a few tokens seldom share one, so only those that are hit are made, and a few more."""
    hit = torch.randperm(experts)[: 8 * tokens]
    counts = hit.bincount(minlength=experts).tolist()
    x = inputs.normal(tokens, hidden)
    xs = x[hit.argsort() // 8]

    def stored(outputs: int, k: int) -> torch.Tensor:
        bound = (3 / k) ** 0.5
        return torch.empty(experts, outputs, k, dtype=torch.bfloat16).uniform_(-bound, bound)

    gate_up, down = stored(2 * inner, hidden), stored(hidden, inner)
    rivals = {}
    if minimax := stock.modeling("minimax_m2"):
        sizes = {"num_local_experts": experts, "hidden_size": hidden, "intermediate_size": inner}
        config = types.SimpleNamespace(**sizes, hidden_act="silu", _experts_implementation="eager")
        module = minimax.MiniMaxM2Experts(config)
        module.load_state_dict({"gate_up_proj": gate_up, "down_proj": down}, assign=True)
        rivals["transformers"] = partial(module, x, hit.view(tokens, 8), torch.rand(tokens, 8))
    return Workload(
        (xs, gate_up.mT, down.mT, inputs.prefix_sums(counts)),
        f"{len(xs)} experts with a row each, {hidden} to {inner}",
        6 * len(xs) * hidden * inner,
        len(xs) * (gate_up[0].nbytes + down[0].nbytes) + 2 * xs.nbytes,
        partial(baseline, counts),
        rivals,
    )


OPERATORS = [
    # An element of the hidden layer that lies near a tie may round the other way.
    Operator(group, "moe_grouped_gemm", moe_grouped_gemm, reference, example, partial(workload, *sizes), 3e-3)
    for group, sizes in [("llada2_moe", (2, 2048, 512, 24)), ("minimax_m27", (1, 3072, 1536, 9))]
]
