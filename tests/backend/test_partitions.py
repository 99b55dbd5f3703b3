"""How a graph is cut into kernels, and what is left to PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from backend_checks import assert_like_eager, launches, with_backend
from torch import nn

import tilewright
from helpers import assert_close

pytestmark = pytest.mark.usefixtures("interpreted")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.norm = nn.Linear(24, 40), nn.Linear(40, 24), nn.LayerNorm(24)

    def forward(self, x):
        return self.norm(self.down(F.gelu(self.up(x))) + x)


def test_repeated_layers_share_their_kernels():
    with torch.no_grad():
        report = assert_like_eager(nn.Sequential(*(Block() for _ in range(5))), torch.randn(7, 24))
    assert [kernel.launches for kernel in report.kernels] == [5, 5]
    assert report.kernels[0].operators == ("aten.addmm", "aten.gelu")
    assert report.kernels[0].file == __file__
    assert "10 launches of 2 kernels, in 1 native call" in str(report)


@pytest.mark.parametrize("numbers", [(0.0, -0.0), (1, 1.0), (True, 1)], ids=str)
def test_kernels_that_differ_only_in_a_number_are_not_shared(numbers):
    def function(x, y):
        return x * numbers[0], y * numbers[1], 1 / (x * numbers[0]), 1 / (y * numbers[1])

    assert_like_eager(function, torch.ones(3, dtype=torch.bool), torch.ones(3, dtype=torch.bool))


def test_a_repeated_expression_is_computed_once():
    report = assert_like_eager(lambda a, b: (a @ b).sin() + (a @ b).cos(), torch.randn(5, 3), torch.randn(3, 6))
    assert launches(report) == 1


def test_a_long_chain_is_cut():
    def function(x):
        for step in range(120):
            x = (x + step).sin()
        return x

    assert 1 < launches(assert_like_eager(function, torch.randn(9))) < 10


def test_work_on_a_weight_joins_the_kernel_that_needs_it():
    def function(x, w, variance):
        return (x @ w.T.sin()) * (variance + 1e-5).rsqrt()

    assert launches(assert_like_eager(function, torch.randn(5, 3), torch.randn(4, 3), torch.rand(4))) == 1


def test_an_operator_with_no_lowering_runs_between_kernels():
    def function(x):
        return torch.linalg.matrix_exp(x @ x.T / 9).sin()

    report = assert_like_eager(function, torch.randn(5, 5), fallbacks=["aten.linalg_matrix_exp"])
    assert report.fallbacks[0][1:] == ("it has no lowering", 1, __file__, function.__code__.co_firstlineno + 1)
    assert "aten.linalg_matrix_exp, because it has no lowering" in str(report)


def test_complex_numbers_are_left_to_pytorch():
    def function(x, angles):
        turned = torch.view_as_complex((x * 2).view(3, 4, 2)) * torch.polar(torch.ones(4), angles)
        return torch.view_as_real(turned).flatten(1) + 1

    x, angles = torch.randn(3, 8), torch.randn(4)
    assert_close(with_backend(function)(x, angles), function(x, angles))
    reasons = {each.operator: each.reason for each in tilewright.explain(function, x, angles).fallbacks}
    assert reasons["aten.mul"] == "it has a tensor of torch.complex64"


def test_a_lowering_that_refuses_leaves_only_its_own_node():
    def function(x, y):
        return x.exp() + 1, y.exp()

    report = assert_like_eager(function, torch.randn(4), torch.randn([2] * 9), fallbacks=["aten.exp"])
    assert "9 dims" in report.fallbacks[0].reason


def test_random_numbers_are_those_of_eager():
    def function(x):
        return F.dropout(x.sin(), 0.5) + torch.rand(6, 5) * torch.randn_like(x)

    x = torch.randn(6, 5)
    torch.manual_seed(3)
    expected = function(x)
    torch.manual_seed(3)
    assert_close(with_backend(function)(x), expected)


def test_constants_and_graphs_with_no_kernel():
    assert_like_eager(lambda x: x + torch.tensor([1.0, 2.0, 3.0]), torch.randn(2, 3))
    x = torch.randn(2, 3)
    assert with_backend(lambda x: x.T)(x).data_ptr() == x.data_ptr()


def test_a_graph_break_is_reported():
    def function(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.cos()

    report = tilewright.explain(function, torch.randn(3))
    assert [kernel.operators for kernel in report.kernels] == [("aten.sin",), ("aten.cos",)]
    assert [each.line for each in report.graph_breaks] == [function.__code__.co_firstlineno + 2]


def test_explain_says_when_nothing_was_compiled():
    assert "no graph" in str(tilewright.explain(lambda: 3))
    with pytest.raises(tilewright.KernelTypeError, match="a module or a function"):
        tilewright.explain(torch.randn(3))


def test_a_branch_on_data():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x * 2,)) + 1

    for x in (torch.rand(4), -torch.rand(4)):
        assert_close(with_backend(function, fullgraph=True)(x), function(x))
    report = tilewright.explain(function, x)
    assert ("aten.cos",) in [kernel.operators for kernel in report.kernels]
    assert not report.fallbacks


def test_a_loop_on_data():
    def function(x):
        return torch.while_loop(lambda x: x.sum() < 100, lambda x: (x * 2 + 1,), (x,))[0]

    with torch.no_grad():
        assert with_backend(function, fullgraph=True)(torch.ones(3)).tolist() == [63] * 3


def test_run_time_errors_have_pytorchs_classes():
    with pytest.raises(RuntimeError, match="out of range"):
        with_backend(lambda x, index: x.gather(0, index))(torch.randn(3), torch.tensor([3]))
    with pytest.raises(RuntimeError, match="division by zero"):
        with_backend(torch.floor_divide)(torch.tensor([3]), torch.tensor([0]))


def test_an_index_out_of_range_is_an_error_at_its_own_line():
    def function(table, first, second):
        a = F.embedding(first, table)
        b = F.embedding(second, table)
        return a, b

    with pytest.raises(IndexError) as raised:
        with_backend(function)(torch.randn(4, 3), torch.tensor([1, 2]), torch.tensor([1, 4]))
    assert (raised.value.file, raised.value.line) == (__file__, function.__code__.co_firstlineno + 2)


def test_modes_are_accepted_and_options_refused():
    assert with_backend(torch.neg, mode="reduce-overhead")(torch.ones(1)) == -1
    with pytest.raises(Exception, match=r"has no options, but was given 'triton\.cudagraphs'"):
        with_backend(torch.neg, options={"triton.cudagraphs": True})(torch.ones(1))


def test_the_default_dtype_counts_even_where_no_result_shows_it(interpreted):
    def function(x):
        return (x / 1).long()

    x = torch.tensor([2**24 + 1])
    assert_like_eager(function, x)
    torch.set_default_dtype(torch.float64)
    try:
        assert with_backend(function)(x) == x
    finally:
        torch.set_default_dtype(torch.float32)
