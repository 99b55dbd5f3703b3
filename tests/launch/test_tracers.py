"""Under autograd, PyTorch's transforms and its tracers, a launch gives PyTorch's own answer or one of our errors."""

import io

import pytest
import torch
from torch import func
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._trace import trace as jit_trace
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import pyasc
import pypto
import tilewright
from helpers import assert_close, interpreting, raises_at

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

Rows = pypto.Tensor([pypto.DYNAMIC, ...])
X, T = torch.linspace(-1, 2, 12).view(3, 4), torch.linspace(3, 1, 12).view(3, 4)


@pypto.jit
def squared(x: Rows):
    return x * x


@pypto.jit
def multiply_into(a: Rows, b: Rows, y: Rows):
    y[:] = a * b


@pypto.custom_op("tracers::product")
def product(a: torch.Tensor, b: torch.Tensor, unused: float | None = None) -> torch.Tensor:
    y = a.new_empty(a.shape)
    multiply_into(a, b, y)
    return y


product.register_autograd(
    lambda ctx, dy: tuple(product(dy, other) for other in reversed(ctx.saved_tensors)),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:2]),
)


@pypto.custom_op("tracers::squares")
def squares(xs: list[torch.Tensor]) -> list[torch.Tensor]:
    return [product(x, x) for x in xs]


squares.register_autograd(
    lambda ctx, dys: [2 * x * dy if needed else None for x, dy, needed in zip(ctx.xs, dys, ctx.needs_input_grad[0])],
    setup_context=lambda ctx, inputs, output: setattr(ctx, "xs", inputs[0]),
)


@pypto.custom_op("tracers::square_in_place", mutates_args=["x"], returns_args=["x"])
def square_in_place(x: torch.Tensor) -> None:
    multiply_into(x, x, x)


@pyasc.Operator.register("TracedSquare")
class Square:
    def forward(self, x: pyasc.Tensor) -> pyasc.Tensor:
        return x * x

    def backward(self, grad_output: pyasc.Tensor, x: pyasc.Tensor) -> pyasc.Tensor:
        return grad_output * x * 2


def filling_a_result(x):
    y = torch.empty(3, 4)
    multiply_into(x, x, y)
    return y


def writing_through_torch_ops(x):
    y = x * 1
    torch.ops.tracers.square_in_place(y[:1])
    torch.ops.tracers.square_in_place(y[1:])
    return y


def built_squarers(folder):
    pyasc.compile_op(Square(), pyasc.CompileConfig(output_dir=folder, dtypes=[pyasc.DataType.FLOAT32]))
    library = pyasc.OpRegistry().register("TracedSquare", next(folder.rglob("*.so")), next(folder.rglob("*.json")))
    from pyasc.torch import TracedSquare

    return {"library": lambda x: library(x), "module": TracedSquare().forward}


@pytest.fixture(scope="module", params=["kernels", pytest.param("libraries", marks=pytest.mark.slow)])
def squarers(request, tmp_path_factory):
    """Each way to square a tensor."""
    if request.param == "libraries":
        return built_squarers(tmp_path_factory.mktemp("square"))
    with interpreting(), pypto.capture() as graph:
        graph.output(squared(graph.input("x", X.clone())))
    return {
        "kernel": lambda x: squared(x),
        "output": filling_a_result,
        "operator": lambda x: product(x, x),
        "lists": lambda x: squares([x, T])[0],
        "writer": lambda x: square_in_place(x * 1),
        "torch.ops": writing_through_torch_ops,
        "eager": lambda x: Square().forward(x),
        "replay": lambda x: graph.replay(x=x).clone(),
    }


class Around(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x) + 1


class Passing(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return operation(*args, **(kwargs or {}))


def gradient(function):
    x = X.clone().requires_grad_()
    (function(x) * T + x).sum().backward()
    return x.grad


def tangent(function):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(X.clone().requires_grad_(), T))).tangent


def late_vjp(function):
    _, pull = func.vjp(function, X)
    with torch.no_grad():
        return pull(T)[0]


def fake_shape(function):
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        return tuple(function(mode.from_tensor(X)).shape)


def under_a_mode(function):
    with Passing():
        return function(X)


