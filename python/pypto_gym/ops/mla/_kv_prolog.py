"""The keys and values of DeepSeek V2."""

import torch

import pypto

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.linear import project
from ..._kernels.rope import rotate_pair
from ..._kernels.tensors import as_heads
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, require, require_shape
from .._plain import formulas, inputs
from ._shapes import match_latent
from ._steps import finish_keys


@pypto.frontend.jit
def kv_prolog(
    x: Rows,
    w_dkv: Fixed,
    gamma_kv: Fixed,
    cos: Rows,
    sin: Rows,
    eps: float,
    ckv: Rows,
    k_rope: Rows,
    k_nope: Rows,
    v: Rows,
    w_kvb: Fixed = None,
) -> None:
    latent, k_rope[:] = finish_keys(project(x, w_dkv), gamma_kv, eps, rotate_pair, cos[:, ::2], sin[:, ::2])
    ckv[:] = latent
    if w_kvb is not None:
        _, heads, width = k_nope.shape
        expanded = as_heads(project(latent, w_kvb), heads)
        k_nope[:], v[:] = expanded[..., :width], expanded[..., width:]


@pypto.custom_op("pypto_gym::mla_kv_prolog")
def mla_kv_prolog(
    x: torch.Tensor,
    w_dkv: torch.Tensor,
    gamma_kv: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    w_kvb: torch.Tensor | None = None,
    nope_dim: int = 128,
    value_dim: int = 128,
    eps: float = 1e-6,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """Of `x @ w_dkv`, the first `C` channels give `ckv = rms(·, gamma_kv)`, and the others `k_rope = rope(·)`.

    The rotary layout is pair. `ckv @ w_kvb` holds each head's `k_nope`, followed by its `v`.

    Args:
        x: float [T, H].
        w_dkv: float [H, C+R].
        gamma_kv: float [C].
        cos, sin: float [T, R]. Each entry stands twice in a row.
        w_kvb: float [C, N*(nope_dim+value_dim)]. Without it, `N` is 0.

    Returns:
        ckv, k_rope: [T, C] and [T, R], in the dtype of `x`.
        k_nope, v: [T, N, nope_dim] and [T, N, value_dim], in the dtype of `x`.
    """
    size = match_latent(
        *(x, cos, sin),
        w_dkv=(w_dkv, "H C+R", FLOATS),
        gamma_kv=(gamma_kv, "C", FLOATS),
        w_kvb=(w_kvb, "C columns", FLOATS),
    )
    require(nope_dim > 0 and value_dim > 0, "'nope_dim' and 'value_dim' must be positive")
    heads, spare = size.get("columns", 0) // (nope_dim + value_dim), size.get("columns", 0) % (nope_dim + value_dim)
    require_shape(spare == 0, "'w_kvb' must have nope_dim + value_dim columns for each head")
    ckv, k_rope = x.new_empty(size["T"], size["C"]), x.new_empty(size["T"], size["R"])
    k_nope, v = x.new_empty(size["T"], heads, nope_dim), x.new_empty(size["T"], heads, value_dim)
    kv_prolog(x, w_dkv, gamma_kv, cos, sin, eps, ckv, k_rope, k_nope, v, w_kvb if heads else None)
    return ckv, k_rope, k_nope, v


def reference(
    x: torch.Tensor,
    w_dkv: torch.Tensor,
    gamma_kv: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    w_kvb: torch.Tensor | None = None,
    nope_dim: int = 128,
    value_dim: int = 128,
    eps: float = 1e-6,
) -> tuple[torch.Tensor, ...]:
    latent, unrotated = (x.float() @ w_dkv.float()).tensor_split([len(gamma_kv)], 1)
    ckv, k_rope = formulas.rms(latent, gamma_kv, eps), formulas.rotate(unrotated, cos[:, ::2], sin[:, ::2], "pair")
    expanded = ckv[:, :0] if w_kvb is None else ckv @ w_kvb.float()
    k_nope, v = expanded.unflatten(1, (-1, nope_dim + value_dim)).split([nope_dim, value_dim], -1)
    return tuple(result.to(x.dtype) for result in (ckv, k_rope, k_nope, v))


def arguments(tokens: int, hidden: int, rank: int, rotary: int, heads: int, nope: int, value: int) -> Arguments:
    x, w_dkv = inputs.normal(tokens, hidden), inputs.weights(hidden, rank + rotary)
    tables = inputs.rotary_tables(tokens, width=rotary, layout="pair")
    return x, w_dkv, inputs.gain(rank), *tables, inputs.weights(rank, heads * (nope + value)), nope, value


def example(tokens: int = 37) -> Arguments:
    return arguments(tokens, hidden=203, rank=44, rotary=12, heads=3, nope=21, value=19)


def workload() -> Workload:
    given = arguments(64, hidden=2048, rank=512, rotary=64, heads=16, nope=128, value=128)
    return Workload(given, "64 tokens, expanded", 2 * 64 * (2048 * 576 + 512 * 4096))


OPERATORS = [Operator("deepseek_v2_lite_chat", "mla_prolog", mla_kv_prolog, reference, example, workload)]
