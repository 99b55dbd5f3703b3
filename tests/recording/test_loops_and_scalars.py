"""What the tile language adds to Python's control flow, and what recording costs."""

import concurrent.futures
import linecache
import warnings

import pytest
import torch
from plain_python import FP32, Int, Matrix

import pypto
import tilewright
from helpers import assert_close, assert_same
from pypto import _recording

jit = pypto.frontend.jit
MATRIX = _recording.TensorArgument(FP32, (None, 3))


def program_lines(function):
    arguments = {"x": MATRIX, "k": _recording.IntegerArgument()}
    program = _recording.record(function, arguments).program
    program.verify()
    return str(program).splitlines()


def test_loop_unroll_covers_every_step_once(mode):
    @jit
    def kernel(log: pypto.Tensor([pypto.DYNAMIC, 4], pypto.DT_INT32), start: Int, stop: Int, step: Int):
        count = 0
        for i, width in pypto.loop_unroll(start, stop, step, unroll_list=[2, 4, 2]):
            for column, value in enumerate([i, width, pypto.is_loop_begin(i), pypto.is_loop_end(i)]):
                log[count, column] = value
            count += 1
        return count

    for bounds, groups in [
        ((0, 11, 1), [(0, 4), (4, 4), (8, 2), (10, 1)]),
        ((9, -9, -3), [(9, 4), (-3, 2)]),
        ((5, 6, 2), [(5, 1)]),
        ((5, -5, 1), []),
    ]:
        log = torch.zeros(5, 4).int()
        count = kernel(log, *bounds).item()
        assert log[:count].tolist() == [[*group, n == 0, n == len(groups) - 1] for n, group in enumerate(groups)]


def test_hints_change_nothing(interpreted):
    @pypto.frontend.function
    def step(total, row, *, weight=2):
        return total + row * weight

    @jit
    def kernel(x: Matrix):
        total = pypto.zeros(3)
        for _ in pypto.loop(2, idx_name="i"):
            for i in pypto.loop(0, x.shape[0], name="a", idx_name="i", unroll_list=[4], parallel=True):
                total = step(total, row=x[i])
        return total

    x = torch.randn(9, 3)
    assert_close(kernel(x), x.sum(0) * 4)


def test_carrying_a_narrow_float_does_not_round_it(mode):
    @jit
    def kernel(x: pypto.Tensor([pypto.DYNAMIC, 3], pypto.DT_BF16)):
        total = x[0]
        for i in pypto.loop(1, x.shape[0]):
            total = total + x[i]
        return total

    assert_same(kernel(torch.ones(1024, 3).bfloat16()), torch.full([3], 1024).bfloat16())


def test_a_result_is_zero_outside_its_valid_corner(mode):
    @jit
    def kernel(x: Matrix, k: Int):
        return (pypto.view(x, [4, 5], [1, 0]) if k else pypto.ones(4, 5)) + 1

    x = torch.randn(3, 3)
    assert_close(kernel(x, 1), torch.nn.functional.pad(x[1:] + 1, [0, 2, 0, 2]))
    assert_close(kernel(x, 0), torch.full([4, 5], 2))


def test_a_name_rebound_to_a_view_of_itself_restarts(interpreted):
    @jit
    def kernel(x: Matrix, y: Matrix):
        for i in pypto.loop(x.shape[0]):
            x = pypto.view(x, [1, 3], [i, 0])
            x = x.reshape([3])
            y[i] = x * 2

    x, y = torch.randn(2, 4, 3)
    with pytest.warns(tilewright.KernelWarning, match="rebinds `x` to a view or reshape of itself") as caught:
        kernel(x, y)
    assert "for i in" in linecache.getline(caught[0].filename, caught[0].lineno)
    assert_close(y, x * 2)


@pytest.mark.parametrize("how", ["rebinds", "stores", "adds in place", "pads", "shrinks once"])
def test_a_carried_extent_that_can_shrink_warns(how, interpreted):
    @jit
    def kernel(x: Matrix):
        total = pypto.zeros(4, 3)
        for row in pypto.loop(0, x.shape[0], 4):
            tile = pypto.view(x, [4, 3], [0 if how == "shrinks once" else row, 0])
            if how == "stores":
                total[:] = total + tile
            elif how == "adds in place":
                total += tile
            else:
                total = total + (pypto.fillpad(tile) if how == "pads" else tile)
        return total

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kernel(torch.ones(6, 3))
    assert ["shrinks it" in str(each.message) for each in caught] == [True] * (how in ("rebinds", "stores"))


