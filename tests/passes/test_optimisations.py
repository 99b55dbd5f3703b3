"""What the passes make of ordinary kernels. Each also runs, since a transformation that is wrong proves nothing."""

import re

import pytest
import torch

import pypto
from helpers import Guarded, assert_close
from plans import Plan
from pypto import DT_BF16, DT_FP32, DT_INT32, DYNAMIC, Tensor

jit = pypto.frontend.jit
Rows = Tensor([DYNAMIC, ...], DT_FP32)
pytestmark = pytest.mark.usefixtures("compiled")


def test_an_elementwise_chain_is_one_block_with_no_temporary():
    @jit
    def chain(x: Rows, bias: Tensor([...], DT_BF16), y: Rows):
        shifted = x + pypto.cast(bias, DT_FP32)
        y[:] = pypto.tanh(shifted) * shifted + 1.0

    x, bias, y = torch.randn(300, 131), torch.randn(131).bfloat16(), Guarded(300, 131)
    plan = Plan(chain, x, bias, y.tensor)
    assert (plan.blocks, plan.temporaries) == (1, [])
    shifted = x.double() + bias.double()
    assert_close(y.checked(), shifted.tanh() * shifted + 1)


def test_the_stages_of_a_row_share_one_parallel_loop_and_small_temporaries():
    @jit
    def softmax(x: Rows):
        weights = pypto.exp(x - pypto.amax(x, -1, keepdim=True))
        return weights / pypto.sum(weights, -1, keepdim=True)

    x = torch.randn(203, 500)
    plan = Plan(softmax, x)
    assert ["parallel" in loop for loop in plan.outer_loops] == [True]
    assert plan.blocks == 3
    assert sorted(plan.temporaries) == ["f32[4, 1]", "f32[4, 1]", "f32[4, 500]"]
    assert_close(plan.result, x.double().softmax(-1))


@pytest.mark.parametrize(("dim", "crop", "bounded"), [(-1, 37, True), (0, 37, True), (-1, 5, False)])
def test_an_exponent_is_bounded_only_by_a_maximum_that_includes_it(dim, crop, bounded):
    @jit
    def decay(x: Tensor([...], DT_FP32), dim: int, crop: int):
        return pypto.exp(x - pypto.amax(x if crop == x.shape[1] else x[:, :crop], dim, keepdim=True))

    x = torch.randn(37, 37) * 3
    plan = Plan(decay, x, dim, crop)
    assert ("exp_of_nonpositive" in plan.source) == bounded
    assert_close(plan.result, (x - x[:, :crop].amax(dim, keepdim=True)).double().exp())


def test_a_maximum_of_other_rows_bounds_no_exponent():
    @jit
    def crossed(x: Tensor([...], DT_FP32)):
        return pypto.exp(x - pypto.transpose(pypto.amax(x, -1, keepdim=True), 0, 1))

    x = torch.randn(19, 19) * 5
    plan = Plan(crossed, x)
    assert "exp_of_nonpositive" not in plan.source
    assert_close(plan.result, (x - x.amax(-1)).double().exp())


@pytest.mark.parametrize(("height", "apart"), [(8, True), (9, False)])
def test_a_loop_is_independent_only_if_its_windows_are_apart(height, apart):
    @jit
    def add_one(y: Rows, height: int):
        for row in pypto.loop(0, y.shape[0], 8):
            y[row:, :] = pypto.view(y, [height, y.shape[1]], [row, 0]) + 1.0

    y, expected = torch.zeros(2, 1003, 200)
    for row in range(0, 1003, 8):
        expected[row : row + height] += 1
    assert ("its iterations are independent" in Plan(add_one, y, height).notes) == apart
    assert torch.equal(y, expected)


def test_a_buffer_that_each_iteration_overwrites_does_not_order_them():
    @jit
    def reuse(x: Rows, y: Rows):
        buffer = pypto.tensor([1, x.shape[1]], DT_FP32)
        for row in pypto.loop(x.shape[0]):
            buffer[:] = x[row : row + 1, :] * 2.0
            buffer[0:, 0:] = x[row : row + 1, 5:7]
            y[row:, :] = buffer

    x, y = torch.randn(400, 300), Guarded(400, 300)
    assert "parallel" in Plan(reuse, x, y.tensor).outer_loops[0]
    assert torch.equal(y.checked(), torch.cat([x[:, 5:7], x[:, 2:] * 2], 1))


@pytest.mark.parametrize(("shape", "dim"), [((3001, 70), 0), ((200_003,), 0), ((3, 5001, 33), 1)])
def test_a_long_reduction_with_few_rows_is_split(shape, dim):
    @jit
    def total(x: Tensor([...], DT_FP32), dim: int):
        return pypto.sum(x, dim)

    x = torch.randint(-8, 9, shape).float()
    plan = Plan(total, x, dim)
    assert re.search(r"for part_\d+ .* parallel", plan.text)
    assert torch.equal(plan.result, x.sum(dim))


