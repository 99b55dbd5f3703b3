"""Random arguments for examples and workloads."""

import itertools
from collections.abc import Sequence

import torch

from .formulas import quantise_int8


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape).to(dtype)


def gain(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    """Far enough from 1 that leaving it out would show."""
    return (0.5 + torch.rand(shape)).to(dtype)


def weights(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    """[..., inputs, outputs], scaled so that a matmul keeps the size of its input."""
    return torch.randn(shape).mul_(shape[-2] ** -0.5).to(dtype)


def int8_weights(inputs: int, outputs: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Codes [inputs, outputs] and FP32 scales [outputs]."""
    codes, scale = quantise_int8(torch.randn(outputs, inputs).mul_(inputs**-0.5))
    return codes.T.contiguous(), scale.flatten()


def indices(values: Sequence[int]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int32)


def prefix_sums(lengths: Sequence[int]) -> torch.Tensor:
    return indices([0, *itertools.accumulate(lengths)])


def rotary_tables(
    *rows: int, width: int, layout: str = "half", dtype: torch.dtype = torch.bfloat16
) -> tuple[torch.Tensor, torch.Tensor]:
    """Cosines and sines [*rows, width] of random positions, in which each entry stands twice as `layout` has it."""
    angles = torch.randint(4096, (*rows, 1)) * 10000.0 ** -(torch.arange(0, width, 2) / width)
    angles = angles.repeat_interleave(2, -1) if layout == "pair" else torch.cat([angles, angles], -1)
    return angles.cos().to(dtype), angles.sin().to(dtype)


def block_table(lengths: Sequence[int], page_size: int) -> tuple[torch.Tensor, int]:
    """A table of shuffled pages, padded with -1, and the number of pages in its cache, of which one is spare."""
    needs = [-(-length // page_size) for length in lengths]
    pages = sum(needs) + 1
    table = torch.full((len(lengths), max([*needs, 1])), -1, dtype=torch.int32)
    for row, taken in zip(table, torch.randperm(pages)[:-1].split(needs)):
        row[: len(taken)] = taken
    return table, pages


def slots_of(table: torch.Tensor, positions: torch.Tensor, page_size: int) -> torch.Tensor:
    """Where a cache's flattened rows hold these positions. `table` is [..., pages] and `positions` [..., count]."""
    return table.long().gather(-1, positions.long() // page_size) * page_size + positions % page_size


def unused_slots(table: torch.Tensor, lengths: Sequence[int], pages: int, page_size: int) -> torch.Tensor:
    """[pages, page_size]. True where no sequence has a token."""
    unused = torch.ones(pages * page_size, dtype=torch.bool)
    for row, length in zip(table, lengths):
        unused[slots_of(row, torch.arange(length), page_size)] = False
    return unused.view(pages, page_size)
