"""The mix of a layer's input from several residual streams."""

from functools import partial

import torch
import torch.nn.functional as F

import pypto
from pypto import DT_FP32, SymbolicScalar

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.norm import inverse_rms
from ..._kernels.tensors import fp32
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match, require, require_shape
from .._plain import inputs, stock


@pypto.frontend.jit
def mix_streams(
    x: Rows,
    fn: Fixed,
    scale: Fixed,
    base: Fixed,
    eps: float,
    hc_eps: float,
    rounds: SymbolicScalar,
    y: Rows,
    post: Rows,
    mixing: Rows,
) -> None:
    tokens, streams, hidden = x.shape
    flat = pypto.reshape(x, [tokens, streams * hidden])
    # Tokens go last, since the other dims are too short to fill a vector.
    logits = (pypto.matmul(flat, fn, DT_FP32, b_trans=True) * inverse_rms(flat, eps)).T
    parts = slice(0, streams), slice(streams, 2 * streams), slice(2 * streams, None)
    before, after, between = (logits[part] * scale[index] + fp32(base[part, None]) for index, part in enumerate(parts))

    pre = (pypto.sigmoid(before) + hc_eps).T
    y[:] = sum(pre[:, stream, None] * x[:, stream] for stream in range(streams))
    post[:] = 2 * pypto.sigmoid(after).T

    shares = pypto.softmax(pypto.reshape(between, [streams, streams, tokens]), 1) + hc_eps
    shares = shares / (pypto.sum(shares, 0, keepdim=True) + hc_eps)
    for _ in pypto.loop(rounds - 1):
        shares = shares / (pypto.sum(shares, 1, keepdim=True) + hc_eps)
        shares = shares / (pypto.sum(shares, 0, keepdim=True) + hc_eps)
    mixing[:] = pypto.permute(shares, [2, 0, 1])


@pypto.custom_op("pypto_gym::hc_pre")
def hc_pre(
    x: torch.Tensor,
    fn: torch.Tensor,
    scale: torch.Tensor,
    base: torch.Tensor,
    eps: float = 1e-6,
    hc_eps: float = 1e-6,
    sinkhorn_rounds: int = 20,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The input side of a hyper-connection over `n` residual streams.

    `rms(x) @ fnᵀ`, over all streams at once, is cut into parts of `n`, `n` and `n*n`. Part `i` is multiplied by
    `scale[i]` and shifted by its share of `base`, giving `u0`, `u1` and `u2`. Then `y` is the sum of the streams
    weighted by `sigmoid(u0) + hc_eps`, and `post = 2 * sigmoid(u1)`. `mixing` starts as `softmax(u2) + hc_eps` along
    its rows. Each Sinkhorn round divides the rows, except in the first round, and then the columns by their sums plus
    `hc_eps`.

    Args:
        x: float [T, n, H].
        fn: float [(2+n)*n, n*H].
        scale: float [3].
        base: float [(2+n)*n].

    Returns:
        y: [T, H], in the dtype of `x`.
        post, mixing: fp32 [T, n] and [T, n, n].
    """
    size = match(
        x=(x, "T n H", FLOATS),
        fn=(fn, "(2+n)*n n*H", FLOATS),
        scale=(scale, "3", FLOATS),
        base=(base, "(2+n)*n", FLOATS),
    )
    tokens, streams, hidden = x.shape
    require_shape(
        size["(2+n)*n"] == (2 + streams) * streams and size["n*H"] == streams * hidden > 0,
        "'fn' must be [(2+n)*n, n*H], where 'x' is [T, n, H]",
    )
    require(sinkhorn_rounds > 0, "'sinkhorn_rounds' must be positive")
    y = x.new_empty(tokens, hidden)
    post = x.new_empty(tokens, streams, dtype=torch.float32)
    mixing = x.new_empty(tokens, streams, streams, dtype=torch.float32)
    mix_streams(x, fn, scale, base, eps, hc_eps, sinkhorn_rounds, y, post, mixing)
    return y, post, mixing


def reference(
    x: torch.Tensor,
    fn: torch.Tensor,
    scale: torch.Tensor,
    base: torch.Tensor,
    eps: float = 1e-6,
    hc_eps: float = 1e-6,
    sinkhorn_rounds: int = 20,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    streams = x.shape[1]
    flat, parts = x.float().flatten(1), [streams, streams, streams * streams]
    mean_square = torch.linalg.vector_norm(flat, dim=1, keepdim=True).square() / flat.shape[1]
    logits = F.linear(flat, fn.float()) * (mean_square + eps).rsqrt()
    before, after, between = (u * s + b for u, s, b in zip(logits.split(parts, 1), scale, base.split(parts)))
    mixing = between.unflatten(1, (streams, streams)).softmax(2) + hc_eps
    for step in range(2 * sinkhorn_rounds - 1):
        mixing = mixing / (mixing.sum(1 + step % 2, keepdim=True) + hc_eps)
    y = (before.sigmoid() + hc_eps)[:, None] @ flat.view(x.shape)
    return y[:, 0].to(x.dtype), 2 * after.sigmoid(), mixing


def arguments(tokens: int, hidden: int) -> Arguments:
    fn = inputs.weights(4 * hidden, 24, dtype=torch.float32).T.contiguous()
    return inputs.normal(tokens, 4, hidden), fn, inputs.gain(3, dtype=torch.float32), torch.randn(24)


def example(tokens: int = 37) -> Arguments:
    return arguments(tokens, 203)


def workload() -> Workload:
    x, fn, scale, base = given = arguments(256, 4096)
    rivals = {}
    if v4 := stock.modeling("deepseek_v4"):
        module = v4.DeepseekV4HyperConnection(v4.DeepseekV4Config())
        module.load_state_dict({"fn": fn, "scale": scale, "base": base})
        rivals["transformers"] = partial(module, x[None])
    return Workload(given, "256 tokens", 2 * (len(fn) + 2) * x.numel(), rivals=rivals)


OPERATORS = [Operator("deepseek_v4", "hc_pre", hc_pre, reference, example, workload)]
