"""From a fused QKV projection to rotated queries and int8 caches."""

import torch

import pypto
from pypto import Tensor

from ..._kernels.annotations import Fixed, Rows
from ..._kernels.checks import check_slots
from ..._kernels.norm import rms
from ..._kernels.quantisation import nan_unless_finite, to_int8
from ..._kernels.rope import rotate_half
from ..._kernels.tensors import fp32
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, INDICES, INT8, match, require_shape
from .._plain import formulas, inputs
from .._results import new_result

STRIP = 32


def store(cache: Tensor, slot: Tensor, codes: Tensor) -> None:
    page_size = cache.shape[2]
    strips = pypto.reshape(codes, [codes.shape[0], cache.shape[1], STRIP])
    for token in pypto.loop(codes.shape[0]):
        cache[slot[token] // page_size, :, slot[token] % page_size] = strips[token]


@pypto.frontend.jit
def split_and_store(
    qkv: Rows,
    gamma_q: Fixed,
    gamma_k: Fixed,
    cos: Rows,
    sin: Rows,
    slot: Rows,
    k_scale: Fixed,
    v_scale: Fixed,
    k_cache: Rows,
    v_cache: Rows,
    eps: float,
    q: Rows,
) -> None:
    check_slots(slot, k_cache.shape[0] * k_cache.shape[2])
    keys, values = q.shape[1], q.shape[1] + k_scale.shape[0]
    half = q.shape[2] // 2
    tables = cos[:, None, :half], sin[:, None, :half]
    k = rotate_half(rms(qkv[:, keys:values], gamma_k, eps), *tables) / fp32(k_scale)
    v = fp32(qkv[:, values:]) / fp32(v_scale)
    k_lost, v_lost = (pypto.sum(nan_unless_finite(each), 1, keepdim=True) for each in (k, v))
    # Through the norm's epsilon, a NaN reaches all of q with no work for each element.
    q[:] = rotate_half(rms(qkv[:, :keys], gamma_q, k_lost + v_lost + eps), *tables)
    store(k_cache, slot, to_int8(k))
    store(v_cache, slot, to_int8(v))


@pypto.custom_op("pypto_gym::qkv_rms_norm_rope_cache", mutates_args=["k_cache", "v_cache"])
def qkv_rms_norm_rope_cache(
    qkv: torch.Tensor,
    gamma_q: torch.Tensor,
    gamma_k: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    slot: torch.Tensor,
    k_scale: torch.Tensor,
    v_scale: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    eps: float = 1e-6,
) -> torch.Tensor:
    """Normalises each head of q and k, and rotates it in the half layout. Writes `round(k / k_scale)` and v's like.

    The codes saturate. With `f = head * D + channel`, one goes to `cache[slot // P, f // 32, slot % P, f % 32]`.
    No code stands for a NaN or an infinity, so a token that has one in its k or v gets NaN in all of its `q`.

    Args:
        qkv: float [T, (Nq + Nk + Nv) * D], in that order.
        gamma_q, gamma_k: float [D].
        cos, sin: float [T, D]. Their first halves are read.
        slot: int [T].
        k_scale: float [Nk, D].
        v_scale: float [Nv, D].
        k_cache: int8 [pages, Nk * D / 32, P, 32]. Written.
        v_cache: int8 [pages, Nv * D / 32, P, 32]. Written.

    Returns:
        q: [T, Nq * D], in the dtype of `qkv`.
    """
    size = match(
        qkv=(qkv, "T channels", FLOATS),
        gamma_q=(gamma_q, "D", FLOATS),
        gamma_k=(gamma_k, "D", FLOATS),
        cos=(cos, "T D", FLOATS),
        sin=(sin, "T D", FLOATS),
        slot=(slot, "T", INDICES),
        k_scale=(k_scale, "Nk D", FLOATS),
        v_scale=(v_scale, "Nv D", FLOATS),
        k_cache=(k_cache, "pages k_strips P 32", INT8),
        v_cache=(v_cache, "pages v_strips P 32", INT8),
    )
    width = size["D"]
    require_shape(width > 0 and width % 2 == 0, "a head's width must be even")
    heads = size["channels"] // width - size["Nk"] - size["Nv"]
    require_shape(size["channels"] % width == 0 and heads > 0, "`qkv` must hold whole heads of q, k and v")
    require_shape(
        size["k_strips"] * STRIP == size["Nk"] * width and size["v_strips"] * STRIP == size["Nv"] * width,
        "a cache must have a strip for each 32 channels of its heads",
    )
    q = new_result(qkv, [size["T"], heads * width])
    given, result = qkv.unflatten(1, (-1, width)), q.unflatten(1, (heads, width))
    split_and_store(given, gamma_q, gamma_k, cos, sin, slot, k_scale, v_scale, k_cache, v_cache, eps, result)
    return q


def reference(
    qkv: torch.Tensor,
    gamma_q: torch.Tensor,
    gamma_k: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    slot: torch.Tensor,
    k_scale: torch.Tensor,
    v_scale: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    eps: float = 1e-6,
) -> torch.Tensor:
    heads = qkv.unflatten(1, (-1, len(gamma_q)))
    q, k, v = heads.split([heads.shape[1] - len(k_scale) - len(v_scale), len(k_scale), len(v_scale)], 1)
    cos, sin = cos[:, None].chunk(2, -1)[0], sin[:, None].chunk(2, -1)[0]
    q, k = (formulas.rotate(formulas.rms(x, gain, eps), cos, sin, "half") for x, gain in [(q, gamma_q), (k, gamma_k)])
    for cache, x, scale in [(k_cache, k, k_scale), (v_cache, v, v_scale)]:
        units = x.float() / scale.float()
        q = q + formulas.nan_unless_finite(units.flatten(1))[..., None]
        codes = units.nan_to_num(0).round().clamp(-128, 127).to(cache.dtype)
        cache[slot // cache.shape[2], :, slot % cache.shape[2]] = codes.reshape(len(slot), cache.shape[1], 32)
    return q.flatten(1).to(qkv.dtype)


def arguments(tokens: int, heads: int, shared: int, width: int, pages: int, page_size: int) -> Arguments:
    return (
        inputs.normal(tokens, (heads + 2 * shared) * width),
        inputs.gain(width),
        inputs.gain(width),
        *inputs.rotary_tables(tokens, width=width),
        torch.randperm(pages * page_size)[:tokens],
        *(inputs.gain(shared, width, dtype=torch.float32) / 50 for _ in range(2)),
        *(torch.randint(-128, 128, (pages, shared * width // 32, page_size, 32), dtype=torch.int8) for _ in range(2)),
    )


def example() -> Arguments:
    return arguments(37, 3, 2, 48, 19, 16)


def workload() -> Workload:
    given = arguments(512, 64, 4, 128, 8, 128)
    return Workload(given, "512 tokens, 64/4/4 heads", bytes_moved=512 * 128 * (2 * (72 + 64) + 8))


OPERATORS = [
    Operator("experimental/vector", "QkvRmsNormRopeCache", qkv_rms_norm_rope_cache, reference, example, workload)
]
