"""What the derivation makes of each kind of program: the right gradients, and no more work or memory than they need."""

import re

import pytest
import torch

import pypto
from pypto import DT_DOUBLE, DYNAMIC

Vector = pypto.Tensor([DYNAMIC])
Matrix = pypto.Tensor([DYNAMIC, DYNAMIC])
Rows = pypto.Tensor([DYNAMIC, 4])


def leaves(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def check(function, *inputs):
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def graph_of(kernel, *args, stage="tensor"):
    backward = kernel.backward(*args)
    return backward._ask(
        lambda call: [g.text for g in call.lower() if g.stage.name.lower() == stage][-1], *backward.example_args
    )


def count(op, text):
    return len(re.findall(rf"= {op} ", text))


@pypto.jit
def recurrence(x: Rows, w):
    h, y = pypto.zeros(4, dtype=DT_DOUBLE), pypto.zeros(*x.shape, dtype=DT_DOUBLE)
    for t in pypto.loop(x.shape[0]):
        h = pypto.tanh(h * w + x[t])
        y[t] = h
    return y


@pypto.jit
def recurrence_in_memory(x: Rows, w):
    y = x * 1.0
    for t in pypto.loop(1, x.shape[0]):
        y[t] = pypto.sin(y[t - 1] * w) + y[t]
    return y


@pypto.jit
def recurrence_in_a_ring(x: Rows, w):
    ring = pypto.zeros(2, 4, dtype=DT_DOUBLE)
    for t in pypto.loop(x.shape[0]):
        ring[t % 2] = pypto.sin(ring[(t + 1) % 2] * w + x[t]) + ring[t % 2] * 0.5
    return ring


@pypto.jit
def until_small(x: Rows, w):
    h = x * w
    while pypto.sum(pypto.sum(h * h, 0), 0) > 0.01:
        h = pypto.sin(h) * 0.7
    return h


@pypto.jit
def stops_early(x: Rows, w):
    h = w * 1.0
    for t in pypto.loop(x.shape[0]):
        if t == 7:
            break
        h = pypto.cos(h) * x[t] if t % 3 == 0 else h + x[t]
    return h


@pypto.jit
def overlapping_tiles(x: Rows, w):
    y = pypto.zeros(*x.shape, dtype=DT_DOUBLE)
    for start in pypto.loop(0, x.shape[0], 2):
        y[start : start + 5] = pypto.exp(x[start : start + 5] * w) * (start + 1)
    return y


@pypto.jit
def ragged_sum(x: Rows, w):
    total = pypto.zeros(1, 4, dtype=DT_DOUBLE)
    for start in pypto.loop(0, x.shape[0], 4):
        total = total + pypto.sum(pypto.sin(x[start : start + 4] * w), 0, keepdim=True)
    return total * total


LOOPS = [
    recurrence,
    recurrence_in_memory,
    recurrence_in_a_ring,
    until_small,
    stops_early,
    overlapping_tiles,
    ragged_sum,
]


@pytest.mark.parametrize("budget", [None, "1"])
@pytest.mark.parametrize("kernel", LOOPS, ids=lambda kernel: kernel.__name__)
def test_loops_match_finite_differences(kernel, budget, interpreted, monkeypatch):
    if budget:
        monkeypatch.setenv("TILEWRIGHT_TAPE_BYTES", budget)
    fresh = pypto.jit(kernel.__wrapped__)
    for length in (1, 11):
        check(fresh, *leaves((length, 4), 4))


def test_a_long_recurrence_is_checkpointed(compiled):
    x, w = leaves((70_000, 4), 4)
    assert "checkpointed" in str(recurrence.backward(x, w).explain())
    weights = torch.zeros_like(x)
    weights[65_500:65_600] = 1  # Across the end of a segment.
    found = torch.autograd.grad(recurrence(x, w), x, weights)[0]
    h = recurrence(x, w)[65_299].detach()
    total = 0
    for t in range(65_300, 65_600):
        h = torch.tanh(h * w + x[t])
        total = total + h @ weights[t]
    torch.testing.assert_close(found[65_300:], torch.autograd.grad(total, x)[0][65_300:])


def test_a_sum_needs_no_tape_and_its_backward_is_parallel():
    text = graph_of(ragged_sum, *leaves((11, 4), 4), stage="execute")
    assert "tape" not in text and "parallel" in text


def attention_with(update):
    @pypto.jit
    def attention(q: Rows, k: Rows, v: Rows):
        out = pypto.zeros(*q.shape, dtype=DT_DOUBLE)
        for i in pypto.loop(0, q.shape[0], 4):
            m = pypto.full([4, 1], float("-inf"), DT_DOUBLE)
            total, acc = pypto.zeros(4, 1, dtype=DT_DOUBLE), pypto.zeros(4, 4, dtype=DT_DOUBLE)
            for j in pypto.loop(0, k.shape[0], 3):
                m, total, acc = update(q[i : i + 4] @ k[j : j + 3].T, v[j : j + 3], m, total, acc)
            out[i : i + 4] = acc / total
        return out

    return attention


def online(s, v, m, total, acc):
    new = pypto.maximum(m, pypto.amax(s, -1, keepdim=True))
    p, rescale = pypto.exp(s - new), pypto.exp(m - new)
    return new, total * rescale + pypto.sum(p, -1, keepdim=True), acc * rescale + p @ v


def in_base_two(s, v, m, total, acc):
    new = pypto.maximum(pypto.amax(s, -1, keepdim=True), m)
    p, rescale = pypto.exp2((s - new) * 0.7), pypto.exp2((m - new) * 0.7)
    return new, total * rescale + pypto.sum(p, -1, keepdim=True), acc * rescale + p @ v


def by_tiles_own_maximum(s, v, m, total, acc):
    own = pypto.amax(s, -1, keepdim=True)
    p, new = pypto.exp(s - own), pypto.maximum(m, own)
    old, fresh = pypto.exp(m - new), pypto.exp(own - new)
    return new, total * old + pypto.sum(p, -1, keepdim=True) * fresh, acc * old + (p @ v) * fresh


def forgets_to_rescale(s, v, m, total, acc):
    new = pypto.maximum(m, pypto.amax(s, -1, keepdim=True))
    p = pypto.exp(s - new)
    return new, total * pypto.exp(m - new) + pypto.sum(p, -1, keepdim=True), acc + p @ v


def adds_one(s, v, m, total, acc):
    new, total, acc = online(s, v, m, total, acc)
    return new, total + 1.0, acc


@pytest.mark.parametrize("update", [online, in_base_two, by_tiles_own_maximum, forgets_to_rescale, adds_one])
def test_a_streaming_softmax_has_no_tape_if_its_maximum_cancels(update, interpreted):
    attention, inputs = attention_with(update), leaves((6, 4), (8, 4), (8, 4))
    check(attention, *inputs)
    text = graph_of(attention, *inputs)
    if update in (forgets_to_rescale, adds_one):
        assert "tape" in text
    else:
        assert "tape" not in text and count("matmul", text) == 5


@pypto.jit
def two_layers(x: Matrix, w1: Matrix, w2: Matrix):
    return pypto.tanh(x @ w1) @ w2


def test_only_the_gradients_that_are_needed_are_computed():
    x, w1, w2 = leaves((5, 40), (40, 33), (33, 2))
    assert count("matmul", graph_of(two_layers, x, w1, w2)) == 4
    assert count("matmul", graph_of(two_layers, x.detach(), w1.detach(), w2)) == 1


@pytest.mark.parametrize("function", [torch.prod, torch.cumprod, torch.amax, lambda x, dim: torch.cummax(x, dim)[0]])
def test_zeros_and_ties_have_pytorchs_gradients(function, interpreted):
    x = torch.tensor([[2, 0, 3, 3], [0, 5, 0, 2], [1, 2, -3, 2]], dtype=torch.float64, requires_grad=True)
    result = pypto.jit(lambda x: function(x, 1))(x)
    weights = torch.randn_like(result)
    torch.testing.assert_close(torch.autograd.grad(result, x, weights), torch.autograd.grad(function(x, 1), x, weights))


def test_the_side_of_a_where_that_is_not_taken_gives_no_nan(interpreted):
    x = torch.tensor([0.0, 4.0, -1.0], requires_grad=True)
    pypto.jit(lambda x: pypto.where(x > 0, x * pypto.log(x) + pypto.sqrt(x), 0.0))(x).sum().backward()
    torch.testing.assert_close(x.grad, torch.tensor([0, torch.tensor(4.0).log() + 1.25, 0]))


@pypto.jit
def attention_by_cases(q: Rows, k: Rows, v: Rows):
    """As kernels for PyPTO spell it."""
    out = pypto.zeros(*q.shape, dtype=DT_DOUBLE)
    for i in pypto.loop(0, q.shape[0], 4):
        m, total, acc = (pypto.tensor([4, width], DT_DOUBLE) for width in (1, 1, 4))
        for j in pypto.loop(0, k.shape[0], 3):
            s, values = q[i : i + 4] @ k[j : j + 3].T, v[j : j + 3]
            if pypto.is_loop_begin(j):
                m[:] = pypto.amax(s, -1, keepdim=True)
                total[:], acc[:] = pypto.sum(pypto.exp(s - m), -1, keepdim=True), pypto.exp(s - m) @ values
            else:
                m[:], total[:], acc[:] = by_tiles_own_maximum(s, values, m, total, acc)
            if pypto.is_loop_end(j):
                out[i : i + 4] = acc / total
    return out


@pytest.mark.parametrize("keys", [2, 5, 14])
def test_first_and_last_iterations_may_be_special(keys, interpreted):
    inputs = leaves((6, 4), (keys, 4), (keys, 4))
    check(attention_by_cases, *inputs)
    assert "acc_tape" not in graph_of(attention_by_cases, *inputs)


@pypto.jit
def attention_that_skips_tiles(q: Rows, k: Rows, v: Rows, is_seen: Vector):
    out = pypto.zeros(*q.shape, dtype=DT_DOUBLE)
    for i in pypto.loop(0, q.shape[0], 4):
        m = pypto.full([4, 1], float("-inf"), DT_DOUBLE)
        total, acc = pypto.zeros(4, 1, dtype=DT_DOUBLE), pypto.zeros(4, 4, dtype=DT_DOUBLE)
        for j in pypto.loop(0, k.shape[0], 3):
            if is_seen[j // 3]:
                m[:], total[:], acc[:] = online(q[i : i + 4] @ k[j : j + 3].T, v[j : j + 3], m, total, acc)
        out[i : i + 4] = acc / total
    return out


def test_tiles_may_be_skipped(interpreted):
    inputs = *leaves((6, 4), (11, 4), (11, 4)), torch.tensor([0, 1, 0, 1])
    check(attention_that_skips_tiles, *inputs)
    assert count("matmul", graph_of(attention_that_skips_tiles, *inputs)) == 5


@pypto.jit
def grouped(x: pypto.Tensor([8, DYNAMIC]), w: pypto.Tensor([2, DYNAMIC])):
    y = pypto.zeros(*x.shape, dtype=DT_DOUBLE)
    for head in pypto.loop(8):
        y[head] = pypto.sin(x[head] * w[head // 4])
    return y


def test_heads_that_share_a_key_are_summed_in_one_iteration(interpreted):
    inputs = leaves((8, 5), (2, 5))
    check(grouped, *inputs)
    assert re.search(r"for group\w* < 2 .*parallel", graph_of(grouped, *inputs, stage="execute"))


@pytest.mark.parametrize("width", [0, 1])
def test_a_tile_that_is_empty_along_a_new_dim(width, interpreted):
    @pypto.jit
    def kernel(x: Rows, width: int):
        columns = pypto.reshape(x * x, [x.shape[0], 4, 1])
        total = columns * 2
        pypto.atomic_add(pypto.view(columns, [2, 2, 1], [1, 1, 0], valid_shape=[2, 2, width]), [0, 0, 0], total)
        return total

    check(lambda x: kernel(x, width), *leaves((5, 4)))


def test_checkpoints_whose_count_turns_out_to_be_one(compiled, monkeypatch):
    @pypto.jit
    def power(x: pypto.Tensor([4, DYNAMIC]), matrix: Matrix, out: pypto.Tensor([4, DYNAMIC])):
        for _ in pypto.loop(9):
            x = x @ matrix
        out[:] = x

    def run(x, matrix):
        out = torch.empty_like(x)
        power(x, matrix / 2, out)
        return out

    monkeypatch.setenv("TILEWRIGHT_TAPE_BYTES", "1")
    monkeypatch.setenv("TILEWRIGHT_CXXFLAGS", "-O0 -Dalways_inline=unused")
    check(run, *leaves((4, 2), (2, 2)))


@pytest.mark.parametrize("reduce", [None, "add", "multiply"])
@pytest.mark.parametrize("length", [0, 3])
def test_a_scatter_into_a_dim_that_a_view_adds(reduce, length, interpreted):
    @pypto.jit
    def kernel(x: Vector, places: Matrix, values: Matrix):
        y = x * x
        pypto.scatter_(pypto.reshape(y, [x.shape[0], 1], inplace=True), 1, places, values, reduce=reduce)
        return y * y

    check(lambda x, values: kernel(x, torch.zeros(2, length, dtype=torch.int32), values), *leaves(2, (2, 3)))
