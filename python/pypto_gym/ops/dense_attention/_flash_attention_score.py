"""Attention for training: with a mask, a bias and dropout."""

# ruff: noqa: E741

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import pypto
from pypto import Tensor
from pypto._algorithms.flash_attention import PaddedBatch
from pypto._algorithms.patterns import Pattern
from pypto._algorithms.softmax import NEG_INF

from ..._kernels.annotations import Batches, Heads, Scores
from ..._kernels.tensors import fp32
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, FP32, Dtypes, require
from .._attention_arguments import MASKS, match_heads, new_gradients, new_results, scale_for
from .._gradients import with_backward
from .._plain import dense_attention as plain
from .._plain import inputs


@dataclass
class TrainingPattern(Pattern):
    mask: Tensor | None
    pse: Tensor | None
    kept: Tensor | None
    pse_scale: Any
    keep_prob: Any
    sequence: Any
    head: Any

    def sees(self, rows: slice, columns: slice) -> Any:
        return True if self.mask is None else pypto.any(self.mask[rows, columns] == 0)

    def modify_scores(self, scores: Tensor, rows: slice, columns: slice) -> Tensor:
        if self.pse is not None:
            scores = scores + fp32(self.pse[self.sequence, self.head, rows, columns]) * self.pse_scale
        return scores if self.mask is None else pypto.where(self.mask[rows, columns] == 0, scores, NEG_INF)

    def dropout(self, weights: Tensor, rows: slice, columns: slice) -> Tensor:
        if self.kept is None:
            return weights
        return pypto.where(self.kept[rows, columns] == 0, 0.0, weights * (1.0 / self.keep_prob))


@pypto.frontend.jit
def forward(
    q: Heads,
    k: Heads,
    v: Heads,
    o: Heads,
    m: Heads,
    l: Heads,
    scale: float,
    pse_scale: float,
    keep_prob: float,
    mask: Batches = None,
    pse: Scores = None,
    drop: Batches = None,
) -> None:
    PaddedBatch(q, k, v, scale, partial(TrainingPattern, mask, pse, drop, pse_scale, keep_prob)).forward(o, m, l)


@pypto.frontend.jit
def backward(
    q: Heads,
    k: Heads,
    v: Heads,
    do: Heads,
    o: Heads,
    m: Heads,
    l: Heads,
    dq: Heads,
    dk: Heads,
    dv: Heads,
    scale: float,
    pse_scale: float,
    keep_prob: float,
    mask: Batches = None,
    pse: Scores = None,
    drop: Batches = None,
) -> None:
    batch = PaddedBatch(q, k, v, scale, partial(TrainingPattern, mask, pse, drop, pse_scale, keep_prob))
    batch.backward(do, o, m, l, dq, dk, dv)


def _checked(arguments: Arguments, **others: tuple[torch.Tensor, str, Dtypes]) -> Arguments:
    """From the forward operator's arguments, the last six of either kernel."""
    q, k, v, mask, pse, drop, keep_prob, scale, pse_type = arguments
    size = match_heads(
        q, k, v, mask=(mask, "S L", MASKS), pse=(pse, "B N S L", FLOATS), drop=(drop, "S L", MASKS), **others
    )
    require(0 < keep_prob <= 1, "'keep_prob' must be above 0 and at most 1")
    require(drop is not None or keep_prob == 1, "a 'keep_prob' below 1 needs 'drop'")
    scale = scale_for(size["D"], scale)
    return scale, scale if pse_type == 1 else 1.0, float(keep_prob), mask, pse, drop


