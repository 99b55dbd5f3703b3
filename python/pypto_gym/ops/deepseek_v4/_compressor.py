"""Pools each window of tokens into one cache entry, across calls."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F

import pypto
from pypto import DT_FP32, DT_INT64, Tensor
from pypto._algorithms.softmax import NEG_INF

from ..._kernels.annotations import Batches, Fixed, Rows
from ..._kernels.checks import check_lengths
from ..._kernels.linear import project
from ..._kernels.norm import rms
from ..._kernels.tensors import fp32
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, FP32, INDICES, match, require_rotary_width, require_shape
from .._plain import formulas, inputs
from .._plain import prologs as plain
from .._results import new_result
from ._plain_steps import rope
from ._steps import rotate_tail


def check_state(state: Tensor, table: Tensor, oldest: Tensor, end: Tensor) -> None:
    """Each sequence needs the positions from `oldest` to `end`. The pages of others may have been freed."""
    pages, page_size, _ = state.shape
    check_lengths(end, table.shape[1] * page_size)
    first = pypto.arange(table.shape[1], dtype=DT_INT64) * page_size
    unused = (first + page_size <= oldest[:, None]) | (first >= end[:, None])
    pypto.check(unused | ((table >= 0) & (table < pages)), "a page in the block table is out of range")


def located(state: Tensor, pages: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Indices into `state`, for one sequence's row of the block table."""
    return pypto.index_select(pages, 0, positions // state.shape[1]), positions % state.shape[1]


def window(state: Tensor, pages: Tensor, entry: pypto.SymbolicScalar, ratio: int, width: int) -> Tensor:
    """The rows that an entry pools, as [windows, ratio, width]. Entry 0 gets its own tokens as the window before."""
    _, page_size, channels = state.shape
    rows = pypto.tensor([channels // width, ratio, width], DT_FP32)
    for part in range(channels // width):
        first = pypto.max(entry + part + 1 - channels // width, 0) * ratio
        for row in pypto.loop(ratio):
            page, offset = divmod(first + row, page_size)
            rows[part, row] = state[pages[page], offset, part * width : (part + 1) * width]
    return rows


@pypto.frontend.jit
def compress(
    x: Batches,
    w_kv: Fixed,
    w_gate: Fixed,
    ape: Fixed,
    gamma: Fixed,
    start_pos: Rows,
    kv_state: Rows,
    gate_state: Rows,
    kv_table: Batches,
    gate_table: Batches,
    cos: Rows,
    sin: Rows,
    eps: float,
    out: Rows,
    hadamard: Fixed = None,
) -> None:
    batch, length, _ = x.shape
    ratio, width = ape.shape[0], gamma.shape[0]
    earlier = ape.shape[1] // width - 1
    starts = pypto.cast(start_pos, DT_INT64)
    pypto.check(starts >= 0, "a start position is negative")
    for state, table in ((kv_state, kv_table), (gate_state, gate_table)):
        check_state(state, table, (starts // ratio - earlier) * ratio, starts + length)

    values, gates = (pypto.matmul(x, weights, DT_FP32, b_trans=True) for weights in (w_kv, w_gate))
    for sequence in pypto.loop(batch):
        positions = start_pos[sequence] + pypto.arange(length, dtype=DT_INT64)
        kv_state[located(kv_state, kv_table[sequence], positions)] = values[sequence]
        biased = gates[sequence] + fp32(pypto.index_select(ape, 0, positions % ratio))
        gate_state[located(gate_state, gate_table[sequence], positions)] = biased

    pooled, count = pypto.tensor(out.shape, DT_FP32), 0
    for sequence in pypto.loop(batch):
        start = start_pos[sequence]
        for entry in pypto.loop(start // ratio, (start + length) // ratio):
            scores = window(gate_state, gate_table[sequence], entry, ratio, width)
            scores = pypto.where(pypto.arange(earlier + 1)[:, None, None] + entry >= earlier, scores, NEG_INF)
            weights = pypto.exp(scores - pypto.amax(scores, [0, 1]))
            rows = window(kv_state, kv_table[sequence], entry, ratio, width)
            pooled[count] = pypto.sum(weights * rows, [0, 1]) / pypto.sum(weights, [0, 1])
            count += 1

    entries = rotate_tail(rms(pooled[:count], gamma, eps), cos[:count], sin[:count])
    out[:] = 0
    out[:count] = entries if hadamard is None else project(entries, hadamard)


@pypto.custom_op("pypto_gym::compressor", mutates_args=["kv_state", "gate_state"])
def compressor(
    x: torch.Tensor,
    w_kv: torch.Tensor,
    w_gate: torch.Tensor,
    ape: torch.Tensor,
    gamma: torch.Tensor,
    start_pos: torch.Tensor,
    kv_state: torch.Tensor,
    gate_state: torch.Tensor,
    kv_block_table: torch.Tensor,
    gate_block_table: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    hadamard: torch.Tensor | None = None,
    eps: float = 1e-6,
) -> torch.Tensor:
    """Makes one cache entry of every `r` tokens, however a sequence is cut into calls.

    The token at position `t` stores `a = x @ w_kvᵀ` and `z = x @ w_gateᵀ + ape[t % r]` in the states. The last token of
    window `j` emits `rope(rms(sum(softmax(z) * a), gamma)) @ hadamard`, where each channel has its own softmax over the
    window's tokens. With `o = 2`, windows overlap: the sum covers the last `D` channels of window `j` and the first `D`
    of window `j - 1`, if there is one. `rope` rotates the last `R` channels, in the layout pair.

    Args:
        x: float [B, S, H].
        w_kv, w_gate: float [o*D, H]. `o` is 1 or 2.
        ape: float [r, o*D].
        gamma: float [D].
        start_pos: int [B]. The position of each sequence's first token.
        kv_state, gate_state: fp32 [pages, P, o*D]. Written at the tokens' positions.
        kv_block_table, gate_block_table: int [B, width]. Pages before the windows that are still needed may be -1.
        cos, sin: float [M, R], with `M = min(B*S, B*S // r + B)`. For each result, those of position `j * r`.
        hadamard: float [D, D]. For the indexer's keys; by default there is no such matmul.

    Returns:
        entries: [M, D], in the dtype of `x`. One sequence's after another's, and then zeros.
    """
    size = match(
        x=(x, "B S H", FLOATS),
        w_kv=(w_kv, "o*D H", FLOATS),
        w_gate=(w_gate, "o*D H", FLOATS),
        ape=(ape, "r o*D", FLOATS),
        gamma=(gamma, "D", FLOATS),
        start_pos=(start_pos, "B", INDICES),
        kv_state=(kv_state, "kv_pages P o*D", FP32),
        gate_state=(gate_state, "gate_pages P o*D", FP32),
        kv_block_table=(kv_block_table, "B kv_width", INDICES),
        gate_block_table=(gate_block_table, "B gate_width", INDICES),
        cos=(cos, "M R", FLOATS),
        sin=(sin, "M R", FLOATS),
        hadamard=(hadamard, "D D", FLOATS),
    )
    require_shape(size["r"] > 0 and size["P"] > 0 and size["D"] > 0, "windows, pages and entries must not be empty")
    require_shape(size["o*D"] == size["D"] or size["o*D"] == 2 * size["D"], "'w_kv' must have D or 2 * D rows")
    require_rotary_width(size["R"], size["D"])
    rows = most_entries(size["B"], size["S"], size["r"])
    require_shape(size["M"] == rows, "'cos' and 'sin' must have min(B*S, B*S // r + B) rows")
    out = new_result(x, [size["M"], size["D"]])
    states = kv_state, gate_state, kv_block_table, gate_block_table
    compress(x, w_kv, w_gate, ape, gamma, start_pos, *states, cos, sin, eps, out, hadamard)
    return out


def most_entries(batch: int, length: int, ratio: int) -> int:
    return min(batch * length, batch * length // ratio + batch)


def reference(
    x: torch.Tensor,
    w_kv: torch.Tensor,
    w_gate: torch.Tensor,
    ape: torch.Tensor,
    gamma: torch.Tensor,
    start_pos: torch.Tensor,
    kv_state: torch.Tensor,
    gate_state: torch.Tensor,
    kv_block_table: torch.Tensor,
    gate_block_table: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    hadamard: torch.Tensor | None = None,
    eps: float = 1e-6,
) -> torch.Tensor:
    (ratio, channels), length, page_size = ape.shape, x.shape[1], kv_state.shape[1]
    windows, start = channels // len(gamma), start_pos.long()[:, None]
    positions = start + torch.arange(length)
    values = F.linear(x.float(), w_kv.float())
    gates = F.linear(x.float(), w_gate.float()) + ape[positions % ratio]

    # Every entry that a sequence might emit, so that no shape depends on data.
    entries = start // ratio + torch.arange(-(-length // ratio))
    emitted = (entries + 1) * ratio <= start + length
    sources = (entries[..., None] + 1 - windows) * ratio + torch.arange(windows * ratio)
    readable = sources.clamp(min=0).minimum(start[..., None] + length - 1)
    pools = []
    for state, table, new in ((kv_state, kv_block_table, values), (gate_state, gate_block_table, gates)):
        state[table.gather(1, positions // page_size), positions % page_size] = new
        pages = table.gather(1, readable.flatten(1) // page_size).view_as(readable)
        part = torch.arange(windows * ratio) // ratio
        pools.append(state.unflatten(2, (windows, -1))[pages, readable % page_size, part])
    pooled = (pools[0] * pools[1].masked_fill(sources[..., None] < 0, -math.inf).softmax(2)).sum(2)

    rows = len(cos)
    packed = pooled.new_zeros(rows + 1, len(gamma))
    packed[(emitted.flatten().cumsum(0) - 1).where(emitted.flatten(), rows)] = pooled.flatten(0, 1)
    out = rope(formulas.rms(packed[:rows], gamma, eps), cos, sin)
    out = out if hadamard is None else out @ hadamard.float()
    return out.where(torch.arange(rows)[:, None] < emitted.sum(), 0).to(x.dtype)


def used_state(starts: Sequence[int], length: int, page_size: int, channels: int) -> tuple[torch.Tensor, torch.Tensor]:
    """A state that is random before each sequence's start and NaN elsewhere, and its block table."""
    table, pages = inputs.block_table([start + length for start in starts], page_size)
    state = torch.full((pages, page_size, channels), math.nan)
    for row, start in zip(table, starts):
        state.flatten(0, 1)[inputs.slots_of(row, torch.arange(start), page_size)] = torch.randn(start, channels)
    return state, table


def arguments(
    starts: Sequence[int], length: int, hidden: int, ratio: int, windows: int, width: int, rotary: int, page_size: int
) -> Arguments:
    channels = windows * width
    states, tables = zip(*(used_state(starts, length, page_size, channels) for _ in range(2)))
    return (
        inputs.normal(len(starts), length, hidden),
        *(inputs.weights(hidden, channels).T.contiguous() for _ in range(2)),
        *(torch.randn(ratio, channels), inputs.gain(width), inputs.indices(starts), *states, *tables),
        *inputs.rotary_tables(most_entries(len(starts), length, ratio), width=rotary, layout="pair"),
    )


def example(length: int = 7, starts: Sequence[int] = (0, 3, 9, 30, 4)) -> Arguments:
    return *arguments(starts, length, 203, ratio=4, windows=2, width=32, rotary=12, page_size=10), plain.hadamard(32)


def workload() -> Workload:
    given = arguments([5, 126, 200, 255], 4, 4096, ratio=4, windows=2, width=512, rotary=64, page_size=128)
    weights, state_rows = 2 * 1024 * 4096, 2 * 4 * (4 + 4)
    return Workload(given, "4 x 4 tokens, ratio 4", 2 * 16 * weights, 2 * weights + 4 * 1024 * state_rows)


OPERATORS = [Operator("deepseek_v4", "compressor", compressor, reference, example, workload)]
