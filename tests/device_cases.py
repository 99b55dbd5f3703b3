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


def a_while_on_what_all_compute() -> Case:
    @pypto.jit
    def kernel(x: Rows):
        y = x + 0.0
        while pypto.amax(pypto.amax(y, 1), 0) > 1:
            y = pypto.flip(y, 0) * 0.5
        return y

    x = whole(301, 70)
    x[200, 33] = 20
    return Case(kernel, (x,), x.flip(0) / 32)


def a_while_of_its_own_in_each_iteration() -> Case:
    @pypto.jit
    def kernel(x: Rows):
        out = pypto.zeros(*x.shape)
        for row in pypto.loop(x.shape[0]):
            y = x[row]
            while pypto.amax(y, 0) > 1:
                y = y * 0.5
            out[row] = y
        return out

    powers = 2.0 ** torch.randint(6, [59, 1])
    x = whole(59, 300, high=2)
    x[:, 77] = 1
    return Case(kernel, (x * powers,), x)


def matmuls_in_the_while_of_each_iteration() -> Case:
    @pypto.jit
    def kernel(x: Rows, half):
        out = pypto.zeros(*x.shape)
        for batch in pypto.loop(x.shape[0]):
            y = x[batch]
            while pypto.amax(pypto.amax(y, 1), 0) > 1:
                y = pypto.matmul(y, half, pypto.DT_FP32)
            out[batch] = y
        return out

    powers = 2.0 ** torch.randint(4, [29, 1, 1])
    x = whole(29, 18, 20, high=2)
    x[:, 7, 3] = 1
    return Case(kernel, (x * powers, torch.eye(20) / 2), x)


def slices_of_k_added_up() -> Case:
    @pypto.jit
    def kernel(x: Rows, grad: Rows):
        total = pypto.zeros(x.shape[1], grad.shape[1])
        for start in pypto.loop(0, x.shape[0], 32):
            total += pypto.matmul(x[start : start + 32], grad[start : start + 32], pypto.DT_FP32, a_trans=True)
        return total

    x, grad = whole(1003, 20), whole(1003, 33)
    return Case(kernel, (x, grad), x.T @ grad)


def rows_added_up() -> Case:
    @pypto.jit
    def kernel(x: Rows, weights: Rows):
        total = pypto.zeros(x.shape[1])
        for row in pypto.loop(x.shape[0]):
            total += pypto.relu(x[row]) * pypto.sum(weights[row], 0)
        return total

    x, weights = whole(531, 130), whole(531, 9)
    return Case(kernel, (x, weights), (x.relu() * weights.sum(1, keepdim=True)).sum(0))


def rows_added_by_index_in_a_loop() -> Case:
    @pypto.jit
    def kernel(x: Rows, where: Rows):
        table = pypto.zeros(7, x.shape[1])
        for start in pypto.loop(0, x.shape[0], 16):
            pypto.index_add_(table, 0, where[start : start + 16], x[start : start + 16] * 2.0)
        return table

    x, where = whole(403, 70), ids(7, 403)
    return Case(kernel, (x, where), torch.zeros(7, 70).index_add(0, where, x * 2))


def convolutions_with_the_channels_last() -> Case:
    @pypto.jit
    def kernel(x: Rows, depthwise: pypto.Tensor([...]), dense: pypto.Tensor([...])):
        y = torch.conv2d(x.permute(0, 3, 1, 2), depthwise, padding=1, groups=19)
        return torch.max_pool2d(torch.conv2d(y, dense, padding=1), 3, 2, 1)

    x, depthwise, dense = whole(2, 6, 5, 19), whole(19, 1, 3, 3), whole(7, 19, 3, 3)
    y = torch.conv2d(x.permute(0, 3, 1, 2), depthwise, padding=1, groups=19)
    return Case(kernel, (x, depthwise, dense), torch.max_pool2d(torch.conv2d(y, dense, padding=1), 3, 2, 1))


CASES = [
    elements_by_two_indices,
    rows_by_two_indices,
    rows_added_at_two_indices,
    the_last_of_equal_indices_wins,
    a_while_on_what_all_compute,
    a_while_of_its_own_in_each_iteration,
    matmuls_in_the_while_of_each_iteration,
    slices_of_k_added_up,
    rows_added_up,
    rows_added_by_index_in_a_loop,
    convolutions_with_the_channels_last,
]
