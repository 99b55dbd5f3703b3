"""The steps of a gated delta network around the rule itself, and the rule for one token."""

from typing import Any, NamedTuple

import pypto
from pypto import DT_FP32, Tensor

from ..._tiles.annotations import Batches, Fixed, Rows
from ..._tiles.memory import stored
from ..._tiles.numbers import unit, wide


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
    qkv: Batches, b: Batches, a: Batches, recent: Rows, taps: Fixed, a_log: Fixed, dt_bias: Fixed, sizes: Sizes
) -> Any:
    """Returns the rule's `q`, `k`, `v`, `g` and `beta`. `recent` is [batch, channel, tap]: the last inputs, kept so."""
    batch, tokens, _ = qkv.shape
    count = recent.shape[2]
    line = stored(pypto.concat([recent.mT, qkv], 1))
    factors = stored(wide(taps[:, 0]).T)
    first, *others = (wide(line[:, 1 + tap : 1 + tap + tokens]) * factors[tap] for tap in range(count))
    mixed = pypto.cast(pypto.silu(sum(others, first)), qkv.dtype)
    recent[:] = line[:, tokens : tokens + count].mT

    keys = sizes.key_heads * sizes.key_width
    q, k = (pypto.reshape(mixed[..., at : at + keys], [batch, tokens, *sizes[:2]]) for at in (0, keys))
    v = pypto.reshape(mixed[..., 2 * keys :], [batch, tokens, *sizes[2:]])
    g = -pypto.exp(wide(a_log)) * pypto.softplus(wide(a) + wide(dt_bias))
    return q, k, v, g, pypto.sigmoid(wide(b))


@pypto.frontend.jit
def step(q: Rows, k: Rows, v: Rows, g: Rows, beta: Rows, state: Rows) -> Any:
    """As `gated_delta_rule` for one token, with the state changed in place."""
    batch, heads, key_width, _ = state.shape
    out = pypto.tensor(v.shape, v.dtype)
    for sequence in pypto.loop(batch):
        for head in pypto.loop(heads):
            served = sequence, 0, head // (heads // q.shape[2])
            both = pypto.tensor([2, key_width], DT_FP32)
            both[0], both[1] = unit(k[served], 1.0), unit(q[served], key_width**-0.5)
            decay = pypto.exp(g[sequence, 0, head])
            recalled = (both @ state[sequence, head]) * decay
            written = beta[sequence, 0, head] * (wide(v[sequence, 0, head]) - recalled[0])
            out[sequence, 0, head] = recalled[1] + pypto.sum(both[0] * both[1], 0) * written
            state[sequence, head] = state[sequence, head] * decay + both[0][:, None] * written
    return out
