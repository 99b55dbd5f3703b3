"""Users' kernels as operators of PyTorch's."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import pypto
import tilewright
from helpers import assert_close, raises_at

Rows = pypto.Tensor([pypto.DYNAMIC, ...])


@pypto.frontend.jit
def scale_into(x: Rows, factor: float, y: Rows):
    y[:] = x * factor


@pypto.frontend.jit
def doubled(x: Rows):
    return x * 2


@pypto.custom_op("tests::scaled")
def scaled(x: torch.Tensor, factor: float = 2.0) -> torch.Tensor:
    y = torch.empty_like(x)
    scale_into(x, factor, y)
    return y


scaled.register_autograd(
    lambda ctx, dy: (scaled(dy, ctx.factor), None),
    setup_context=lambda ctx, inputs, output: setattr(ctx, "factor", inputs[1]),
)


@pypto.custom_op("tests::halve", mutates_args=["x"], returns_args=["x"])
def halve(x: torch.Tensor) -> None:
    scale_into(x, 0.5, x)


@pypto.custom_op("tests::twice", fake=torch.empty_like)
def twice(x: torch.Tensor) -> torch.Tensor:
    return doubled(x)


def test_it_is_in_torch_ops_and_passes_opcheck():
    x = torch.randn(5, 9)
    assert_close(torch.ops.tests.scaled(x, 3.0), x * 3)
    assert str(halve.overload._schema) == "tests::halve(Tensor(a0!) x) -> ()"
    for op, arguments in [(scaled, (x.clone().requires_grad_(),)), (halve, (x,)), (twice, (x,))]:
        torch.library.opcheck(op.overload, arguments)


def test_it_compiles_into_one_graph_with_its_gradient_and_its_writes():
    @torch.compile(fullgraph=True, backend="aot_eager", dynamic=True)
    def layer(x, state):
        return scaled(x.sin(), factor=3.0) + halve(x=state)

    x, state = torch.randn(5, 9, requires_grad=True), torch.ones(5, 9)
    y = layer(x, state)
    y.sum().backward()
    assert_close(y.detach(), x.detach().sin() * 3 + 0.5)
    assert_close(x.grad, x.detach().cos() * 3)
    assert state.unique().tolist() == [0.5]


def test_tracers_and_profilers_see_a_call():
    x = torch.randn(5, 9)
    assert "tests.scaled" in make_fx(lambda x: scaled(x))(x).code
    assert scaled(x.to("meta")).is_meta
    with torch.profiler.profile() as profile:
        scaled(x)
    assert "tests::scaled" in {event.name for event in profile.events()}


def test_it_can_be_captured():
    x = torch.randn(5, 9)
    with pypto.capture() as graph:
        y = scaled(x)
    x.fill_(4)
    graph.replay()
    assert y.unique().tolist() == [8]


def test_one_with_no_formula_has_its_kernels_gradient(interpreted):
    x = torch.randn(5, 9, requires_grad=True)
    twice(x).sum().backward()
    assert x.grad.unique().tolist() == [2]


def test_a_kernel_that_returns_its_result_needs_a_fake():
    @pypto.custom_op("tests::shapeless")
    def shapeless(x: torch.Tensor) -> torch.Tensor:
        return doubled(x)

    x = torch.randn(5, 9)
    with pytest.raises(tilewright.UnsupportedError, match="what the kernel 'doubled' returns"):
        shapeless(x.to("meta"))
    assert_close(shapeless(x), x * 2)


@pytest.mark.parametrize(
    ("name", "options", "function", "message"),
    [
        ("no_space", {}, None, "a name such as"),
        ("tests::a", {"mutates_args": "x"}, None, "lists of names"),
        ("tests::a", {"returns_args": ["x"]}, None, "also be in mutates_args"),
        ("tests::a", {}, doubled, "a plain function"),
        ("tests::a", {}, lambda x: x, "cannot make a schema"),
    ],
)
def test_mistakes_are_named(name, options, function, message):
    with raises_at(tilewright.Error, "pypto.custom_op(name", match=message):
        pypto.custom_op(name, **options)(function)
