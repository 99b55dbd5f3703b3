"""What cannot be honoured is an error at the user's line."""

import itertools
import random
import traceback
import types

import numpy as np
import pytest
import torch
from plain_python import FP32, Int, Integers, Matrix

import pypto
import tilewright
from helpers import assert_close, raises_at

jit = pypto.frontend.jit
pytestmark = pytest.mark.usefixtures("interpreted")


def rows(count):
    return torch.arange(count * 3.0).view(count, 3)


def test_rebinding_an_output_in_a_kernel_or_a_helper():
    def helper(x, result):
        for _ in pypto.loop(x.shape[0]):
            result, _other = x * 2, x

    @jit
    def direct(x: Matrix, out: Matrix):
        out = x + out.shape[0]

    @jit
    def indirect(x: Matrix, out: Matrix):
        helper(x, out)

    with raises_at(ValueError, "out = x +", match=r"write `out\[:\] = \.\.\.`"):
        direct(rows(2), rows(2))
    with raises_at(ValueError, "result, _other =", match=r"result\[:\]"):
        indirect(rows(2), rows(2))


def test_rebinding_an_argument_is_fine_if_either_is_used():
    @jit
    def kernel(x: Matrix, unused: Matrix, off: Matrix):
        x = x + 1
        off = None
        for _ in pypto.loop(3):
            unused = x * 2
        return unused

    assert_close(kernel(rows(2), rows(2), rows(2)), rows(2) * 2 + 2)


def test_reading_a_tensor_that_nothing_writes():
    @jit
    def kernel(x: Matrix):
        t = pypto.tensor([3], FP32)
        return x + t

    with raises_at(ValueError, "x + t", match="nothing writes"):
        kernel(rows(2))


def test_writing_to_a_slice_that_is_never_read():
    @jit
    def lost(x: Matrix):
        for i in pypto.loop(x.shape[0]):
            row = x[i]
            row += 1

    @jit
    def read_in_the_next_iteration(x: Matrix, y: Matrix):
        row = x[0]
        for i in pypto.loop(x.shape[0]):
            y[i] = row
            row[:] = x[i]

    with raises_at(ValueError, "row += 1", match="never read"):
        lost(rows(2))
    y = torch.zeros(3, 3)
    read_in_the_next_iteration(rows(3), y)
    assert_close(y, rows(3)[[0, 0, 1]])


def test_a_result_whose_shape_comes_from_data():
    @jit
    def kernel(v: Integers):
        return pypto.zeros(v[0])

    with raises_at(ValueError, "return pypto.zeros", match="not known until the kernel runs"):
        kernel(torch.ones(1).int())


def test_a_tensor_returned_inside_an_object():
    @jit
    def kernel(x: Matrix):
        return types.SimpleNamespace(rows=[x + 1])

    with raises_at(TypeError, "return types.", match="inside a SimpleNamespace"):
        kernel(rows(1))


def test_a_name_of_two_types_is_an_error_only_where_it_is_used():
    @jit
    def kernel(x: Matrix, k: Int):
        if k:
            t = pypto.zeros(2)
        else:
            t = pypto.zeros(4)
        x[:] = 1.0
        return t + 1

    with raises_at(TypeError, "return t + 1", match=r"`t` is a tensor of .*\[2\] on one path and .*\[4\] on another"):
        kernel(rows(1), 1)


def test_returns_of_two_types():
    @jit
    def kernel(x: Matrix, k: Int):
        if k:
            return "text"
        return x

    with raises_at(TypeError, "return x", match="the returned value is 'text' on one path"):
        kernel(rows(1), 1)


def test_an_expression_of_two_types():
    @jit
    def kernel(x: Matrix, k: Int):
        return pypto.cast(x, FP32 if k else pypto.DT_FP16)

    with raises_at(NotImplementedError, "FP32 if k", match="cannot choose"):
        kernel(rows(1), 1)


def test_a_carried_name_that_keeps_changing_type():
    @jit
    def kernel(x: Matrix):
        gathered = pypto.zeros(3)
        for i in pypto.loop(x.shape[0]):
            gathered = pypto.concat([gathered, x[i]])

    with raises_at(TypeError, "pypto.concat", match=r"`gathered` is .*\[6\] when an iteration starts and .*\[9\]"):
        kernel(rows(3))


def test_a_python_value_that_changes_is_never_taken_from_one_recording():
    @jit
    def kernel(x: Matrix):
        mode = "add"
        for i in pypto.loop(x.shape[0]):
            if i == 2:
                mode = "negate"
        return x if mode == "add" else -x

    with raises_at(TypeError, "return x if mode", match="`mode` is 'negate' on one path and 'add' on another"):
        kernel(rows(3))


def test_using_a_name_that_was_not_set(mode):
    @jit
    def kernel(x: Matrix, k: Int):
        for i in pypto.loop(x.shape[0]):
            last = x[i] + 1
        if k:
            n = k + 1
        doubled = last * 2
        return doubled * n

    assert_close(kernel(rows(2), 1), (rows(2)[1] + 1) * 4)
    with raises_at(ValueError, "last * 2", match="did not run"):
        kernel(rows(0), 1)
    with raises_at(ValueError, "doubled * n", match="did not run"):
        kernel(rows(2), 0)