@pytest.mark.filterwarnings("error")
def test_a_tile_that_is_carried_but_never_read_does_not_warn(interpreted):
    @jit
    def kernel(x: Matrix):
        total = pypto.zeros(4, 3)
        for _ in pypto.loop(x.shape[0]):
            for row in pypto.loop(0, x.shape[0], 4):
                tile = x[row : row + 4]
                once, twice = (tile * factor for factor in (1, 2))
                total += once + twice
        return total

    assert kernel(torch.ones(6, 3))[:, 0].tolist() == [36, 36, 18, 18]


def test_scalars_outside_a_kernel():
    five, named = pypto.symbolic_scalar(5), pypto.SymbolicScalar("n")
    assert ((five * 3 - 22) // 2).concrete() == -4
    assert (five / 2, (five / 2).concrete()) == (2.5, 2)
    assert [five.min(3).concrete(), five.max(3).concrete(), pypto.min(9, five).concrete()] == [3, 5, 5]
    assert pypto.SymbolicScalar("n", 7).concrete() == 7
    assert (str(five), f"{five:03d}", list(range(five))[-1], five * 0.5, bool(five > 4)) == ("5", "005", 4, 2.5, True)
    kinds = [(each.is_immediate(), each.is_symbol(), each.is_expression()) for each in (five, named, named + 1)]
    assert kinds == [(True, False, False), (False, True, False), (False, False, True)]
    assert (named - named).concrete() == 0
    with pytest.raises(ValueError, match="'n' is known only when the kernel runs"):
        named.concrete()
    with pytest.raises(ZeroDivisionError):
        five // 0


def test_a_static_dim_has_the_scalar_methods(interpreted):
    assert jit(lambda x: x.shape[0].min(2) + x.shape[0].max(2))(torch.ones(5)) == 7


def squares_chain(x, k, steps):
    for _ in range(steps):
        k = (k * k + k) % 1009


def conditional_updates(x, k, steps):
    for step in range(steps):
        if k % (step + 2) == 0:
            x, k = x * 2, k + 1
        x += 1


def unrolled_conditions(x, k, steps):
    for i in pypto.loop(k):
        for step in range(steps):
            if i == step:
                continue
            x[i] = x[i] + step


def loops_in_a_row(x, k, steps):
    total = x + 0
    for _ in range(steps):
        for _ in pypto.loop(k):
            total = total + x
        total += 1


@pytest.mark.parametrize("body", [squares_chain, conditional_updates, unrolled_conditions, loops_in_a_row])
def test_programs_grow_linearly(body):
    small, large = (sum(map(len, program_lines(lambda x, k, steps=steps: body(x, k, steps)))) for steps in (40, 160))
    assert large < 5 * small


def test_a_counter_with_a_fixed_stride_needs_no_variable():
    def kernel(x, k):
        row = 0
        for _ in pypto.loop(k):
            x[row] = 1.0
            row += 2

    assert not any("declare" in line for line in program_lines(kernel))


def test_threads_record_at_once(interpreted):
    def run(factor):
        @jit
        def kernel(x: Matrix):
            total = pypto.zeros(3)
            for i in pypto.loop(x.shape[0]):
                for _ in range(30):
                    total = total + x[i] * factor if i % 2 else total
            return total

        return kernel(torch.ones(4, 3))[0].item()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(8))) == [60 * factor for factor in range(8)]


def test_a_named_scalar_reads_its_variable(mode):
    @pypto.jit
    def survey(marks: pypto.Tensor([pypto.DYNAMIC, 3])):
        seen, trips = pypto.SymbolicScalar(0), pypto.SymbolicScalar("trips", 0)
        for row in pypto.loop(marks.shape[0]):
            trips = pypto.symbolic_scalar("trips") + 1
            for column, _ in pypto.loop_unroll(3):
                if pypto.cond(marks[row, column] > 0):
                    seen = pypto.SymbolicScalar("seen") + 1
        return (lambda: pypto.SymbolicScalar("seen") * 100)() + trips

    for marks in (torch.eye(5, 3), torch.zeros(2, 3), torch.ones(0, 3)):
        assert survey(marks.int()) == marks.sum() * 100 + len(marks)


def test_a_named_scalar_with_no_variable_has_no_value(interpreted):
    @pypto.jit
    def unknown(x):
        count = pypto.SymbolicScalar("count")
        return x * count

    with pytest.raises(ValueError, match="'count' has no value in this kernel"):
        unknown(torch.ones(3))
