"""The prolog with no quantisation and no cache."""

import torch

import pypto

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.linear import project
from ..._kernels.norm import rms
from ..._kernels.rope import rotate_pair
from ..._kernels.tensors import as_heads
from ..._operator import Arguments, Operator, Workload
from .._plain import formulas
from . import _plain_steps as plain
from ._shapes import match_prolog, new_queries
from ._steps import absorb, finish_keys, first_half


@pypto.frontend.jit
def prolog(
    x: Rows,
    w_dq: Fixed,
    w_uq: Fixed,
    w_uk: Fixed,
    w_dkv: Fixed,
    gamma_q: Fixed,
    gamma_kv: Fixed,
    cos: Rows,
    sin: Rows,
    eps: float,
    q_nope: Rows,
    q_rope: Rows,
    ckv: Rows,
    k_rope: Rows,
) -> None:
    heads, width, _ = w_uk.shape
    cos, sin = first_half(cos), first_half(sin)
    queries = project(rms(project(x, w_dq), gamma_q, eps), w_uq)
    q_nope[:] = absorb(as_heads(queries[:, : heads * width], heads), w_uk)
    q_rope[:] = rotate_pair(as_heads(queries[:, heads * width :], heads), cos[:, None], sin[:, None])
    ckv[:], k_rope[:] = finish_keys(project(x, w_dkv), gamma_kv, eps, rotate_pair, cos, sin)


@pypto.custom_op("pypto_gym::mla_prolog")
def mla_prolog(
    x: torch.Tensor,
    w_dq: torch.Tensor,
    w_uq: torch.Tensor,
    w_uk: torch.Tensor,
    w_dkv: torch.Tensor,
    gamma_q: torch.Tensor,
    gamma_kv: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    eps: float = 1e-5,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """Everything that comes before absorbed latent attention.

    With `cq = rms(x @ w_dq, gamma_q)`, the matmul `cq @ w_uq` gives each head `n` a part `qn` of `Dn` channels and a
    part `qr` of `R`. Then `q_nope = qn @ w_uk[n]` and `q_rope = rope(qr)`. Of `x @ w_dkv`, the first `C` channels give
    `ckv = rms(·, gamma_kv)`, and the others `k_rope = rope(·)`. The rotary layout is pair.

    Args:
        x: float [T, H].
        w_dq: float [H, Rq].
        w_uq: float [Rq, N*(Dn+R)]. The columns of every head's `qn` come before those of any `qr`.
        w_uk: float [N, Dn, C].
        w_dkv: float [H, C+R].
        gamma_q, gamma_kv: float [Rq] and [C].
        cos, sin: float [T, R]. Entry `i` rotates pair `i`, so the second half is not read.

    Returns:
        q_nope, q_rope: [T, N, C] and [T, N, R], in the dtype of `x`.
        ckv, k_rope: [T, C] and [T, R], in the dtype of `x`.
    """
    given = x, w_dq, w_uq, w_uk, w_dkv, gamma_q, gamma_kv, cos, sin
    size = match_prolog(*given)
    results = *new_queries(x, size), x.new_empty(size["T"], size["C"]), x.new_empty(size["T"], size["R"])
    prolog(*given, eps, *results)
    return results


def reference(
    x: torch.Tensor,
    w_dq: torch.Tensor,
    w_uq: torch.Tensor,
    w_uk: torch.Tensor,
    w_dkv: torch.Tensor,
    gamma_q: torch.Tensor,
    gamma_kv: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    eps: float = 1e-5,
) -> tuple[torch.Tensor, ...]:
    heads, width, _ = w_uk.shape
    queries = formulas.rms(x.float() @ w_dq.float(), gamma_q, eps) @ w_uq.float()
    nope, unrotated = (part.unflatten(1, (heads, -1)) for part in queries.tensor_split([heads * width], 1))
    keys = plain.keys(x.float() @ w_dkv.float(), gamma_kv, eps, cos, sin, "pair")
    results = plain.absorbed(nope, w_uk), plain.rope(unrotated, cos, sin, "pair"), *keys
    return tuple(result.to(x.dtype) for result in results)


def example(tokens: int = plain.SMALL.tokens) -> Arguments:
    return plain.SMALL._replace(tokens=tokens).arguments()


def workload() -> Workload:
    return Workload(plain.V32.arguments(), f"{plain.V32.tokens} tokens, V3.2", plain.V32.flops)


OPERATORS = [Operator("experimental/ops_transformer", "mla_prolog", mla_prolog, reference, example, workload)]
