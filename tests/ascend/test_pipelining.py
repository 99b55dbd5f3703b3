"""Loops in which cube and vector cores overlap. The simulator finds any race that the overlap would bring."""

import re

import pytest
import torch

import pypto
import tilewright
from helpers import assert_close, interpreting, raises_at
from pypto import DT_FP32
from tilewright._benchmarks import ascend as published

Stack = pypto.Tensor([pypto.DYNAMIC, ...])
Ragged = pypto.Tensor([pypto.DYNAMIC, pypto.DYNAMIC, ...])


def intervals(compiled):
    return [int(found) for found in re.findall(r"pipelined interval (\d+)", compiled.graphs["execute"])]


def assert_as_interpreted(compiled, kernel, *arguments):
    with interpreting():
        expected = kernel(*arguments)
    assert_close(compiled.simulate(*arguments), expected.double(), 1e-4)


@pypto.frontend.jit
def attention(q: Stack, k: Ragged, lengths: Stack):
    """Its first block of keys takes another branch, with other stages, as PyPTO's own attention does."""
    out = pypto.tensor(q.shape, DT_FP32)
    for head in pypto.loop(q.shape[0]):
        acc, total = pypto.zeros(*q.shape[1:]), pypto.zeros(q.shape[1], 1)
        for at in pypto.loop(0, lengths[head], 32):
            keys = pypto.view(k[head], [32, k.shape[2]], [at, 0], valid_shape=[lengths[head] - at, k.shape[2]])
            weights = pypto.exp(pypto.matmul(q[head], keys, DT_FP32, b_trans=True) * 0.1)
            total += pypto.sum(weights, -1, keepdim=True)
            if at == 0:
                acc[0:, 0:] = pypto.matmul(weights, keys, DT_FP32)
            elif at % 3 != 1:
                acc[0:, 0:] = acc * 0.5 + pypto.matmul(weights, keys, DT_FP32)
        out[head] = acc / (total + 1.0)
    return out


def test_a_loop_with_branches_and_ragged_trips(chip):
    q, k = torch.randn(30, 20, 24), torch.randn(30, 230, 24)
    lengths = torch.tensor([230, 0, 1, 32, 33, 100] * 5, dtype=torch.int32)
    compiled = attention.compile(q, k, lengths, target=chip)
    assert intervals(compiled)
    assert_as_interpreted(compiled, attention, q, k, lengths)


@pypto.frontend.jit
def layers(x: Stack, w: Stack):
    out = pypto.tensor(x.shape, DT_FP32)
    for i in pypto.loop(x.shape[0]):
        hidden = pypto.relu(pypto.matmul(x[i] * 0.25, w[i], DT_FP32))
        out[i] = pypto.matmul(hidden, w[i], DT_FP32) + x[i]
    return out


def test_each_group_overlaps_its_own_iterations(chip):
    x, w = torch.randn(200, 24, 24), torch.randn(200, 24, 24)
    compiled = layers.compile(x, w, target=chip)
    assert intervals(compiled) == [1]
    for count in (0, 1, 33, 200):
        assert_as_interpreted(compiled, layers, x[:count], w[:count])


def test_the_copies_of_a_temporary_are_needed(chip):
    x, w = torch.randn(200, 24, 24), torch.randn(200, 24, 24)
    compiled = layers.compile(x, w, target=chip)
    shared, count = re.subn(r" % \d+ \* \(\d+\)", " * 0", compiled.source)
    assert count > 0
    with pytest.raises(tilewright.SimulationError, match="a hazard in global memory"):
        compiled.with_source(shared).simulate(x, w)


@pypto.frontend.jit
def recurrence(x: Ragged):
    """Only the last stages of an iteration depend on the one before."""
    out = pypto.tensor(x.shape, DT_FP32)
    for head in pypto.loop(x.shape[0]):
        state = pypto.zeros(*x.shape[2:])
        for step in pypto.loop(x.shape[1]):
            chunk = x[head, step] * 0.1
            gate = pypto.sigmoid(pypto.matmul(chunk, chunk, DT_FP32, b_trans=True)) * 0.05
            state[:] = pypto.matmul(gate, state, DT_FP32) + chunk
            out[head, step] = state
    return out


@pytest.mark.parametrize("heads", [1, 40])
def test_a_recurrence_waits_for_the_iteration_before(chip, heads):
    x = torch.randn(heads, 7, 20, 20)
    compiled = recurrence.compile(x, target=chip)
    assert max(intervals(compiled)) > 1
    assert_as_interpreted(compiled, recurrence, x)


@pypto.frontend.jit
def gathering(table: Stack, early: Stack, late: Stack):
    total = pypto.zeros(16, 16)
    for i in pypto.loop(early.shape[0]):
        rows = pypto.index_select(table, 0, early[i])
        product = pypto.matmul(rows, rows, DT_FP32, b_trans=True)
        total[:] = total * 0.5 + product * table[late[i]]
    return total


def test_the_first_failure_in_the_programs_order_is_reported(chip):
    table, early, late = torch.randn(50, 16), torch.randint(50, (9, 16)).int(), torch.randint(50, (9,)).int()
    compiled = gathering.compile(table, early, late, target=chip)
    assert intervals(compiled)
    assert_as_interpreted(compiled, gathering, table, early, late)
    late[4], early[5, 3] = 77, 88
    with raises_at(IndexError, "late[i]", match="77"):
        compiled.simulate(table, early, late)
    early[4, 15] = 99
    with raises_at(IndexError, "early[i]", match="99"):
        compiled.simulate(table, early, late)


@pypto.frontend.jit
def rows_of_attention(q: Stack, k: Stack):
    out = pypto.tensor(q.shape, DT_FP32)
    for row in pypto.loop(0, q.shape[0], 128):
        acc = pypto.zeros(128, q.shape[1])
        for key in pypto.loop(0, k.shape[0], 32):
            keys = k[key : key + 32]
            acc[0:, 0:] = pypto.tanh(acc + (q[row : row + 128] @ keys.T) @ keys * 0.01)
        out[row:] = acc
    return out


def test_rows_are_shared_evenly_whatever_their_number(chip):
    q, k = torch.randn(3400, 16), torch.randn(70, 16)
    compiled = rows_of_attention.compile(q, k, target=chip)
    assert "shared out evenly" in str(compiled.notes)
    for rows in (0, 1, 129, 3400):
        assert_as_interpreted(compiled, rows_of_attention, q[:rows], k)


@pytest.mark.parametrize(
    "length",
    [pytest.param(each, marks=[pytest.mark.slow] * (each > 4096)) for each in published.ATTENTION_MICROSECONDS],
)
def test_attention_is_near_its_published_time(length):
    ratio = published.estimate_attention(length).seconds * 1e6 / published.ATTENTION_MICROSECONDS[length]
    assert 0.8 < ratio < 1.4
