"""The `assorted` suite: kernels of many kinds, at odd sizes. One that loses shows a gap in the compiler."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F

from .baselines import Tensors, Workload, contest
from .kernels import assorted as kernels
from .suite import Row, Settings


def _nearest(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    return (points[:, None] - centres).square().sum(-1).argmin(-1)


def _recurrence(gates: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    kept = gates.sigmoid()
    states = [torch.zeros_like(x[:, 0])]
    for step in range(x.shape[1]):
        states.append(torch.lerp(x[:, step], states[-1], kept[:, step]))
    return torch.stack(states[1:], 1)


def _bags() -> Tensors:
    starts = F.pad(torch.randint(0, 41, (2003,)).cumsum(0), [1, 0])
    return [torch.randn(50_021, 75), torch.randint(50_021, (int(starts[-1]),)), starts]


def _dequantised(rows: int) -> Workload:
    def inputs() -> Tensors:
        codes = torch.randint(-128, 128, (3001, 1984), dtype=torch.int8)
        return [torch.randn(rows, 1984), codes, torch.rand(3001, 31)]

    def formula(x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
        return F.linear(x, (codes.view(3001, -1, 64) * scales[..., None]).view(codes.shape))

    return Workload(kernels.dequantised_linear, inputs, formula)


ROWS = {
    "cross-entropy [509,32003]": Workload(
        kernels.cross_entropy,
        lambda: [torch.randn(509, 32003), torch.randint(32003, (509,))],
        lambda logits, labels: F.cross_entropy(logits, labels, reduction="none"),
    ),
    "3x3 filter [37,227,229]": Workload(
        kernels.blur,
        lambda: [torch.randn(37, 227, 229), torch.randn(37, 3, 3)],
        lambda image, taps: F.conv2d(image[None], taps[:, None], groups=37)[0],
    ),
    "nearest of 61 centres [20011,3]": Workload(
        kernels.nearest_centres,
        # Whole numbers, so that the reference finds the same ties.
        lambda: [torch.randint(100, shape).float() for shape in [(20011, 3), (61, 3)]],
        _nearest,
    ),
    "gated recurrence [7,53,771]": Workload(
        kernels.gated_recurrence, lambda: list(torch.randn(2, 7, 53, 771)), _recurrence
    ),
    "2003 embedding bags of width 75": Workload(
        kernels.embedding_bags,
        _bags,
        lambda table, ids, starts: F.embedding_bag(ids, table, starts, mode="sum", include_last_offset=True),
    ),
    "batch norm [29,67,27,27]": Workload(
        kernels.batch_norm,
        lambda: [torch.randn(29, 67, 27, 27)],
        lambda x: F.batch_norm(x, None, None, training=True),
    ),
    "dequantised linear 1x3001x1984": _dequantised(1),
    "dequantised linear 7x3001x1984": _dequantised(7),
    "dequantised linear 203x3001x1984": _dequantised(203),
}


def run(names: list[str], settings: Settings) -> Iterator[Row]:
    for name in names:
        outcome = contest(ROWS[name], settings)
        yield outcome.row(name, "1.0x", outcome.speedup.median >= 1, {})