@pypto.custom_op("pypto_gym::flash_attention_score")
def flash_attention_score(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None = None,
    pse: torch.Tensor | None = None,
    drop: torch.Tensor | None = None,
    keep_prob: float = 1.0,
    scale: float | None = None,
    pse_type: int = 1,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """`(softmax(z) * drop / keep_prob) @ v`, where `z` is `scale * (q @ kᵀ + pse)` with the masked entries left out.

    Args:
        q: float [B, N, S, D].
        k, v: float [B, Nk, L, D]. Each head serves `N / Nk` neighbouring heads of `q`.
        mask: bool, int or float [S, L], or None. Anything but 0 hides a key.
        pse: float [B, N, S, L], or None.
        drop: bool, int or float [S, L], or None. 0 drops a weight, and anything else keeps it.
        scale: By default `D ** -0.5`.
        pse_type: Unless it is 1, `z` is `scale * q @ kᵀ + pse`.

    Returns:
        o: like `q`. Zeros for a row that sees no key.
        m: fp32 [B, N, S, 1]. Each row's largest `z`, or `-inf`.
        l: fp32 [B, N, S, 1]. Each row's sum of `exp(z - m)`, before dropout.
    """
    given = q, k, v, mask, pse, drop, keep_prob, scale, pse_type
    options = _checked(given)
    o, m, l = new_results(q)
    forward(q, k, v, o, m, l, *options)
    if pse is None or not pse.requires_grad:  # Only the derived backward gives its gradient.
        o = with_backward(_backward, o, *given, m, l)
    return o, m, l


@pypto.custom_op("pypto_gym::flash_attention_score_grad")
def flash_attention_score_grad(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None,
    pse: torch.Tensor | None,
    drop: torch.Tensor | None,
    keep_prob: float,
    scale: float | None,
    pse_type: int,
    do: torch.Tensor,
    o: torch.Tensor,
    m: torch.Tensor,
    l: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The backward pass of `flash_attention_score`, whose nine arguments come first.

    Args:
        do, o: float [B, N, S, D].
        m, l: fp32 [B, N, S, 1]. From the forward pass.

    Returns:
        dq, dk, dv: like `q`, `k` and `v`.
    """
    options = _checked(
        (q, k, v, mask, pse, drop, keep_prob, scale, pse_type),
        do=(do, "B N S D", FLOATS),
        o=(o, "B N S D", FLOATS),
        m=(m, "B N S 1", FP32),
        l=(l, "B N S 1", FP32),
    )
    gradients = new_gradients(q, k, v)
    backward(q, k, v, do, o, m, l, *gradients, *options)
    return gradients


def _backward(do: torch.Tensor, o: torch.Tensor, *arguments: Any) -> plain.Tensors:
    given: Arguments = *arguments[:9], do, o, *arguments[9:]
    return flash_attention_score_grad(*given)


def _scores_and_kept(arguments: Arguments) -> tuple[torch.Tensor, torch.Tensor | float]:
    q, k, _, mask, pse, drop, keep_prob, scale, pse_type = arguments
    z = plain.scores(q, k, scale)
    if pse is not None:
        z = z + pse.float() * (plain.factor(q, scale) if pse_type == 1 else 1)
    if mask is not None:
        z = z.masked_fill(mask != 0, -torch.inf)
    return z, 1.0 if drop is None else (drop != 0) / keep_prob


def reference(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None = None,
    pse: torch.Tensor | None = None,
    drop: torch.Tensor | None = None,
    keep_prob: float = 1.0,
    scale: float | None = None,
    pse_type: int = 1,
) -> plain.Tensors:
    z, kept = _scores_and_kept((q, k, v, mask, pse, drop, keep_prob, scale, pse_type))
    o, m, l = plain.forward(z, v, kept)
    return o.to(q.dtype), m, l


def grad_reference(*arguments: Any) -> plain.Tensors:
    z, kept = _scores_and_kept(arguments[:9])
    return plain.backward(z, arguments[:3] + arguments[9:], arguments[7], kept)


def arguments(queries: int, keys: int) -> Arguments:
    q, (k, v) = inputs.normal(2, 4, queries, 20), inputs.normal(2, 2, 2, keys, 20)
    mask, drop = torch.rand(queries, keys) < 0.3, torch.rand(queries, keys) < 0.8
    return q, k, v, mask, inputs.normal(2, 4, queries, keys), drop, 0.8, 0.3, 1


def grad_arguments(forward_arguments: Arguments) -> Arguments:
    o, m, l = reference(*forward_arguments)
    return *forward_arguments, torch.randn_like(o), o, m, l


def example() -> Arguments:
    made = arguments(203, 291)
    mask = made[3]
    mask[7], mask[9, :270], mask[190:, :260] = True, True, True
    return made


def grad_example() -> Arguments:
    return grad_arguments(example())


HEADS, KV_HEADS, LENGTH, WIDTH = 32, 8, 512, 128
SIZES = f"{LENGTH} tokens, {HEADS}/{KV_HEADS} heads of {WIDTH}, causal mask, bias"
MATMUL_FLOPS = HEADS * LENGTH * (LENGTH + 1) * WIDTH


def _fused_forward(*arguments: Any) -> plain.Tensors:
    q, k, v, mask, pse = arguments[:5]
    return plain.fused_forward(q, k, v, pse.masked_fill(mask, -torch.inf))


def _fused_backward(*arguments: Any) -> plain.Tensors:
    mask, pse = arguments[3:5]
    return plain.fused_backward(arguments[:3] + arguments[9:], pse.masked_fill(mask, -torch.inf))


def workload() -> Workload:
    """With no dropout, which would keep PyTorch from its fused routine."""
    q, (k, v) = inputs.normal(1, HEADS, LENGTH, WIDTH), inputs.normal(2, 1, KV_HEADS, LENGTH, WIDTH)
    mask, pse = torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1), inputs.normal(1, HEADS, LENGTH, LENGTH)
    return Workload((q, k, v, mask, pse, None, 1.0, None, 0), SIZES, 2 * MATMUL_FLOPS, peer=_fused_forward)


def grad_workload() -> Workload:
    return Workload(grad_arguments(workload().arguments), SIZES, 5 * MATMUL_FLOPS, peer=_fused_backward)


GROUP = "experimental/ops_transformer"
OPERATORS = [
    Operator(GROUP, "flash_attention_score", flash_attention_score, reference, example, workload),
    Operator(
        GROUP, "flash_attention_score_grad", flash_attention_score_grad, grad_reference, grad_example, grad_workload
    ),
]
