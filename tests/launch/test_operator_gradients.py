"""An operator with no formula has the gradients of what its function calls, wherever it runs."""

import numpy
import pytest
import torch
from launch_kernels import run_python
from torch import Tensor, func
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import pypto
import tilewright
from helpers import raises_at

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

Rows = pypto.Tensor([pypto.DYNAMIC, ...])
BACKENDS = ["aot_eager", *(pytest.param(name, marks=pytest.mark.slow) for name in ("tilewright", "inductor"))]
CALLS = []


@pytest.fixture(autouse=True)
def new_dynamo(interpreted):
    torch.compiler.reset()


@pypto.jit
def multiply_into(a: Rows, b: Rows, y: Rows):
    y[:] = a * b


@pypto.jit
def layer_into(x: Rows, weight: Rows, y: Rows):
    y[:] = pypto.tanh(x @ weight)


@pypto.custom_op("derived::product")
def product(a: Tensor, b: Tensor) -> Tensor:
    CALLS.append(type(a))
    y = torch.empty_like(a)
    multiply_into(a, b, y)
    return y


@pypto.custom_op("derived::mixed")
def mixed(x: Tensor, others: list[Tensor], bias: Tensor | None = None, *, gain: float = 2.0) -> tuple[Tensor, Tensor]:
    """PyTorch's operations, another operator, views of a new tensor, and a result that has no gradient."""
    y = x.new_empty(2, *x.shape)
    first, second = y.unbind()
    layer_into(x[:, 1:], others[0].T[1:] @ others[1], first)
    torch.mul(product(x.sin(), x), gain, out=second)
    return (y if bias is None else y + bias).exp(), x.argmax(1)


@pypto.custom_op("derived::update", mutates_args=["state", "steps"], returns_args=["state"])
def update(state: Tensor, gate: Tensor, steps: Tensor) -> Tensor:
    multiply_into(state, gate, state)
    steps += 1
    return state.sin()


def plain_mixed(x, others, bias=None, *, gain=2.0):
    y = torch.stack([(x[:, 1:] @ (others[0].T[1:] @ others[1])).tanh(), x.sin() * x * gain])
    return (y if bias is None else y + bias).exp(), x.argmax(1)


def plain_update(state, gate, steps):
    state.copy_(state.clone() * gate)
    return state, state.sin()


def of_products(ops, a, b):
    return ops[0](ops[0](a.cos(), b), a) + a


def of_mixed(ops, a, b):
    y, largest = ops[1](a / 3, [b, b.cos()], b[0], gain=0.5)
    return y[0] * y[1] + largest[:, None]


def of_updates(ops, a, b):
    state = torch.cat([a, b], 1)
    for half in (state[:, :5], state[:, 5:]):
        _, y = ops[2](half, b, b.new_zeros(1, dtype=torch.int64))
    return state[:, 2:7] + y


def of_one_buffer(ops, a, b):
    state = torch.cat([a, b], 1)
    return ops[2](state[:, :5], state[:, 5:], torch.zeros(1, dtype=torch.int64))[1] + state[:, 5:]


OURS, PLAIN = (product, mixed, update), (torch.mul, plain_mixed, plain_update)
MODELS = [of_products, of_mixed, of_updates]


def leaves(rows=3, count=2):
    generator = torch.Generator().manual_seed(rows)
    return [torch.randn(rows, 5, dtype=torch.float64, generator=generator).requires_grad_() for _ in range(count)]


def value_and_gradients(function, inputs):
    y = function(*inputs)
    return y, torch.autograd.grad(y, inputs, torch.linspace(1, 2, y.numel(), dtype=y.dtype).view(y.shape))


def assert_gradients(function, expected, rows=3):
    assert_close(value_and_gradients(function, leaves(rows)), value_and_gradients(expected, leaves(rows)))


@pytest.mark.parametrize("model", MODELS)
def test_first_and_second_derivatives(model):
    assert_gradients(lambda a, b: model(OURS, a, b), lambda a, b: model(PLAIN, a, b))
    assert torch.autograd.gradgradcheck(lambda a, b: model(OURS, a, b), leaves(), fast_mode=True)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("model", [of_products, *(pytest.param(each, marks=pytest.mark.slow) for each in MODELS[1:])])
def test_one_compiled_graph_serves_each_size(model, backend):
    compiled = torch.compile(lambda a, b: model(OURS, a, b), backend=backend, fullgraph=True, dynamic=True)
    assert_gradients(compiled, lambda a, b: model(PLAIN, a, b))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_gradients(compiled, lambda a, b: model(PLAIN, a, b), rows=7)


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_two_parts_of_one_buffer(backend):
    compiled = torch.compile(lambda a, b: of_one_buffer(OURS, a, b), backend=backend, fullgraph=True)
    assert_gradients(compiled, lambda a, b: (a * b).sin() + b)


