"""The steps of a gated delta network that come before the rule itself."""

from typing import Any, NamedTuple

import pypto
from pypto import Tensor

from .annotations import Batches, Fixed, Rows
from .tensors import fp32, materialise


class Sizes(NamedTuple):
    key_heads: int
    key_width: int
    heads: int
    width: int


@pypto.frontend.jit
def regroup(qkvz: Rows, ba: Rows, sizes: Sizes) -> Any:
    """From projections in the order of the key heads, as Qwen3-Next has them, to `qkv`, `z`, `b` and `a`."""
    group = sizes.heads // sizes.key_heads

    def parts(x: Tensor, *widths: int) -> list[Tensor]:
        by_head = pypto.reshape(x, [x.shape[0], sizes.key_heads, sum(widths)])
        starts = [sum(widths[:index]) for index in range(len(widths))]
        return [
            pypto.reshape(by_head[:, :, start : start + width], [x.shape[0], sizes.key_heads * width])
            for start, width in zip(starts, widths)
        ]

    *qkv, z = parts(qkvz, sizes.key_width, sizes.key_width, group * sizes.width, group * sizes.width)
    return pypto.concat(qkv, -1), z, *parts(ba, group, group)


@pypto.frontend.jit
def convolve(
    qkv: Batches, b: Batches, a: Batches, conv_state: Rows, taps: Fixed, a_log: Fixed, dt_bias: Fixed, sizes: Sizes
) -> Any:
    """Returns the rule's `q`, `k`, `v`, `g` and `beta`. `conv_state` is [batch, channel, tap]: the last inputs."""
    batch, tokens, _ = qkv.shape
    count = conv_state.shape[2]
    inputs = materialise(pypto.concat([conv_state.mT, qkv], 1))
    factors = materialise(fp32(taps[:, 0]).T)
    first, *others = (fp32(inputs[:, 1 + tap : 1 + tap + tokens]) * factors[tap] for tap in range(count))
    activated = pypto.cast(pypto.silu(sum(others, first)), qkv.dtype)
    conv_state[:] = inputs[:, tokens : tokens + count].mT

    keys = sizes.key_heads * sizes.key_width
    q, k = (pypto.reshape(activated[..., at : at + keys], [batch, tokens, *sizes[:2]]) for at in (0, keys))
    v = pypto.reshape(activated[..., 2 * keys :], [batch, tokens, *sizes[2:]])
    g = -pypto.exp(fp32(a_log)) * pypto.softplus(fp32(a) + fp32(dt_bias))
    return q, k, v, g, pypto.sigmoid(fp32(b))
