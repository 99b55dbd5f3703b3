"""The prolog with its three large matmuls in an 8-bit float: HiF8 or MXFP8."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

import pypto
from pypto import DT_FP32, DT_HF8, Tensor

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.checks import check_slots
from ..._kernels.linear import project
from ..._kernels.norm import rms
from ..._kernels.prologs import write_slots
from ..._kernels.quantisation import in_units, row_scale
from ..._kernels.rope import rotate_split
from ..._operator import Arguments, Operator, Workload
from .._arguments import BYTES, FP32, require_shape
from .._plain import formulas, hif8, mx
from .._plain import prologs as paged
from .._plain.ties import excusing_ties
from . import _plain_steps as plain
from ._shapes import cache_patterns, match_prolog, new_queries
from ._steps import finish_keys, finish_queries, first_half

E4M3 = (torch.float8_e4m3fn,)
E8M0 = (mx.SCALE_DTYPE, torch.uint8)


def hif8_matmul(x: Tensor, weights: Tensor, weight_scale: Tensor) -> Tensor:
    scale = row_scale(x, 32768.0)
    codes = pypto.cast(pypto.detach(in_units(x, scale)), DT_HF8, satmode=pypto.SaturationMode.ON)
    return project(codes, pypto.view(weights, dtype=DT_HF8)) * scale * weight_scale[:, 0]


def mx_matmul(x: Tensor, weights: Tensor, weight_scale: Tensor) -> Tensor:
    elements, scale = pypto.quant_mx(x)
    return pypto.scaled_mm(elements, weights, DT_FP32, scale, pypto.detach(weight_scale))


@pypto.frontend.jit
def fp8_prolog(
    result: Callable[[Tensor, Tensor, Tensor], Tensor],
    x: Rows,
    w_dq: Fixed,
    w_uq: Fixed,
    w_uk: Fixed,
    w_dkv: Fixed,
    gamma_q: Fixed,
    gamma_kv: Fixed,
    cos: Rows,
    sin: Rows,
    w_dq_scale: Fixed,
    w_uq_scale: Fixed,
    w_dkv_scale: Fixed,
    slot: Rows,
    kv_cache: Rows,
    kr_cache: Rows,
    eps: float,
    q_nope: Rows,
    q_rope: Rows,
) -> None:
    check_slots(slot, kv_cache.shape[0] * kv_cache.shape[1])
    cos, sin = first_half(cos), first_half(sin)
    cq = rms(result(x, w_dq, w_dq_scale).to(x.dtype), gamma_q, eps)
    q_nope[:], q_rope[:] = finish_queries(result(cq, w_uq, w_uq_scale).to(x.dtype), w_uk, cos, sin)
    ckv, k_rope = finish_keys(result(x, w_dkv, w_dkv_scale).to(x.dtype), gamma_kv, eps, rotate_split, cos, sin)
    write_slots(kv_cache, slot, ckv)
    write_slots(kr_cache, slot, k_rope)


@pypto.custom_op("pypto_gym::mla_prolog_quant_hifp8_v3", mutates_args=["kv_cache", "kr_cache"])
def mla_prolog_quant_hifp8_v3(
    x: torch.Tensor,
    w_dq: torch.Tensor,
    w_uq: torch.Tensor,
    w_uk: torch.Tensor,
    w_dkv: torch.Tensor,
    gamma_q: torch.Tensor,
    gamma_kv: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    w_dq_scale: torch.Tensor,
    w_uq_scale: torch.Tensor,
    w_dkv_scale: torch.Tensor,
    slot: torch.Tensor,
    kv_cache: torch.Tensor,
    kr_cache: torch.Tensor,
    eps: float = 1e-5,
) -> tuple[torch.Tensor, torch.Tensor]:
    """`mla_prolog` with HiF8 weights and the rotary layout split. `ckv` and `k_rope` go to the caches.

    Each row of `x` and `cq` is scaled to a largest magnitude of 32768 and rounded to HiF8. Each of the three matmuls
    is multiplied by the scales of its row and column, and rounded to the dtype of `x`.

    Args:
        x, w_uk, gamma_q, gamma_kv, cos, sin: as for `mla_prolog`.
        w_dq, w_uq, w_dkv: uint8 [H, Rq], [Rq, N*(Dn+R)] and [H, C+R]. HiF8 codes, ordered as for `mla_prolog_quant`.
        w_dq_scale, w_uq_scale, w_dkv_scale: fp32 [columns, 1].
        slot: int [T].
        kv_cache, kr_cache: float [nb, P, 1, C] and [nb, P, 1, R]. Written at `slot`.

    Returns:
        q_nope, q_rope: [T, N, C] and [T, N, R], in the dtype of `x`.
    """
    given = x, w_dq, w_uq, w_uk, w_dkv, gamma_q, gamma_kv, cos, sin
    size = match_prolog(
        *given,
        down=BYTES,
        up=BYTES,
        w_dq_scale=(w_dq_scale, "Rq 1", FP32),
        w_uq_scale=(w_uq_scale, "N*(Dn+R) 1", FP32),
        w_dkv_scale=(w_dkv_scale, "C+R 1", FP32),
        **cache_patterns(slot, kv_cache, kr_cache),
    )
    results = new_queries(x, size)
    fp8_prolog(hif8_matmul, *given, w_dq_scale, w_uq_scale, w_dkv_scale, slot, kv_cache, kr_cache, eps, *results)
    return results


@pypto.custom_op("pypto_gym::mla_prolog_mxfp_quant_v3", mutates_args=["kv_cache", "kr_cache"])
def mla_prolog_mxfp_quant_v3(
    x: torch.Tensor,
    w_dq: torch.Tensor,
    w_uq: torch.Tensor,
    w_uk: torch.Tensor,
    w_dkv: torch.Tensor,
    gamma_q: torch.Tensor,
    gamma_kv: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    w_dq_scale: torch.Tensor,
    w_uq_scale: torch.Tensor,
    w_dkv_scale: torch.Tensor,
    slot: torch.Tensor,
    kv_cache: torch.Tensor,
    kr_cache: torch.Tensor,
    eps: float = 1e-5,
) -> tuple[torch.Tensor, torch.Tensor]:
    """`mla_prolog` with MXFP8 weights and the rotary layout split. `ckv` and `k_rope` go to the caches.

    `x` and `cq` are quantised to MXFP8 along their rows. Each of the three matmuls is rounded to the dtype of `x`.

    Args:
        x, w_uk, gamma_q, gamma_kv, cos, sin: as for `mla_prolog`. `H` and `Rq` are multiples of 64.
        w_dq, w_uq, w_dkv: E4M3 [H, Rq], [Rq, N*(Dn+R)] and [H, C+R]. Ordered as for `mla_prolog_quant`.
        w_dq_scale, w_uq_scale, w_dkv_scale: E8M0 or uint8 [rows/64, columns, 2].
        slot: int [T].
        kv_cache, kr_cache: float [nb, P, 1, C] and [nb, P, 1, R]. Written at `slot`.

    Returns:
        q_nope, q_rope: [T, N, C] and [T, N, R], in the dtype of `x`.
    """
    given = x, w_dq, w_uq, w_uk, w_dkv, gamma_q, gamma_kv, cos, sin
    size = match_prolog(
        *given,
        down=E4M3,
        up=E4M3,
        w_dq_scale=(w_dq_scale, "H/64 Rq 2", E8M0),
        w_uq_scale=(w_uq_scale, "Rq/64 N*(Dn+R) 2", E8M0),
        w_dkv_scale=(w_dkv_scale, "H/64 C+R 2", E8M0),
        **cache_patterns(slot, kv_cache, kr_cache),
    )
    require_shape(
        size["H"] == 64 * size["H/64"] and size["Rq"] == 64 * size["Rq/64"],
        "each weight must have 64 rows for each row of its scales",
    )
    results = new_queries(x, size)
    fp8_prolog(mx_matmul, *given, w_dq_scale, w_uq_scale, w_dkv_scale, slot, kv_cache, kr_cache, eps, *results)
    return results


class Format(NamedTuple):
    """A format in plain PyTorch: how to quantise weights, how to restore them, and what it leaves of activations."""

    quantise: Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
    restore: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    rounded: Callable[[torch.Tensor], torch.Tensor]


def hif8_columns(weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    codes, scale = hif8.quantise(weights, 0)
    return codes, scale.view(-1, 1)


def hif8_rows(x: torch.Tensor) -> torch.Tensor:
    codes, scale = hif8.quantise(x)
    return hif8.decode(codes) * scale


def mx_rows(x: torch.Tensor) -> torch.Tensor:
    elements, scale = mx.quantise(x)
    rounded = mx.dequantise(elements, scale)
    if not x.requires_grad:
        return rounded
    limit = mx.dequantise(torch.full(x.shape, torch.finfo(elements.dtype).max), scale)
    return formulas.straight_through(rounded, x.float().where(x.abs() <= limit, 0))


HIF8 = Format(hif8_columns, lambda codes, scale: hif8.decode(codes).mul_(scale.T), hif8_rows)
MXFP8 = Format(partial(mx.quantise, axis=-2), partial(mx.dequantise, axis=-2), mx_rows)


def reference(
    form: Format,
    x: torch.Tensor,
    w_dq: torch.Tensor,
    w_uq: torch.Tensor,
    w_uk: torch.Tensor,
    w_dkv: torch.Tensor,
    gamma_q: torch.Tensor,
    gamma_kv: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    w_dq_scale: torch.Tensor,
    w_uq_scale: torch.Tensor,
    w_dkv_scale: torch.Tensor,
    slot: torch.Tensor,
    kv_cache: torch.Tensor,
    kr_cache: torch.Tensor,
    eps: float = 1e-5,
) -> tuple[torch.Tensor, torch.Tensor]:
    rounded = form.rounded(x)
    projected = (rounded @ form.restore(w_dkv, w_dkv_scale)).to(x.dtype)
    for cache, rows in zip((kv_cache, kr_cache), plain.keys(projected, gamma_kv, eps, cos, sin, "split")):
        paged.write_slots(cache, slot, rows)
    cq = formulas.rms((rounded @ form.restore(w_dq, w_dq_scale)).to(x.dtype), gamma_q, eps)
    return plain.queries((form.rounded(cq) @ form.restore(w_uq, w_uq_scale)).to(x.dtype), w_uk, cos, sin, x.dtype)


def arguments(form: Format, sizes: plain.Sizes) -> Arguments:
    x, w_dq, w_uq, w_uk, w_dkv, *others = sizes.arguments()
    (w_dq, w_uq, w_dkv), scales = zip(*map(form.quantise, (w_dq, w_uq, w_dkv)))
    pages = sizes.pages, sizes.page_size
    caches = paged.unused_cache(*pages, sizes.rank), paged.unused_cache(*pages, sizes.rope)
    return x, w_dq, w_uq, w_uk, w_dkv, *others, *scales, paged.random_slots(sizes.tokens, *pages), *caches


def example(form: Format, sizes: plain.Sizes, tokens: int = plain.SMALL.tokens) -> Arguments:
    return arguments(form, sizes._replace(tokens=tokens))


def workload(form: Format) -> Workload:
    given = arguments(form, plain.V32)
    x, w_dq, w_uq, w_uk, w_dkv, *others = given
    w_dq, w_uq, w_dkv = map(form.restore, (w_dq, w_uq, w_dkv), others[4:7])
    restored = form._replace(restore=lambda weights, _: weights)
    beforehand = partial(reference, restored, x, w_dq, w_uq, w_uk.float(), w_dkv, *others)
    return Workload(given, f"{plain.V32.tokens} tokens", plain.V32.flops, rivals={"dequantised": beforehand})


OPERATORS = [
    Operator(
        "experimental/ops_transformer",
        op.__name__,
        op,
        partial(reference, form),
        partial(example, form, sizes),
        partial(workload, form),
        # A matmul that rounds to the next bf16 is off by up to 2^-7 of a value that may be the largest.
        tolerance=2e-2,
        compare=excusing_ties(2e-2, at_a_tie),
    )
    for op, form, sizes, at_a_tie in [
        (mla_prolog_quant_hifp8_v3, HIF8, plain.SMALL, 0.4),
        (mla_prolog_mxfp_quant_v3, MXFP8, plain.SMALL._replace(hidden=192, query_rank=128), 0.1),
    ]
]
