"""Matmuls with their neighbours: computed operands, epilogues, stacks of rows, and loops written for an NPU."""

import re

import pytest
import torch

import pypto
from helpers import Guarded, assert_close, assert_same, interpreting, raises_at
from plans import Plan
from pypto import DT_BF16, DT_FP32, DT_INT32, DYNAMIC, Tensor

jit = pypto.frontend.jit
Rows = Tensor([DYNAMIC, ...])
Fixed = Tensor([...])
pytestmark = pytest.mark.usefixtures("compiled")


def whole(*shape, dtype=torch.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return torch.randint(-4, 5, shape).to(dtype)


def with_workspace(kilobytes):
    return jit(runtime_options={"max_workspace_kb": kilobytes})


@pytest.mark.parametrize("transposed", [True, False])
def test_weights_are_dequantised_a_panel_at_a_time(transposed):
    @with_workspace(1500)
    def project(x: Rows, codes: Fixed, scales: Fixed):
        weights = pypto.cast(pypto.cast(codes, DT_FP32) * scales, DT_BF16)
        return pypto.matmul(x, weights, DT_FP32, b_trans=transposed)

    codes, scales = torch.randint(-128, 128, (1061, 1203), dtype=torch.int8), 2.0 ** whole(1061, 1).clamp(0, 1)
    weights = codes.double() * scales
    arguments = (codes, scales) if transposed else (codes.T.contiguous(), scales.T.contiguous())
    for rows in (0, 1, 2, 15, 16, 67):
        x = whole(rows, 1203, dtype=torch.bfloat16)
        assert_same(project(x, *arguments), (x.double() @ weights.T).float())


@pytest.mark.parametrize("by_rows", [False, True])
def test_int8_weights_are_widened_where_they_lie(by_rows):
    @jit
    def project(x: Rows, codes: Fixed):
        return pypto.matmul(x, pypto.cast(codes, DT_FP32), b_trans=by_rows)

    codes = torch.randint(-128, 128, (333, 271) if by_rows else (271, 333), dtype=torch.int8)
    for rows in (1, 5, 20, 70):
        x = whole(rows, 271)
        plan = Plan(project, x, codes)
        assert_same(plan.result, (x.double() @ (codes.T if by_rows else codes).double()).float())
    assert plan.blocks == 1


def test_the_scale_of_a_group_is_one_load_for_a_vector():
    @jit
    def scaled(a: Rows, b: Fixed, scale_a: Rows, scale_b: Fixed):
        return pypto.scaled_mm(a, b, DT_FP32, scale_a, scale_b, b_trans=True, scale_b_trans=True)

    def operand(rows):
        values, exponents = whole(rows, 320), torch.randint(126, 129, (rows, 5, 2), dtype=torch.uint8)
        factors = (2.0 ** (exponents.double() - 127)).flatten(1).repeat_interleave(32, 1)
        return values.to(torch.float8_e4m3fn), exponents, values * factors

    b, scale_b, exact_b = operand(333)
    for rows in (1, 5, 40):
        a, scale_a, exact_a = operand(rows)
        plan = Plan(scaled, a, b, scale_a, scale_b)
        assert_same(plan.result, (exact_a @ exact_b.T).float())
    assert "gather(" not in plan.source


def test_computed_integer_operands_are_exact():
    @jit
    def mixed(x: Rows, w: Rows, wide: Rows):
        return pypto.matmul(x, w ^ 1, DT_INT32), pypto.matmul(x, wide, DT_INT32)

    w, wide = torch.randint(-128, 128, (530, 150), dtype=torch.int8), torch.randint(-999, 999, (530, 9)).int()
    w[:, 0] = -127
    for rows in (1, 3, 19):
        x = torch.full((rows, 530), -128, dtype=torch.int8)
        first, second = mixed(x, w, wide)
        assert_same(first, (x.long() @ (w ^ 1).long()).int())
        assert_same(second, (x.long() @ wide.long()).int())


def test_gathered_rows_and_an_epilogue_need_no_workspace_for_all_rows():
    @with_workspace(1000)
    def expert(table: Rows, ids: Rows, gate: Fixed, up: Fixed, y: Rows):
        x = pypto.index_select(table, 0, ids)
        y[:] = pypto.relu(pypto.matmul(x, gate, b_trans=True)) * pypto.matmul(x, up, b_trans=True)

    table, ids, gate, up = whole(50, 70), torch.randint(50, (5003,)).int(), whole(700, 70), whole(700, 70)
    y = Guarded(5003, 700)
    expert(table, ids, gate, up, y.tensor)
    assert_same(y.checked(), (table[ids] @ gate.T).relu() * (table[ids] @ up.T))


def test_a_batch_with_shared_weights_is_one_product():
    @jit
    def linear(x: Tensor([DYNAMIC, DYNAMIC, ...]), w: Fixed):
        return pypto.matmul(x, w, b_trans=True)

    w = whole(45, 67)
    for x in (whole(5, 7, 67), whole(9, 1, 67), whole(5, 9, 67)[:, :7]):
        plan = Plan(linear, x, w)
        assert "stacked_matmul" in plan.source
        assert_same(plan.result, x @ w.T)


def by_views(x, w, bias, y):
    for i in pypto.loop((x.shape[0] + 7) // 8):
        rows = pypto.view(x, [8, x.shape[1]], [i * 8, 0], valid_shape=[(x.shape[0] - i * 8).min(8), x.shape[1]])
        pypto.assemble(pypto.matmul(rows - pypto.amax(rows, -1, keepdim=True), w) + bias, [i * 8, 0], y)


def by_squares(x, w, bias, y):
    for row in pypto.loop(0, x.shape[0], 4):
        rows = x[row : row + 4] - pypto.amax(x[row : row + 4], -1, keepdim=True)
        for column in pypto.loop(0, w.shape[1], 16):
            y[row:, column:] = pypto.matmul(rows, w[:, column : column + 16]) + bias[column : column + 16]


def by_single_rows(x, w, bias, y):
    for row in pypto.loop(x.shape[0]):
        y[row] = pypto.matmul(x[row] - pypto.amax(x[row], -1), w) + bias


def by_slices_of_the_depth(x, w, bias, y):
    for row in pypto.loop(0, x.shape[0], 4):
        rows = x[row : row + 4] - pypto.amax(x[row : row + 4], -1, keepdim=True)
        total = pypto.zeros(4, w.shape[1])
        for start in pypto.loop(0, w.shape[0], 32):
            total += pypto.matmul(rows[:, start : start + 32], w[start : start + 32])
        y[row:, :] = total + bias


@pytest.mark.parametrize("body", [by_views, by_squares, by_single_rows, by_slices_of_the_depth])
def test_a_loop_over_a_few_rows_is_retiled(body):
    @jit
    def layer(x: Rows, w: Fixed, bias: Fixed, y: Rows):
        body(x, w, bias, y)

    w, bias = whole(70, 83), whole(83)
    for rows in (0, 1, 9, 1027, 2500):
        x, y = whole(rows, 70), Guarded(rows, 83)
        layer(x, w, bias, y.tensor)
        assert_same(y.checked(), (x - x.amax(-1, keepdim=True)) @ w + bias)
    heights = re.findall(r"matmul on tiles of \[(\d+)", str(layer.explain(x, w, bias, y.tensor)))
    assert min(map(int, heights)) >= 96


def test_a_retiled_loop_fails_at_the_same_row():
    @jit
    def layer(x: Rows, w: Fixed, bias: Fixed, y: Rows):
        by_single_rows(x, w, bias, y)

    x, w, bias = whole(30, 70), whole(70, 83), whole(83)
    outputs = torch.zeros(2, 21, 83)
    for y, interpreted in zip(outputs, (False, True)):
        with interpreting(interpreted), raises_at(IndexError, "y[row] =", "index 21 is out of range"):
            layer(x, w, bias, y)
    assert_same(*outputs)


def test_windows_that_are_treated_differently_are_not_retiled():
    @jit
    def centred(x: Rows, w: Fixed, y: Rows):
        for row in pypto.loop(0, x.shape[0], 4):
            y[row:, :] = pypto.matmul(x[row : row + 4] - pypto.amax(x[row : row + 4], 0, keepdim=True), w)

    x, w, y = whole(103, 20), whole(20, 33), Guarded(103, 33)
    assert "not retiled" in Plan(centred, x, w, y.tensor).notes
    assert_same(y.checked(), torch.cat([rows - rows.amax(0) for rows in x.split(4)]) @ w)


def test_a_branch_that_changes_a_value_makes_the_other_copy_nothing():
    @jit
    def masked(x: Fixed, w: Fixed, flag: pypto.SymbolicScalar):
        scores = pypto.matmul(x, w)
        if flag:
            scores = pypto.triu(scores)
        return pypto.softmax(scores, -1)

    x, w = torch.randn(33, 20), torch.randn(20, 47)
    for flag in (0, 1):
        plan = Plan(masked, x, w, flag)
        assert_close(plan.result, ((x.double() @ w.double()).triu(-99 + 99 * flag)).softmax(-1))
    assert "else" not in plan.text


@pytest.mark.parametrize("scaled", [False, True])
def test_a_matmul_adds_straight_into_a_slice(scaled):
    @jit
    def accumulate(a: Tensor([DYNAMIC] * 3), b: Tensor([DYNAMIC] * 3), y: Tensor([DYNAMIC] * 3), scaled: bool):
        for group in pypto.loop(y.shape[0]):
            y[group] += a[group] @ (b[group] * 2.0 if scaled else b[group])

    for m, k, n in [(50, 100, 48), (1, 37, 64), (5, 300, 203), (37, 600, 96), (40, 7, 3), (20, 0, 32)]:
        a, b, y = (torch.randint(-4, 5, (2, *shape)).float() for shape in [(m, k), (k, n), (m, n)])
        expected = y + a @ b * (2 if scaled else 1)
        plan = Plan(accumulate, a, b, y, scaled)
        assert torch.equal(y, expected)
        assert " adding" in plan.text and plan.blocks == 1 + scaled
