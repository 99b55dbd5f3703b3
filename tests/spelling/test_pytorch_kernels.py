"""Functions in plain PyTorch compile as they stand, with dynamic dims, loops, branches and ragged tiles."""

import math

import pytest
import torch
import torch.nn.functional as F

import pyasc
import pypto
from pypto import DYNAMIC, STATIC

Rows = pypto.Tensor([DYNAMIC, STATIC], torch.float32)
Matrix = pypto.Tensor[[DYNAMIC, DYNAMIC], torch.float32]


def check(function, *inputs, reference=None):
    torch.testing.assert_close(pypto.jit(function)(*inputs), (reference or function)(*inputs), atol=1e-5, rtol=1e-4)


def counting(function):
    """The kernel, and a list that grows with each recording."""
    recordings = []

    @pypto.jit
    def kernel(x: Matrix, y: Matrix):
        recordings.append(None)
        return function(x, y)

    return kernel, recordings


def test_streaming_attention_over_ragged_tiles(mode):
    def attention(q: Rows, k: Rows, v: Rows):
        out = torch.empty_like(q)
        for top in range(0, q.size(0), 8):
            row_max, row_sum, acc = torch.full((8, 1), -math.inf), torch.zeros(8, 1), torch.zeros(8, 16)
            for left in range(0, k.size(0), 16):
                scores = torch.mm(q[top : top + 8], k[left : left + 16].t()) / 4
                new_max = torch.maximum(row_max, scores.max(dim=1, keepdim=True).values)
                weights, rescale = torch.exp(scores - new_max), torch.exp(row_max - new_max)
                row_sum = row_sum * rescale + torch.sum(weights, 1, keepdim=True)
                acc, row_max = torch.addmm(acc * rescale, weights, v[left : left + 16]), new_max
            out[top : top + 8] = acc / row_sum
        return out

    check(attention, torch.randn(19, 16), *torch.randn(2, 37, 16), reference=F.scaled_dot_product_attention)


def test_a_recurrence_with_a_branch(mode):
    def recurrence(x: Rows, weight):
        state, out = torch.zeros(x.size(1)), torch.zeros_like(x)
        for step in range(x.size(0)):
            if x[step].mean().item() > 0:
                state = F.layer_norm(F.linear(state, weight) + x[step], state.shape)
            else:
                state.mul_(0.5)
            out[step] = state
        return out

    check(recurrence, torch.randn(9, 12), torch.randn(12, 12))


ON_TILES = {
    "std": lambda x: x.std(0, unbiased=False),
    "logsumexp": lambda x: torch.logsumexp(x, 0),
    "roll": lambda x: x.roll(1, 0)[0],
    "a loss that counts in Python": lambda x: F.kl_div(x, x.abs(), reduction="batchmean") * x[0],
    "layer norm": lambda x: F.layer_norm(x, [6]).sum(0),
    "einsum": lambda x: torch.einsum("ij,i->j", x, torch.arange(4.0)[: len(x)]),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, torch.ones(len(x), len(x)).tril().bool()).sum(0),
}


