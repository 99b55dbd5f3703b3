"""Loops that accumulate, as users write them. tests/cpp/passes has the passes one at a time."""

import pytest
import torch

import pypto
from helpers import assert_same, raises_at
from plans import Plan
from pypto import DT_FP32, DYNAMIC, Tensor
from tilewright import KernelIndexError

jit = pypto.frontend.jit
Rows = Tensor([DYNAMIC, ...])
Matrix = Tensor([DYNAMIC, DYNAMIC])
SPLIT = "parallel reduction"

pytestmark = pytest.mark.usefixtures("compiled")


def integers(*shape):
    return torch.randint(-4, 5, shape).float()


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@jit
def statistics(x: Matrix, labels: Rows, sums: Matrix, squares: Matrix, counted: Rows):
    total, largest, count = pypto.zeros(x.shape[1]), pypto.full([x.shape[1]], -9.0, DT_FP32), 0
    for row in pypto.loop(0, x.shape[0], 8):
        tile = x[row : row + 8]
        total += pypto.sum(tile, 0)
        largest = pypto.maximum(largest, pypto.amax(tile, 0))
        count = count + labels[row]
        pypto.index_add_(sums, 0, labels[row : row + 8], tile)
        squares[row:, 0:] = tile * tile
    counted[0] = count
    return total, largest


def run_statistics(x, labels):
    outputs = torch.full([7, x.shape[1]], -0.0), torch.zeros_like(x), torch.zeros(1, dtype=torch.int64)
    return *statistics(x, labels, *outputs), *outputs


@pytest.mark.parametrize("rows", [0, 5, 9001])
def test_accumulators_of_each_kind_beside_an_independent_store(rows):
    x, labels = integers(rows, 37), torch.randint(6, (rows,))
    total, largest, sums, squares, counted = run_statistics(x, labels)
    assert_same(total, x.sum(0))
    assert_same(largest, torch.cat([x, torch.full([1, 37], -9.0)]).amax(0))
    assert torch.equal(sums, torch.zeros(7, 37).index_add_(0, labels, x))
    assert sums[6].signbit().all()  # No label names this row.
    assert_same(squares, x * x)
    assert counted.item() == labels[::8].sum()
    assert SPLIT in str(statistics.explain(x, labels, sums, squares, counted))


def test_the_bits_do_not_depend_on_threads(set_threads):
    x, labels = torch.randn(20_011, 37), torch.randint(7, (20_011,))
    results = []
    for threads in [1, 2, 3, 7]:
        set_threads(threads)
        results.append(run_statistics(x, labels))
    assert all(torch.equal(a, b) for other in results[1:] for a, b in zip(results[0], other))
    torch.testing.assert_close(results[0][0].double(), x.double().sum(0), rtol=0, atol=2e-4)


def test_the_first_bad_index_is_reported_and_one_in_the_first_iteration_changes_nothing(set_threads):
    set_threads(3)
    x, labels = integers(9001, 37), torch.randint(6, (9001,))
    labels[3], labels[8000] = 70, 80
    sums, squares = torch.zeros(7, 37), torch.zeros_like(x)
    with raises_at(KernelIndexError, "pypto.index_add_", "index 70 "):
        statistics(x, labels, sums, squares, torch.zeros(1, dtype=torch.int64))
    assert not sums.any()
    assert not squares.any()


@jit
def decayed_sums(x: Tensor([DYNAMIC, DYNAMIC, DYNAMIC, ...])):
    total, each = pypto.zeros(x.shape[3]), pypto.tensor([x.shape[0], x.shape[3]], DT_FP32)
    for sequence in pypto.loop(x.shape[0]):
        own = pypto.zeros(x.shape[3])
        for group in pypto.loop(x.shape[1]):
            state = pypto.zeros(x.shape[3])
            for time in pypto.loop(x.shape[2]):
                state = x[sequence, group, time] - state
            own += state
        each[sequence] = own
        total += own
    return total, each


@pytest.mark.parametrize("batch", [0, 1, 3])
def test_the_loop_inside_a_small_batch_is_split_too(batch):
    x = integers(batch, 13, 501, 33)
    plan = Plan(decayed_sums, x)
    assert plan.text.count("for part_") == 2
    each = (x[:, :, 0::2].sum(2) - x[:, :, 1::2].sum(2)).sum(1)
    assert_same(plan.result[0], each.sum(0))
    assert_same(plan.result[1], each)