FORMULAS = {"operator", "lists"}
OPERATORS = FORMULAS | {"writer", "torch.ops"}
TRACED = OPERATORS | {"kernel", "output"}
# Each use, and the ways for which it must work.
USES = {
    "backward": (gradient, TRACED | {"module", "eager"}),
    "checkpoint": (lambda f: gradient(lambda x: checkpoint(f, x, use_reentrant=False)), TRACED | {"module", "eager"}),
    "second derivative": (
        lambda f: torch.autograd.functional.hessian(lambda x: (f(x) * T).sum(), X),
        TRACED | {"eager"},
    ),
    "batched backward": (lambda f: torch.autograd.functional.jacobian(f, X, vectorize=True), FORMULAS),
    "dual": (tangent, set()),
    "jvp": (lambda f: func.jvp(f, (X,), (T,))[1], set()),
    "jacfwd": (lambda f: func.jacfwd(f)(X), set()),
    "hessian": (lambda f: func.hessian(lambda x: f(x).sum())(X), set()),
    "grad of grad": (
        lambda f: func.grad(lambda y: func.grad(lambda x: (f(x) * x).sum())(y).sum())(X),
        FORMULAS | {"kernel"},
    ),
    "vjp": (late_vjp, TRACED - {"lists"}),
    "jacrev": (lambda f: func.jacrev(f)(X), TRACED),
    "vmap": (lambda f: func.vmap(f, in_dims=1)(torch.stack([X, T], 1)), OPERATORS | {"kernel"}),
    "make_fx": (lambda f: make_fx(Around(f))(X)(T), TRACED),
    "before dispatch": (lambda f: make_fx(Around(f), pre_dispatch=True)(X)(T), TRACED),
    "jit.trace": (lambda f: jit_trace(Around(f), X, check_trace=False)(T), OPERATORS),
    "symbolic_trace": (lambda f: torch.fx.symbolic_trace(Around(f))(T), OPERATORS),
    "export": (lambda f: torch.export.export(Around(f), (X,), strict=False).module()(T), TRACED),
    "fake": (fake_shape, TRACED),
    "dispatch mode": (under_a_mode, TRACED | {"library", "module", "eager", "replay"}),
}


@pytest.mark.parametrize("name", USES)
def test_an_answer_is_pytorchs_or_is_refused(squarers, interpreted, name):
    use, supported = USES[name]
    expected = use(lambda x: x * x)
    for way, function in squarers.items():
        try:
            answer = use(function)
        except tilewright.Error:
            assert way not in supported
        else:
            torch.testing.assert_close(answer, expected, msg=way)


def test_a_tracer_is_named_at_the_launch(interpreted):
    with raises_at(tilewright.UnsupportedError, "squared(x)", match="'squared' cannot run under torch.jit.*custom_op"):
        jit_trace(lambda x: squared(x), X)


def test_a_compiled_write_gives_its_argument_a_history(interpreted):
    x = X.clone().requires_grad_()
    hidden = x * 1
    y = torch.compile(lambda y: square_in_place(y) + 1, backend="aot_eager", fullgraph=True)(hidden)
    assert_close(y.detach(), X * X + 1)
    hidden.sum().backward()
    assert_close(x.grad, 2 * X)


def test_writes_that_would_be_lost_are_refused(interpreted):
    @pypto.custom_op("tracers::undeclared")
    def undeclared(x: torch.Tensor) -> None:
        multiply_into(x, x, x)

    leaf = X.clone().requires_grad_()
    with pytest.raises(tilewright.Error, match="a leaf that requires grad"):
        square_in_place(leaf)
    assert leaf.equal(X)
    with pytest.raises(tilewright.Error, match="wrote its argument 'x'. List that in mutates_args"):
        undeclared(leaf * 1)
    with pytest.raises(tilewright.Error, match="functionalize"):
        func.functionalize(lambda x: square_in_place(x * 1))(X)
    with pytest.raises(tilewright.Error, match="ONNX"):
        torch.onnx.export(Around(lambda x: square_in_place(x * 1)), (X,), io.BytesIO(), dynamo=False)


def test_vmap_refuses_to_write_one_tensor_for_a_whole_batch(interpreted):
    @pypto.custom_op("tracers::scale_by", mutates_args=["x"])
    def scale_by(x: torch.Tensor, factor: torch.Tensor) -> None:
        multiply_into(x, factor, x)

    with pytest.raises(tilewright.Error, match="writes 'x', so vmap must map over that too"):
        func.vmap(lambda factor: scale_by(X.clone(), factor) or factor)(torch.stack([X, T]))


@pytest.mark.skipif(not hasattr(torch.library, "register_autocast"), reason="needs a later PyTorch")
def test_a_direct_call_follows_its_autocast_rule(interpreted):
    @pypto.custom_op("tracers::cast_square")
    def cast_square(x: torch.Tensor) -> torch.Tensor:
        return product(x, x)

    torch.library.register_autocast("tracers::cast_square", "cpu", torch.bfloat16)
    with torch.autocast("cpu"):
        y = cast_square(X)
    torch.testing.assert_close(y, X.bfloat16().square())
    assert cast_square(X).dtype == torch.float32