@pytest.mark.parametrize("name", ON_TILES)
def test_functions_see_the_valid_part_of_a_tile(name, interpreted):
    function = ON_TILES[name]

    def by_tiles(x: Rows):
        out = x.new_zeros((x.size(0) + 3) // 4, 6)
        for tile in range(out.size(0)):
            out[tile] = function(x[tile * 4 : tile * 4 + 4])
        return out

    for rows in (9, 10):
        check(by_tiles, torch.randn(rows, 6))


@pytest.mark.filterwarnings("ignore:a tensor that this loop carries")
def test_a_carried_tensor_that_becomes_ragged_after_its_use(interpreted):
    def kernel(x: Rows):
        state, total = torch.ones(4, 6), torch.zeros(6)
        for _ in pypto.loop(3):
            total = total + state.roll(1, 0)[0]
            state = state + x[:4]
        return total

    x = torch.randn(3, 6)
    check(kernel, x, reference=lambda x: 3 + 3 * x[2])


def test_dynamic_dims_are_recorded_once(interpreted):
    def function(x, y):
        return F.linear(F.softmax(x, -1), F.layer_norm(y, y.shape[1:])).flatten().std(0, unbiased=False)

    kernel, recordings = counting(function)
    for rows, columns in ((3, 4), (1, 7), (6, 2)):
        x, y = torch.randn(rows, columns), torch.randn(5, columns)
        torch.testing.assert_close(kernel(x, y), function(x, y))
    assert len(recordings) == 1


@pytest.mark.parametrize(
    ("function", "unusual"),
    [(lambda x, y: torch.squeeze(x), (1, 4)), (lambda x, y: x.chunk(3, 1)[-1], (2, 4)), (torch.atan2, (1, 6))],
    ids=["squeeze", "chunk", "broadcast"],
)
def test_sizes_that_break_an_assumption_are_recorded_apart(function, unusual, interpreted):
    kernel, y = counting(function)[0], torch.randn(2, 6)
    for shape in ((2, 6), unusual, (2, 6)):
        x = torch.randn(shape)
        torch.testing.assert_close(kernel(x, y), function(x, y))


def test_shapes_are_carried_and_returned_as_lists(interpreted):
    def kernel(x: Rows):
        sizes = x.shape
        for step in pypto.loop(3):
            sizes = [sizes[0] + step, sizes[1]]
        return sizes, x.size(), x.dim

    carried, sizes, rank = pypto.jit(kernel)(torch.ones(2, 5))
    assert (carried, sizes, rank) == ([5, 5], [2, 5], 2) and type(sizes) is list and type(rank) is int


def test_a_float_argument_stays_an_argument(interpreted):
    recordings = []

    @pypto.jit
    def kernel(x, limit: float):
        recordings.append(None)
        return torch.mul(x, limit).clamp(max=limit) + torch.full_like(x, limit)

    x = torch.randn(7)
    for limit in (0.5, 2.0):
        torch.testing.assert_close(kernel(x, limit), (x * limit).clamp(max=limit) + limit)
    assert len(recordings) == 1


def test_constants_that_only_python_uses_stay_real(interpreted):
    def kernel(x):
        order = torch.tensor([3, 1, 2]).argsort().tolist()
        rank = int(torch.linalg.matrix_rank(torch.eye(2)))
        return x[order[0], :rank] * torch.arange(rank)

    check(kernel, torch.randn(3, 3))


def test_constants_follow_run_time_control_flow(interpreted):
    def kernel(x: Rows):
        count = torch.zeros(6)
        for _ in range(x.size(0)):
            count += 1
        scale = torch.ones(6) if x.size(0) > 2 else torch.full((6,), 3.0)
        return x * count * scale

    for rows in (2, 3):
        check(kernel, torch.randn(rows, 6))


def test_a_module_of_the_users(interpreted):
    class Positions(torch.nn.Module):
        def forward(self, x):
            return x + torch.arange(x.size(0), dtype=x.dtype)[:, None] if x.size(0) > 2 else x

    module, x = Positions(), torch.randn(4, 6)

    @pypto.jit
    def kernel(x: Rows):
        return module(x)

    torch.testing.assert_close(kernel(x), module(x))
    module.register_forward_pre_hook(lambda _, inputs: inputs[0] * 2)
    with pytest.raises(NotImplementedError, match="Python needs its value"):  # PyTorch calls it now, so it is traced.
        kernel(x)


def test_a_helper_under_one_of_pytorchs_decorators_gets_the_kernels_tensors(interpreted):
    @torch.no_grad()
    def helper(x):
        return pypto.view(torch.exp(x), [2], [1])

    check(lambda x: helper(x), torch.randn(4), reference=lambda x: x[1:3].exp())


def test_the_callers_modes_do_not_reach_the_kernel(interpreted):
    x = torch.randn(4, 4)
    with torch.autocast("cpu"), torch.no_grad():
        actual = pypto.jit(lambda x: torch.mm(x, x))(x)
    torch.testing.assert_close(actual, x @ x)


def test_the_tensors_of_operator_classes():
    x = torch.randn(2, 3)
    values, _ = torch.max(F.mish(pyasc.Tensor(data=x)), 1)
    torch.testing.assert_close(torch.from_numpy(values.numpy()), F.mish(x).amax(1))