def test_one_large_scatter_is_split_too():
    @jit
    def histogram(counts: Matrix, rows: Rows, columns: Rows, weights: Rows):
        pypto.index_put_(counts, (rows, columns), weights, accumulate=True)

    for size in [11, 300_007]:
        arguments = torch.randint(9, (size,)), torch.randint(-31, 31, (size,)), integers(size)
        counts = integers(31, 9).T
        expected = counts.index_put(arguments[:2], arguments[2], accumulate=True)
        assert SPLIT in Plan(histogram, counts, *arguments).notes
        assert_same(counts, expected)


def test_a_slice_of_an_argument_accumulates_and_its_neighbours_stay():
    @jit
    def add_rows(x: Rows, y: Rows, which: pypto.SymbolicScalar):
        for row in pypto.loop(x.shape[0]):
            y[which, 3:] += x[row]

    x, y = integers(5003, 40), integers(4, 43)
    expected = y.clone()
    expected[2, 3:] += x.sum(0)
    assert SPLIT in Plan(add_rows, x, y, 2).notes
    add_rows(x[:0], y, 99)  # With no trips, the index is never used.
    assert_same(y, expected)


@jit
def by_slices(a: Matrix, b: Matrix):
    acc = pypto.zeros(a.shape[0], b.shape[1])
    for k in pypto.loop(0, a.shape[1], 16):
        acc = acc + a[:, k : k + 16] @ b[k : k + 16]
    return acc


@jit
def by_ragged_tiles(a: Matrix, b: Matrix):
    c = pypto.zeros(a.shape[0], b.shape[1])
    for row in pypto.loop(0, a.shape[0], 32):
        acc = pypto.tensor([32, b.shape[1]], DT_FP32)
        for k in pypto.loop(0, a.shape[1], 16):
            part = pypto.view(a, [32, 16], [row, k]) @ b[k : k + 16]
            if pypto.is_loop_begin(k):
                acc[:] = part
            else:
                acc[:] = acc + part
            if pypto.is_loop_end(k):
                c[row:, 0:] = acc
    return c


@jit
def with_computed_operands(a: Matrix, b: Matrix):
    acc = pypto.zeros(a.shape[0], b.shape[1])
    for k in pypto.loop(0, a.shape[1], 16):
        acc += (a[:, k : k + 16] * 2) @ (b[k : k + 16] * 0.5)
    return acc


@pytest.mark.parametrize("kernel", [by_slices, by_ragged_tiles, with_computed_operands])
def test_slices_of_k_are_one_matmul(kernel):
    for k in [0, 7, 16, 2501]:
        a, b = integers(45, k), integers(k, 19)
        assert_same(kernel(a, b), a @ b)
    assert "slices of K are one matmul" in str(kernel.explain(a, b))


@jit
def rebinding(y: Rows, positions: Rows, x: Rows):
    for row in pypto.loop(x.shape[0]):
        if positions[row] != 3:
            y = pypto.index_add(y, 0, positions[row : row + 1], x[row : row + 1] * y[0])
    return y


@jit
def moving(y: Rows, positions: Rows, x: Rows):
    for row in pypto.loop(x.shape[0]):
        if positions[row] != 3:
            y[:] = pypto.index_add(y, 0, positions[row : row + 1], x[row : row + 1])
    return y


@pytest.mark.parametrize("kernel", [rebinding, moving])
def test_a_functional_update_in_a_loop_copies_nothing(kernel):
    y, positions, x = integers(50, 5), torch.randint(1, 50, (30,)), integers(30, 5)
    expected = y.index_add(0, positions, x * (y[0] if kernel is rebinding else 1) * (positions != 3)[:, None])
    plan = Plan(kernel, y, positions, x)
    assert_same(plan.result, expected)
    inside_the_loop = [line for line in plan.text.partition("\n  for i")[2].splitlines() if line.startswith("    ")]
    assert not any("y_shape" in line for line in inside_the_loop if "declare" in line)


def test_several_indices_read_and_write_in_place():
    @jit
    def move(x: Tensor([DYNAMIC, 3, DYNAMIC]), i: Matrix, j: Rows):
        picked = x[i, :, j]
        x[i, :, j] = picked + 1
        return picked, pypto.reshape(x, [-1])[j * 7]

    x, i, j = integers(40, 3, 500), torch.randperm(40)[:6, None].contiguous(), torch.randperm(500)[:9] - 500
    before, after = x.clone(), x.clone()
    after[i, :, j] += 1
    plan = Plan(move, x, i.expand(6, 9).contiguous(), j)
    assert_same(plan.result[0], before[i, :, j])
    assert_same(plan.result[1], after.flatten()[j * 7])
    assert_same(x, after)
    assert not any("x_shape" in temporary for temporary in plan.temporaries)