def test_a_compiled_function_runs_once_and_its_backward_can_run_twice():
    a, b = leaves()
    compiled = torch.compile(product, backend="aot_eager", fullgraph=True)
    first = compiled(a, b)
    CALLS.clear()
    second = compiled(a * 2, b * 1)
    for y, factor in ((first, 1), (second, 2), (first, 1)):
        assert_close(torch.autograd.grad(y.sum(), b, retain_graph=True)[0], a * factor)
    assert CALLS == [Tensor]


@pytest.mark.slow
def test_random_numbers_are_those_of_the_forward():
    @pypto.custom_op("derived::dropped")
    def dropped(x: Tensor) -> Tensor:
        return product(x, (torch.rand_like(x) < 0.5).to(x))

    x, _ = leaves(40)
    y = torch.compile(dropped, backend="aot_eager", fullgraph=True)(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], (y != 0).to(x))


def test_without_gradients_it_is_one_node():
    with torch.no_grad():
        graph = make_fx(lambda a, b: product(a, b))(*leaves()).graph
    assert [node.target for node in graph.nodes if node.op == "call_function"] == [product.overload]


@pytest.mark.slow
def test_opcheck():
    @pypto.custom_op("derived::gated")
    def gated(x: Tensor, threshold: Tensor) -> Tensor:
        return product(x, (x > threshold).to(x))

    a, b = leaves()
    torch.library.opcheck(product.overload, (a, b))
    torch.library.opcheck(gated.overload, (a, b))
    torch.library.opcheck(mixed.overload, (a, [b, b * 2], b[0] * 1), {"gain": 0.25})
    torch.library.opcheck(update.overload, (a.detach(), b, torch.zeros(1, dtype=torch.int64)))


@pytest.mark.parametrize("model", MODELS)
def test_transforms(model):
    a, b = (each.detach() for each in leaves())
    answers = []
    for ops in (OURS, PLAIN):
        gradient = func.grad(lambda a, b, ops=ops: model(ops, a, b).square().sum(), (0, 1))
        jacobian = func.jacrev(lambda a, ops=ops: model(ops, a, b)[0, :2])
        answers.append([gradient(a, b), func.vmap(gradient)(torch.stack([a, b]), torch.stack([b, a])), jacobian(a)])
    assert_close(*answers)


def test_two_parts_of_one_buffer_under_a_transform():
    a, b = leaves()
    found = func.grad(lambda a, b: of_one_buffer(OURS, a, b).sum(), (0, 1))(a, b)
    assert_close(found, torch.autograd.grad(((a * b).sin() + b).sum(), (a, b)))


def test_a_second_derivative_under_a_transform_is_refused():
    a, b = leaves()
    with pytest.raises(tilewright.UnsupportedError, match="no second derivative under"):
        func.grad(lambda a: func.grad(lambda x: product(x, x).sum())(a).sum() + a.sum())(a)


@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_checkpointing(is_compiled):
    def model(a, b):
        return of_products(OURS, a, b)

    def around(a, b, inner=model):
        return checkpoint(inner, a, b, use_reentrant=False)

    functions = [around]
    if is_compiled:
        inside = torch.compile(model, backend="aot_eager", fullgraph=True)
        functions = [torch.compile(around, backend="tilewright", fullgraph=True), lambda a, b: around(a, b, inside)]
    for function in functions:
        assert_gradients(function, lambda a, b: of_products(PLAIN, a, b))


def test_a_formula_wins():
    @pypto.custom_op("derived::reversed")
    def reversed_square(x: Tensor) -> Tensor:
        return product(x, x)

    reversed_square.register_autograd(lambda _, gradient: -gradient)
    x, _ = leaves()
    assert_close(torch.autograd.grad(reversed_square(x).sum(), x)[0], -torch.ones_like(x))


def through_numpy(x):
    return torch.from_numpy(numpy.exp(x.numpy()))


def partly_through_numpy(x):
    return product(x, torch.from_numpy(x.detach().float().numpy()).to(x))


def through_data(x):
    return product(x, x.data)


def through_a_number(x):
    return x * x[0, 0].item()


def through_a_pointer(x):
    return x + x.data_ptr() % 1


def with_gradients_off(x):
    with torch.no_grad():
        return product(x, x)


