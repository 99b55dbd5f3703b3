"""Kernels whose threads or cores must agree, with what PyTorch gives. The CUDA and Ascend tests run them all."""

from collections.abc import Callable
from typing import NamedTuple

import torch

import pypto

Rows = pypto.Tensor([pypto.DYNAMIC, ...])


class Case(NamedTuple):
    """Its values are small integers, or those halved, so every order of summation gives the same bits."""

    kernel: Callable
    arguments: tuple[torch.Tensor, ...]
    expected: torch.Tensor


def whole(*shape: int, low: int = -4, high: int = 5) -> torch.Tensor:
    return torch.randint(low, high, shape).float()


def ids(high: int, *shape: int) -> torch.Tensor:
    return torch.randint(high, shape, dtype=torch.int32)


def elements_by_two_indices() -> Case:
    @pypto.jit
    def kernel(x: Rows, rows: Rows, columns: Rows):
        return x[rows, columns]

    x, rows, columns = whole(37, 53), ids(37, 19, 1), ids(53, 1, 70).long()
    return Case(kernel, (x, rows, columns), x[rows, columns])


def rows_by_two_indices() -> Case:
    @pypto.jit
    def kernel(cache: Rows, pages: Rows, slots: Rows):
        return cache[pages, slots] * 2.0

    cache, pages, slots = whole(11, 7, 130), ids(11, 75), ids(7, 75)
    return Case(kernel, (cache, pages, slots), cache[pages, slots] * 2)


def rows_added_at_two_indices() -> Case:
    @pypto.jit
    def kernel(x: Rows, rows: Rows, columns: Rows, values: Rows):
        y = x + 1.0
        pypto.index_put_(y, (rows, columns), values, accumulate=True)
        return y

    x, rows, columns, values = whole(5, 3, 70), ids(5, 41), ids(3, 41), whole(41, 70)
    return Case(kernel, (x, rows, columns, values), (x + 1).index_put((rows, columns), values, accumulate=True))


def the_last_of_equal_indices_wins() -> Case:
    @pypto.jit
    def kernel(x: Rows, rows: Rows, columns: Rows, values: Rows):
        y = x + 1.0
        pypto.index_put_(y, (rows, columns), values)
        return y

    x, rows, columns, values = whole(5, 3), ids(5, 300), ids(3, 300), torch.arange(300.0)
    expected = x + 1
    for row, column, value in zip(rows, columns, values):
        expected[row, column] = value
    return Case(kernel, (x, rows, columns, values), expected)


CASES = [
    elements_by_two_indices,
    rows_by_two_indices,
    rows_added_at_two_indices,
    the_last_of_equal_indices_wins,
]