def test_a_matmul_reads_views_in_place_and_writes_its_destination():
    @jit
    def project(x: Tensor([DYNAMIC, ...], DT_BF16), w: Tensor([...], DT_BF16), y: Tensor([DYNAMIC, ...], DT_BF16)):
        y[:] = pypto.matmul(x[:, 3:], w, DT_BF16, b_trans=True)

    x, w = torch.randn(21, 70).bfloat16(), torch.randn(45, 67).bfloat16()
    y = Guarded(21, 45, dtype=torch.bfloat16)
    plan = Plan(project, x, w, y.tensor)
    assert (plan.blocks, plan.temporaries) == (1, [])
    assert_close(y.checked(), x[:, 3:].double() @ w.double().T)


def test_gathering_rows_copies_no_table():
    @jit
    def embed(table: Rows, ids: Tensor([DYNAMIC], DT_INT32)):
        return pypto.index_select(table, 0, ids) * 2.0

    table, ids = torch.randn(50, 77), torch.randint(50, (300,)).int()
    plan = Plan(embed, table, ids)
    assert plan.temporaries == []
    assert "gather(" not in plan.source
    assert torch.equal(plan.result, table[ids] * 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_a_transpose_goes_through_registers(dtype):
    @jit
    def turn(x: Tensor([DYNAMIC, DYNAMIC])):
        return pypto.transpose(x, 0, 1)

    for shape in [(131, 77), (8, 8), (1, 300), (257, 3)]:
        x = (torch.randn(shape) * 20).to(dtype)
        assert torch.equal(turn(x), x.T)
    assert "Transposed<" in turn.compile(torch.zeros(9, 9, dtype=dtype)).source


def test_temporaries_that_are_never_live_together_share_memory():
    @jit
    def turns(x: Tensor([...], DT_FP32)):
        for _ in range(6):
            x = pypto.cumsum(pypto.transpose(x, 0, 1), 1) * 0.01
        return x

    x = torch.randn(100, 100)
    plan = Plan(turns, x)
    assert plan.temporaries.count("f32[100, 100]") == 5
    assert plan.text.count("reusing") == 3
    for _ in range(6):
        x = x.double().T.cumsum(1) * 0.01
    assert_close(plan.result, x)


@pytest.mark.parametrize("nested", [False, True])
def test_a_check_before_the_first_store_of_a_parallel_loop_leaves_the_output_alone(nested):
    @jit
    def pick(x: Rows, rows: Tensor([DYNAMIC], DT_INT32), y: Rows, nested: bool):
        for block in pypto.loop(rows.shape[0] // 2):
            for half in pypto.loop(2) if nested else range(2):
                y[2 * block + half] = pypto.exp(x[rows[2 * block + half]])

    x, rows, y = torch.randn(10, 2000), torch.randint(10, (600,)).int(), torch.zeros(600, 2000)
    assert "parallel" in Plan(pick, x, rows, y, nested).outer_loops[0]
    assert_close(y, x[rows].double().exp())
    rows[0] = 10
    y.zero_()
    for _ in range(50):
        with pytest.raises(IndexError, match="index 10 is out of range"):
            pick(x, rows, y, nested)
    assert not y.any()


def test_a_tile_that_is_split_on_every_axis_stays_small():
    @jit(runtime_options={"max_workspace_kb": 256})
    def double(y: Tensor([4, DYNAMIC, DYNAMIC], DT_BF16)):
        total = pypto.full(y.shape, 3, DT_BF16)
        for _ in pypto.loop(0, y.shape[2], 4):
            total[:] = total
            before = total
            total = total + before
        y[0:, 0:, 0:] = total

    y = torch.zeros(4, 2, 1, dtype=torch.bfloat16)
    double(y)
    assert y.unique().tolist() == [6]


def test_pairs_of_neighbours_are_read_and_written_a_vector_at_a_time():
    @jit
    def butterfly(x: Tensor([DYNAMIC, ...], DT_BF16)):
        u, v = x[:, 0::2], x[:, 1::2]
        return pypto.stack([u + v, u - v], -1)

    x = torch.randn(33, 86).bfloat16()
    plan = Plan(butterfly, x)
    assert "store_interleaved" in plan.source and "_strided" not in plan.source
    u, v = x.double().unflatten(1, (-1, 2)).unbind(-1)
    assert_close(plan.result, torch.stack([u + v, u - v], -1))


@pytest.mark.parametrize("in_place", [False, True])
def test_the_operands_of_a_concatenation_go_straight_to_a_destination_that_they_do_not_read(in_place):
    @jit
    def swap(x: Rows, y: Rows):
        y[:] = pypto.concat([x[:, 20:] * 2, x[:, :20]], -1)

    x = torch.randn(70, 51)
    expected, y = torch.cat([x[:, 20:] * 2, x[:, :20]], -1), x if in_place else torch.empty_like(x)
    assert bool(Plan(swap, x, y).temporaries) == in_place
    assert_close(y, expected)


def test_a_copy_of_a_concatenation_outlives_a_further_copy():
    """The backward compares the scatter's destination with its result."""

    def lowered(x, places, values):
        return torch.cat([x * 2, x * 3]).scatter_reduce(0, places, values, "amin")

    x, places, values = torch.randn(3, 40, requires_grad=True), torch.randint(6, (4, 40)), torch.randn(4, 40)
    with torch.enable_grad():
        actual, expected = (torch.autograd.grad(f(x, places, values).sum(), x)[0] for f in (jit(lowered), lowered))
    assert_close(actual, expected)


@pytest.mark.parametrize("updates", [1, 2, 3, 4])
def test_a_copy_that_is_updated_in_place_outlives_its_copy_back(updates):
    def round_trips(x, rows):
        outer = x.clone()
        inner = outer.clone()
        for _ in range(updates):
            inner.index_add_(0, rows, torch.ones_like(x))
        outer.copy_(inner)
        x.copy_(outer)
        return outer * 2

    x, rows = torch.randn(5, 40), torch.tensor([1, 1, 4, 0, 1])
    expected = round_trips(x.double(), rows)
    assert_close(Plan(jit(round_trips), x, rows).result, expected)
    assert_close(x * 2, expected)


def test_the_odd_places_may_be_stored_first():
    @jit
    def butterfly(x: Rows, y: Rows):
        y[:, 1::2] = x[:, 0::2] - x[:, 1::2]
        y[:, 0::2] = x[:, 0::2] + x[:, 1::2]

    x, y = torch.randn(33, 86), Guarded(33, 86)
    assert "store_interleaved" in Plan(butterfly, x, y.tensor).source
    u, v = x.double().unflatten(1, (-1, 2)).unbind(-1)
    assert_close(y.checked(), torch.stack([u + v, u - v], -1).flatten(1))


@pytest.mark.parametrize("in_place", [False, True])
def test_a_concatenation_that_is_read_once_needs_no_memory(in_place):
    @jit
    def rotate(x: Rows, y: Rows):
        y[:] = x * 3 + pypto.concat([-x[:, 20:], x[:, :20]], -1)

    x = torch.randn(70, 51)
    expected, y = x * 3 + torch.cat([-x[:, 20:], x[:, :20]], -1), x if in_place else torch.empty_like(x)
    assert bool(Plan(rotate, x, y).temporaries) == in_place
    assert_close(y, expected)


def test_matmuls_write_results_that_are_returned_later():
    @jit
    def gradients(x: Rows, weight: Rows, grad: Rows):
        return grad @ weight, grad.T @ x

    x, weight, grad = torch.randn(70, 51), torch.randn(33, 51), torch.randn(70, 33)
    plan = Plan(gradients, x, weight, grad)
    assert (plan.blocks, plan.temporaries) == (2, [])
    assert_close(plan.result[0], grad.double() @ weight.double())
    assert_close(plan.result[1], grad.double().T @ x.double())


def test_an_operand_is_not_put_off_past_a_write_to_what_it_reads():
    @jit
    def saved(x: Rows, y: Rows):
        both = pypto.concat([x, x + 1], -1)
        x[:] = x * 0
        y[:] = both

    x, y = torch.randn(9, 21), Guarded(9, 42)
    expected = torch.cat([x, x + 1], -1)
    saved(x, y.tensor)
    assert_close(y.checked(), expected)


@pytest.mark.parametrize(("shift", "blocks"), [(40, 1), (1, 2)])
def test_a_slice_is_updated_in_place_unless_the_update_reads_it(shift, blocks):
    @jit
    def add_rows(y: Tensor([...], DT_FP32), shift: int):
        y[shift : shift + 30, 2:] += y[:30, 2:]

    y = torch.randn(70, 37)
    expected = y.clone()
    expected[shift : shift + 30, 2:] += y[:30, 2:]
    assert Plan(add_rows, y, shift).blocks == blocks
    assert torch.equal(y, expected)


def test_a_scatter_builds_its_result_where_it_is_returned():
    @jit
    def add_rows(x: Tensor([...], DT_FP32), index: Tensor([...], DT_INT32)):
        return pypto.index_add(x, 0, index, x)

    x, index = torch.randn(70, 37), torch.randint(70, [70], dtype=torch.int32)
    plan = Plan(add_rows, x, index)
    assert not plan.temporaries
    assert_close(plan.result, x.index_add(0, index, x))
