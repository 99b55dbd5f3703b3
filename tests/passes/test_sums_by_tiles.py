"""Sums down the rows, which join the loop of the work along the rows. A backward program has both."""

import pytest
import torch

import pypto
from helpers import assert_same
from plans import Plan
from pypto import DYNAMIC, Tensor

Rows = Tensor([DYNAMIC, ...])
Batches = Tensor([DYNAMIC, DYNAMIC, ...])

pytestmark = pytest.mark.usefixtures("compiled")


def integers(*shape):
    return torch.randint(-4, 5, shape).float()


def gradients(x, grad, total):
    """The first sum is used before the rest of the rows' work."""
    leading = list(range(len(x.shape) - 1))
    scale = total(x * x, -1, True)
    grad_gain = total(grad * x, leading, False) * 2 + 1
    return grad * scale - x, grad_gain, total(grad, leading, False), total(x, [*leading, -1], True)


@pypto.jit
def of_rows(x: Rows, grad: Rows):
    return gradients(x, grad, pypto.sum)


@pypto.jit
def of_batches(x: Batches, grad: Batches):
    return gradients(x, grad, pypto.sum)


@pytest.mark.parametrize(
    ("kernel", "leading"),
    [(of_rows, [rows]) for rows in (0, 1, 19, 2003, 9001)]
    + [(of_batches, leading) for leading in ([0, 5], [3, 0], [3, 1001], [2001, 3])],
)
def test_memory_is_read_in_one_loop(kernel, leading):
    x, grad = integers(*leading, 100), integers(*leading, 100)
    plan = Plan(kernel, x, grad)
    for actual, expected in zip(plan.result, gradients(x, grad, torch.sum), strict=True):
        assert_same(actual, expected)
    assert sum(" tiles " in loop for loop in plan.outer_loops) == 1


def test_the_bits_do_not_depend_on_threads():
    x, grad = torch.randn(2, 3001, 100)
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(of_rows(x, grad))
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, *results))


def test_rows_that_need_the_sum_wait_for_it():
    @pypto.jit
    def centre(x: Rows, squares: Rows):
        squares[:] = x * x
        total = pypto.sum(x, 0)
        x[:] = x - total
        squares[:] = squares + x

    x, squares = integers(1001, 100), torch.empty(1001, 100)
    before = x.clone()
    centre(x, squares)
    assert_same(x, before - before.sum(0))
    assert_same(squares, before * before + x)