@pytest.mark.parametrize(
    ("hidden", "line"),
    [
        (through_numpy, "x.numpy()"),
        (partly_through_numpy, ".numpy()"),
        (through_data, "x.data"),
        (through_a_number, ".item()"),
        (through_a_pointer, "data_ptr"),
        (with_gradients_off, "custom_op"),
    ],
)
@pytest.mark.parametrize("way", ["eager", "written", pytest.param("compiled", marks=pytest.mark.slow)])
def test_hidden_work_runs_and_refuses_a_gradient(hidden, line, way):
    @pypto.custom_op("derived::hiding", fake=torch.empty_like)
    def hiding(x: Tensor) -> Tensor:
        return hidden(x)

    @pypto.custom_op("derived::hiding_write", mutates_args=["y"], returns_args=["y"])
    def write(x: Tensor, y: Tensor) -> None:
        y.copy_(hidden(x))

    def both(x):
        return write(x, torch.zeros_like(x)) if way == "written" else hiding(x), x * 2

    x, _ = leaves()
    y, other = (torch.compile(both, backend="aot_eager", fullgraph=True) if way == "compiled" else both)(x)
    assert_close(y, hidden(x.detach()))
    assert_close(torch.autograd.grad(other.sum(), x, retain_graph=True)[0], torch.full_like(x, 2))
    with raises_at(tilewright.UnsupportedError, line, match="a gradient reached the operator torch.ops.derived.hid"):
        (y + other).sum().backward()


def test_what_is_constant_on_purpose_is_not_hidden():
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return torch.from_numpy(x.numpy() ** 3)

        @staticmethod
        def backward(context, gradient):
            return 3 * gradient * context.saved_tensors[0] ** 2

    @pypto.custom_op("derived::constants")
    def constants(x: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        if not x.numel():
            return torch.empty_like(x), torch.empty_like(x)
        return product(Cube.apply(x), x.detach()) * x.detach().max().item(), other * 2

    x, other = leaves()
    assert_close(torch.autograd.grad(sum(constants(x, other.detach())).sum(), x)[0], 3 * x**3 * x.max())
    assert not torch.autograd.grad(constants(x[:0], other.detach())[0].sum(), x)[0].any()


@pytest.mark.slow
def test_a_compiled_backward_refuses_an_argument_that_was_overwritten():
    def overwrites(a, b):
        hidden = a * 2
        y = product(hidden, b)
        return y + hidden.mul_(3)

    compiled, (a, b) = torch.compile(overwrites, backend="aot_eager", fullgraph=True), leaves()
    with pytest.raises(RuntimeError, match="derived.product needs a tensor that has since been modified in place"):
        compiled(a, b).sum().backward()
    assert_close(torch.autograd.grad(compiled(a, b.detach()).sum(), a)[0], b * 2 + 6)


@pytest.mark.slow
def test_a_compiled_call_refuses_what_its_tape_cannot_follow():
    def overlapping(a, b):
        state = torch.cat([a, b], 1)
        return update(state[:, :5], state[:, 1:6], b.new_zeros(1, dtype=torch.int64))[1]

    with pytest.raises(tilewright.UnsupportedError, match="writes part of another argument"):
        func.grad(lambda a, b: overlapping(a, b).sum())(*leaves())
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        y = torch.compile(product, backend="aot_eager", fullgraph=True)(*leaves())
    with pytest.raises(tilewright.UnsupportedError, match="a hook must not copy or offload"):
        y.sum().backward()


CACHED = """
import os, torch, pypto
from torch._dynamo.utils import counters

@pypto.jit
def power_into(x: pypto.Tensor([pypto.DYNAMIC]), y: pypto.Tensor([pypto.DYNAMIC])):
    y[:] = x * x if os.environ["CASE"] == "square" else x * 3

@pypto.custom_op("cached::power")
def power(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    power_into(x, y)
    return y

def model(a):
    b = torch.empty_like(a)
    power_into(a, b)
    return torch.ops.cached.power(b)

x = torch.tensor([1.0, 2.0], requires_grad=True)
torch.compile(model, fullgraph=True)(x).sum().backward()
print(x.grad.tolist(), counters["aot_autograd"]["autograd_cache_hit"])
"""


@pytest.mark.slow
def test_a_graph_from_the_disk_cache_follows_the_code(tmp_path):
    variables = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "TILEWRIGHT_INTERPRET": "1"}
    first, second = (run_python(CACHED, CASE=case, **variables).stdout for case in ("triple", "square"))
    assert first.startswith("[9.0, 9.0] 0")
    assert second.startswith("[4.0, 32.0]" + " 1" * (torch.__version__ >= "2.7"))
