"""The softmax of scaled scores."""

import torch

import pypto
from pypto._algorithms.softmax import reciprocal_or_zero, unnormalised_softmax

from ..._kernels.annotations import Batches
from ..._kernels.tensors import fp32
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match
from .._plain import formulas, inputs
from .._views import as_rows


@pypto.frontend.jit
def forward(scores: Batches, scale: float) -> pypto.Tensor:
    weights, _ = unnormalised_softmax(fp32(scores) * scale)
    return pypto.cast(weights * reciprocal_or_zero(pypto.sum(weights, -1, keepdim=True)), scores.dtype)


@pypto.custom_op("pypto_gym::attn_softmax", fake=lambda scores, *_: scores.new_empty(scores.shape))
def attn_softmax(scores: torch.Tensor, scale: float = 1.0) -> torch.Tensor:
    """`softmax(scores * scale)` along the last dim, which may be of any length. A row that is all `-inf` gives zeros.

    Args:
        scores: float [..., L].

    Returns:
        p: like `scores`.
    """
    match(scores=(scores, "... L", FLOATS))
    p: torch.Tensor = forward(as_rows(scores), float(scale))
    return p.view(scores.shape)


def reference(scores: torch.Tensor, scale: float = 1.0) -> torch.Tensor:
    return formulas.softmax_or_zeros(scores.float() * scale).to(scores.dtype)


def example() -> Arguments:
    scores = inputs.normal(19, 1203) * 4
    scores[3], scores[5, :1100] = -torch.inf, -torch.inf
    return scores, 0.7


def workload() -> Workload:
    return Workload(
        (inputs.normal(4096, 1024) * 16, 0.0625),
        "[4096, 1024]",
        peer=lambda scores, scale: (scores * scale).softmax(-1),
    )


OPERATORS = [Operator("gemma4_31b_it", "attn_softmax", attn_softmax, reference, example, workload, 1e-5)]
