"""RMSNorm, forward and backward."""

from functools import partial

import torch
import torch.nn.functional as F

import pypto

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.norm import rms
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match
from .._gradients import derived_gradients, fake_gradients
from .._plain import formulas, inputs, stock
from .._views import as_rows, new_rows


@pypto.frontend.jit
def forward(x: Rows, weight: Fixed, eps: float, y: Rows) -> None:
    y[:] = rms(x, weight, eps)


@pypto.custom_op("pypto_gym::rms_norm")
def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    """`rms(x, weight)`, rounded once. Qwen3.5's norms, which scale by `1 + weight`, need that sum passed in.

    Args:
        x: float [..., H].
        weight: float [H].

    Returns:
        y: like `x`.
    """
    match(x=(x, "... H", FLOATS), weight=(weight, "H", FLOATS))
    y = new_rows(x)
    forward(as_rows(x), weight, eps, y)
    return y.view(x.shape)


@pypto.custom_op("pypto_gym::rms_norm_grad", fake=fake_gradients(2))
def rms_norm_grad(
    dy: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6
) -> tuple[torch.Tensor, torch.Tensor]:
    """The backward pass of `rms_norm`.

    Args:
        dy, x: float [..., H].
        weight: float [H].

    Returns:
        dx, dweight: like `x` and `weight`.
    """
    match(x=(x, "... H", FLOATS), weight=(weight, "H", FLOATS), dy=(dy, "... H", FLOATS))
    dx, dweight = derived_gradients(forward, as_rows(x), weight, float(eps), dy=as_rows(dy))
    return dx.view(x.shape), dweight


def reference(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    return formulas.rms(x, weight, eps).to(x.dtype)


def example(eps: float) -> Arguments:
    return inputs.normal(2, 19, 203), inputs.gain(203), eps


def workload(hidden: int, eps: float) -> Workload:
    x, weight = inputs.normal(1, 1024, hidden), inputs.gain(hidden)
    rivals = {}
    if phi3 := stock.modeling("phi3"):
        rivals["transformers"] = partial(phi3.Phi3RMSNorm(hidden, eps).bfloat16(), x)
    return Workload(
        (x, weight, eps),
        f"[1024, {hidden}]",
        peer=lambda x, weight, eps: F.rms_norm(x, weight.shape, weight, eps),
        rivals=rivals,
    )


OPERATORS = [
    Operator(group, "rms_norm", rms_norm, reference, partial(example, eps), partial(workload, hidden, eps))
    for group, hidden, eps in [
        ("gutenocr_3b", 2048, 1e-6),
        ("phi_3_mini_4k_instruct", 3072, 1e-5),
        ("qwen3_vl_8b_instruct", 4096, 1e-6),
        ("spatial_ssrl_3b", 2048, 1e-6),
    ]
]
