"""Two projections and their SwiGLU, forward and backward."""

import torch
import torch.nn.functional as F

import pypto
from pypto import DT_FP32

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.linear import project
from ..._kernels.mlp import glu
from ..._kernels.tensors import fp32, materialise
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match
from .._plain import inputs

Gradients = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]


@pypto.frontend.jit
def forward(x: Rows, wg: Fixed, wf: Fixed, y: Rows, bg: Fixed = None, bf: Fixed = None) -> None:
    y[:] = glu(project(x, wg, bg), project(x, wf, bf))


@pypto.frontend.jit
def backward(
    dy: Rows, g: Rows, f: Rows, x: Rows, wg: Fixed, wf: Fixed, dx: Rows, dwg: Fixed, dwf: Fixed, dbg: Fixed, dbf: Fixed
) -> None:
    sigmoid = pypto.sigmoid(fp32(g))
    dg = pypto.cast(fp32(dy) * fp32(f) * sigmoid * (1 + fp32(g) * (1 - sigmoid)), x.dtype)
    df = pypto.cast(fp32(dy) * fp32(g) * sigmoid, x.dtype)
    dx[:] = pypto.matmul(dg, wg, DT_FP32, b_trans=True) + pypto.matmul(df, wf, DT_FP32, b_trans=True)
    columns = materialise(x.T)
    dwg[:] = pypto.matmul(columns, dg, dwg.dtype)
    dwf[:] = pypto.matmul(columns, df, dwf.dtype)
    dbg[:] = pypto.sum(fp32(dg), 0)
    dbf[:] = pypto.sum(fp32(df), 0)


@pypto.custom_op("pypto_gym::fused_swiglu")
def fused_swiglu(
    x: torch.Tensor, wg: torch.Tensor, wf: torch.Tensor, bg: torch.Tensor, bf: torch.Tensor
) -> torch.Tensor:
    """`silu(g) * f`, where `g = x @ wg + bg` and `f = x @ wf + bf`.

    Args:
        x: float [M, K].
        wg, wf: float [K, N].
        bg, bf: float [1, N].

    Returns:
        y: [M, N], in the dtype of `x`.
    """
    size = match(
        x=(x, "M K", FLOATS),
        wg=(wg, "K N", FLOATS),
        wf=(wf, "K N", FLOATS),
        bg=(bg, "1 N", FLOATS),
        bf=(bf, "1 N", FLOATS),
    )
    y = x.new_empty(size["M"], size["N"])
    forward(x, wg, wf, y, bg[0], bf[0])
    return y


@pypto.custom_op("pypto_gym::fused_swiglu_grad")
def fused_swiglu_grad(
    dy: torch.Tensor, g: torch.Tensor, f: torch.Tensor, x: torch.Tensor, wg: torch.Tensor, wf: torch.Tensor
) -> Gradients:
    """The backward pass of `fused_swiglu`. The gradients of `g` and `f` are rounded to the dtype of `x` on the way.

    Args:
        dy: float [M, N].
        g, f: float [M, N]. The two projections, biases included.
        x: float [M, K].
        wg, wf: float [K, N].

    Returns:
        dx, dwg, dwf: like `x`, `wg` and `wf`.
        dbg, dbf: [1, N], in the dtypes of `wg` and `wf`.
    """
    size = match(
        dy=(dy, "M N", FLOATS),
        g=(g, "M N", FLOATS),
        f=(f, "M N", FLOATS),
        x=(x, "M K", FLOATS),
        wg=(wg, "K N", FLOATS),
        wf=(wf, "K N", FLOATS),
    )
    dx, dwg, dwf = x.new_empty(x.shape), wg.new_empty(wg.shape), wf.new_empty(wf.shape)
    dbg, dbf = wg.new_empty(1, size["N"]), wf.new_empty(1, size["N"])
    backward(dy, g, f, x, wg, wf, dx, dwg, dwf, dbg[0], dbf[0])
    return dx, dwg, dwf, dbg, dbf


def baseline(x: torch.Tensor, wg: torch.Tensor, wf: torch.Tensor, bg: torch.Tensor, bf: torch.Tensor) -> torch.Tensor:
    return F.silu(torch.addmm(bg, x, wg), inplace=True).mul_(torch.addmm(bf, x, wf))


def reference(x: torch.Tensor, *parameters: torch.Tensor) -> torch.Tensor:
    wg, wf, bg, bf = (each.float() for each in parameters)
    return (F.silu(x.float() @ wg + bg) * (x.float() @ wf + bf)).to(x.dtype)


def silu_backward(dy: torch.Tensor, g: torch.Tensor) -> torch.Tensor:
    """PyTorch's own is the faster, but has no derivative."""
    if dy.requires_grad or g.requires_grad:
        return dy * g.sigmoid() * (1 + g * (1 - g.sigmoid()))
    grad_g: torch.Tensor = torch.ops.aten.silu_backward(dy, g)
    return grad_g


def grad_reference(
    dy: torch.Tensor, g: torch.Tensor, f: torch.Tensor, x: torch.Tensor, wg: torch.Tensor, wf: torch.Tensor
) -> Gradients:
    dy, g, f, rows = dy.float(), g.float(), f.float(), x.float()
    dg, df = (each.to(x.dtype).float() for each in (silu_backward(dy * f, g), F.silu(g).mul_(dy)))
    return (
        (dg @ wg.float().T).addmm_(df, wf.float().T).to(x.dtype),
        (rows.T @ dg).to(wg.dtype),
        (rows.T @ df).to(wf.dtype),
        dg.sum(0, keepdim=True).to(wg.dtype),
        df.sum(0, keepdim=True).to(wf.dtype),
    )


def example(m: int = 37, k: int = 203, n: int = 150) -> Arguments:
    return inputs.normal(m, k), inputs.weights(k, n), inputs.weights(k, n), inputs.normal(1, n), inputs.normal(1, n)


def grad_example(m: int = 37, k: int = 203, n: int = 150) -> Arguments:
    return inputs.normal(m, n), inputs.normal(m, n), inputs.normal(m, n), *example(m, k, n)[:3]


def workload() -> Workload:
    return Workload(example(2048, 512, 1024), "2048 rows, 512 to 1024", flops=4 * 2048 * 512 * 1024, peer=baseline)


def grad_workload() -> Workload:
    return Workload(grad_example(2048, 512, 1024), "2048 rows, 512 to 1024", flops=8 * 2048 * 512 * 1024)


GROUP = "experimental/ops_transformer"
OPERATORS = [
    Operator(GROUP, "fused_swiglu", fused_swiglu, reference, example, workload),
    # An element of `dg` that lies near a tie may round the other way.
    Operator(GROUP, "fused_swiglu_grad", fused_swiglu_grad, grad_reference, grad_example, grad_workload, 3e-3),
]
