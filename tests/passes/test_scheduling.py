"""Loops whose offsets come from data, and work that runs side by side."""

import pytest
import torch

import pypto
from helpers import Guarded, assert_same, raises_at
from plans import Plan
from pypto import DYNAMIC, Tensor
from tilewright import CheckError

jit = pypto.frontend.jit
Rows = Tensor([DYNAMIC, ...])
INSPECTED = "compared at run time"


@pytest.fixture(autouse=True)
def three_threads(compiled):
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@jit
def add_to_segments(y: Rows, starts: Rows, ends: Rows):
    """Doubling and adding do not commute, so any change in the order of overlapping segments shows."""
    for segment in pypto.loop(starts.shape[0]):
        for row in pypto.loop(starts[segment], ends[segment], 8):
            rows = slice(row, pypto.min(row + 8, ends[segment]))
            y[rows] = (y[rows] * 2 + segment) % 1009


@pytest.mark.parametrize("offsets", ["prefix sums", "shuffled", "some overlap", "all the same"])
def test_offsets_from_data_keep_their_order_where_they_overlap(offsets):
    lengths = torch.randint(0, 20, (700,))
    starts = lengths.cumsum(0) - lengths
    if offsets == "shuffled":
        order = torch.randperm(700)
        starts, lengths = starts[order], lengths[order]
    elif offsets == "some overlap":
        starts = torch.randint(0, 7000, (700,))
    elif offsets == "all the same":
        starts = torch.full([700], 5)
    y, expected = torch.zeros(2, 14000, 130, dtype=torch.int32)
    for segment, (start, length) in enumerate(zip(starts.tolist(), lengths.tolist())):
        expected[start : start + length] = (expected[start : start + length] * 2 + segment) % 1009
    assert INSPECTED in Plan(add_to_segments, y, starts, starts + lengths).notes
    assert torch.equal(y, expected)


@jit
def experts(x: Rows, weights: Rows, counts: Rows, y: Rows, used: Tensor([1])):
    offset = 0
    for expert in pypto.loop(counts.shape[0]):
        count = counts[expert]
        if count != 0:
            pypto.check(count < 50, "too many tokens")
            y[offset : offset + count] = pypto.matmul(x[offset : offset + count], weights[expert])
            offset = offset + count
    used[0] = offset


def expert_arguments():
    counts = torch.randint(0, 9, (300,)) * torch.randint(0, 2, (300,))
    x, weights = (torch.randint(-4, 5, shape).float() for shape in [(int(counts.sum()), 40), (300, 40, 50)])
    expected = torch.cat([rows @ matrix for rows, matrix in zip(x.split(counts.tolist()), weights)])
    return x, weights, counts, expected


def test_a_carried_offset_is_inspected():
    x, weights, counts, expected = expert_arguments()
    y, used = Guarded(len(x), 50), torch.zeros(1, dtype=torch.int64)
    assert INSPECTED in Plan(experts, x, weights, counts, y.tensor, used).notes
    assert_same(y.checked(), expected)
    assert used.item() == len(x)


@pytest.mark.parametrize("bad", [0, 170])
def test_a_check_that_fails_ahead_is_raised_after_the_earlier_iterations(bad):
    x, weights, counts, expected = expert_arguments()
    done, counts[bad] = int(counts[:bad].sum()), 2**40
    y = torch.zeros(len(x), 50)
    with raises_at(CheckError, "pypto.check", "too many"):
        experts(x, weights, counts, y, torch.zeros(1, dtype=torch.int64))
    assert_same(y[:done], expected[:done])
    assert not y[done:].any()


def test_offsets_that_the_loop_itself_writes_are_not_read_early():
    @jit
    def chase(links: Rows, y: Rows):
        for step in pypto.loop(links.shape[0] - 1):
            row = links[step]
            y[row] = y[row] * 2 + step
            links[step + 1] = (row * 5 + 1) % 4

    links, (y, expected), row = torch.zeros(21, dtype=torch.int64), torch.zeros(2, 4, 9000), 0
    for step in range(20):
        expected[row] = expected[row] * 2 + step
        row = (row * 5 + 1) % 4
    assert "not parallel: every iteration may touch the same part of 'y'" in Plan(chase, links, y).notes
    assert_same(y, expected)


def test_unrelated_work_runs_side_by_side_and_related_work_waits():
    @jit
    def norms(q: Rows, k: Rows):
        left, right = pypto.cumsum(q, 1), pypto.amax(k, 0)
        return left + pypto.sum(right, 0), right

    q, k = torch.randint(-9, 9, (301, 200)).float(), torch.randint(-99, 99, (77, 1003)).float()
    plan = Plan(norms, q, k)
    assert "side by side" in plan.notes
    assert_same(plan.result[0], q.cumsum(1) + k.amax(0).sum())