def test_dynamic_shapes_on_two_paths_must_agree_when_used():
    @jit
    def kernel(x: Matrix, y: Matrix, k: Int):
        chosen = x + 1 if k else y + 2
        return chosen * 2

    assert_close(kernel(rows(2), rows(2), 0), rows(2) * 2 + 4)
    with raises_at(ValueError, "chosen * 2", match="another shape"):
        kernel(rows(2), rows(3), 0)


LOG = []
MUTATIONS = {
    "append": lambda state: state.items.append(1),
    "global list": lambda _: LOG.append(1),
    "new key": lambda state: state.table.setdefault(len(state.table), 1),
    "set": lambda state: state.marks.add(len(state.marks)),
    "text": lambda state: setattr(state, "text", state.text + "."),
    "array": lambda state: np.add(state.array, 1, out=state.array),
}


@pytest.mark.parametrize("mutation", MUTATIONS)
def test_changes_to_python_objects_that_cannot_be_honoured(mutation):
    def fresh():
        return types.SimpleNamespace(items=[], table={}, marks=set(), text="", array=np.zeros(2))

    mutate = MUTATIONS[mutation]

    @jit
    def in_loop(k: Int):
        state = fresh()
        for _ in pypto.loop(k):
            mutate(state)

    @jit
    def in_branch(k: Int):
        state = fresh()
        if k > 1:
            mutate(state)

    with raises_at(NotImplementedError, "for _ in", match="run-time loop or branch"):
        in_loop(3)
    with raises_at(NotImplementedError, "if k > 1", match="run-time loop or branch"):
        in_branch(3)


def test_a_chosen_list_that_is_changed_through_another_name():
    @jit
    def kernel(k: Int):
        a, b = [1, 2], [3, 4]
        chosen = a if k else b
        a[0] = 9
        return chosen[0]

    @jit
    def shared_on_one_path(k: Int):
        a, b = [0], [5]
        if k > 0:
            a = b = [1]
        a[0] += 1
        return b[0]

    @jit
    def shared_in_the_first_iteration(k: Int):
        a = b = [0]
        for i in pypto.loop(k):
            a[0] += 1
            a, b = [b[0] + i], [a[0] - i]
        return a[0], b[0]

    @jit
    def equal_so_far(k: Int):
        a, b = [0], [0]
        picked = a if k else b
        picked[0] = 1
        return a[0]

    @jit
    def replaced_by_a_loop(k: Int):
        a = b = [0]
        for _ in pypto.loop(k):
            a = [0]
        a[0] = 1
        return b[0]

    with raises_at(NotImplementedError, "picked = a if k", match="changed afterwards"):
        equal_so_far(0)
    with raises_at(NotImplementedError, "for _ in", match="changed afterwards"):
        replaced_by_a_loop(0)
    with raises_at(NotImplementedError, "if k > 0", match="changed afterwards"):
        shared_on_one_path(1)
    with pytest.raises(tilewright.Error, match=r"changed (afterwards|in place)"):
        shared_in_the_first_iteration(2)
    with raises_at(NotImplementedError, "chosen = a if k", match="changed afterwards"):
        kernel(1)


@pytest.mark.parametrize(
    ("draw", "text"),
    [
        (lambda counter: next(counter), "iterator"),
        (lambda counter: counter.__next__(), "iterator"),
        (lambda counter: dict(zip("a", counter, strict=False))["a"], "iterator"),
        (lambda counter: random.random(), "random number"),
    ],
)
def test_python_values_that_would_differ_in_each_iteration(draw, text):
    @jit
    def kernel(x: Matrix):
        counter = itertools.count()
        for i in pypto.loop(x.shape[0]):
            x[i] = x[i] + draw(counter)

    with raises_at(NotImplementedError, "lambda counter", match=text):
        kernel(rows(3))


def test_a_name_that_only_a_later_iteration_sets():
    @jit
    def kernel(x: Matrix):
        for i in pypto.loop(x.shape[0]):
            if i > 1:
                x[i] = previous  # noqa: F821
            if i > 0:
                previous = x[i] + 1

    with pytest.raises(UnboundLocalError, match="give it a value of that type before the loop"):
        kernel(rows(3))


def tiles(n):
    for i in pypto.loop(n):
        yield i * 2


@pytest.mark.parametrize(
    "consume",
    [
        lambda n: [i for i in pypto.loop(n)],  # noqa: C416
        lambda n: sum(i for i in range(n)),
        lambda n: list(pypto.loop(n)),
        lambda n: dict(zip(pypto.loop(n), "abc", strict=False)),
        lambda n: sum(tiles(n)),
        lambda n: [*enumerate(tiles(n))],
    ],
)
def test_a_loop_outside_a_for_statement(consume):
    with pytest.raises(tilewright.UnsupportedError, match="directly in a `for` statement"):
        jit(lambda v: consume(v[0]))(torch.ones(1).int())


def test_a_while_loop_that_keeps_changing_a_shape():
    @jit
    def kernel(k: Int):
        grown = pypto.ones(1)
        while k > 0:
            grown, k = pypto.concat([grown, grown], 0), k - 1
        return grown

    with raises_at(TypeError, "pypto.concat", match="when an iteration starts"):
        kernel(3)


def test_a_run_time_while_beside_a_jump_in_finally():
    @jit
    def kernel(k: Int):
        while k > 1:
            k //= 2
        for _ in range(1):
            try:
                pass
            finally:
                continue  # noqa: B012

    with raises_at(NotImplementedError, "while k > 1", match="`finally`"):
        kernel(3)


def test_an_exception_caught_outside_a_branch():
    @jit
    def kernel(x: Matrix, k: Int):
        try:
            if k:
                x[:] = x + {}["missing"]
        except KeyError:
            x[:] = 0.0

    with raises_at(NotImplementedError, "if k:", match="left before its end"):
        kernel(rows(1), 0)


def test_a_symbolic_value_where_python_needs_a_number():
    @jit
    def repeats(k: Int):
        return [1.0] * k

    @jit
    def looks_up(k: Int):
        return {1: 2}.get(k, 0)

    with raises_at(TypeError, "[1.0] * k", match="known only when the kernel runs"):
        repeats(1)
    with raises_at(TypeError, ".get(k, 0)", match="known only when the kernel runs"):
        looks_up(1)


def test_run_time_checks_on_scalars(mode):
    @jit
    def kernel(a: Int, b: Int, step: Int, position: Int, limit: Int):
        quotient = 7 // a
        share = 1.5 / b
        for _ in pypto.loop(0, 4, step):
            quotient += 1
        assert limit != 1, "limit {is} one"
        if limit > 5:
            raise ValueError("limit is too large")
        return quotient, share, [4, 5][position]

    assert [each.item() for each in kernel(-2, 3, 2, -1, 0)] == [-2, 0.5, 5]
    with raises_at(ZeroDivisionError, "7 // a", match="division of 7 by zero"):
        kernel(0, 1, 1, 0, 0)
    with raises_at(ZeroDivisionError, "1.5 / b"):
        kernel(1, 0, 1, 0, 0)
    with raises_at(ValueError, "pypto.loop(0, 4, step)", match="cannot be zero"):
        kernel(1, 1, 0, 0, 0)
    with raises_at(IndexError, "[4, 5][position]", match="index 2 is out of range for 2 items"):
        kernel(1, 1, 1, 2, 0)
    with raises_at(tilewright.CheckError, "assert limit", match="limit {is} one"):
        kernel(1, 1, 1, 0, 1)
    with raises_at(ValueError, "raise ValueError", match="limit is too large"):
        kernel(1, 1, 1, 0, 6)


@pytest.mark.parametrize(
    ("body", "kind", "text"),
    [
        (lambda k: pypto.loop(0, k, 0), ValueError, "cannot be zero"),
        (lambda k: pypto.loop(k * 0.5), TypeError, "got a float"),
        (lambda k: pypto.loop_unroll(k, unroll_list=[0]), ValueError, "positive ints"),
        (lambda k: pypto.is_loop_begin(k), ValueError, "index of a pypto.loop"),
        (lambda k: k + 2**63, ValueError, "does not fit in 64 bits"),
        (lambda k: k.concrete(), ValueError, "is_concrete"),
        (lambda k: k + pypto.SymbolicScalar("n"), ValueError, "'n' has no value"),
    ],
)
def test_bad_scalar_arguments(body, kind, text):
    @jit
    def kernel(k: Int):
        body(k)

    with raises_at(kind, "lambda k", match=text):
        kernel(1)


def test_a_tensor_kept_from_another_kernel():
    kept = []
    jit(lambda x: kept.append(x + 1))(rows(1))
    with raises_at(ValueError, "x + kept[0]", match="another kernel"):
        jit(lambda x: x + kept[0])(rows(1))


def test_a_loop_outside_a_kernel():
    with raises_at(NotImplementedError, "pypto.loop(3)", match="only inside a kernel"):
        pypto.loop(3)


def test_tracebacks_show_the_users_frames_and_not_the_recorders():
    def helper(x, i):
        if i > 1:
            return x + pypto.zeros(4)
        return x

    @jit
    def kernel(x: Matrix):
        for i in pypto.loop(x.shape[0]):
            helper(x, i)

    with pytest.raises(tilewright.ShapeError) as caught:
        kernel(rows(3))
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert [(frame.name, frame.line) for frame in frames[-2:]] == [
        ("kernel", "helper(x, i)"),
        ("helper", "return x + pypto.zeros(4)"),
    ]


def test_limits_on_size_and_nesting():
    def descend(k):
        return descend(k - 1) if k > 0 else k

    @jit
    def endless_recursion(k: Int):
        return descend(k)

    @jit
    def endless_unrolling(x: Matrix):
        while True:
            x = x + 1.0

    with raises_at(NotImplementedError, "descend(k - 1)", match="nested more than 100 deep"):
        endless_recursion(3)
    with raises_at(NotImplementedError, "x = x + 1.0", match="past 100000 operations"):
        endless_unrolling(rows(1))
