"""A class has the derived backward unless it has its own, however it is run."""

import pytest
import torch
from classes import Rectifier, RmsNorm
from torch.testing import assert_close

import pyasc.torch
import tilewright
from pyasc import CompileConfig, DataType, Operator, OpRegistry, Tensor, compile_op
from tilewright import _core

pytestmark = pytest.mark.usefixtures("interpreted")


@Operator.register("StraightThrough")
class StraightThrough:
    def forward(self, x, step, gain: float = 1.0):
        return (x / step).round() * step * gain

    def backward(self, gradient, x, gain: float):
        return gradient * gain, gradient * x


@Operator.register("SquaredInPlace")
class SquaredInPlace:
    def forward(self, x, steps: int = 2):
        for _ in range(steps):
            x *= x
        return x, x.argmax(-1)


@Operator.register("Composed")
class Composed:
    def forward(self, x, step):
        return StraightThrough().forward(x.sin(), step, gain=3.0)


def compiled(op, **options):
    return compile_op(op, CompileConfig(dtypes=[DataType.FLOAT64], ranks=[2], **options))


def as_module(op):
    library = compiled(op)
    OpRegistry().register(library.name, library.lib_path, library.desc_path)
    return getattr(pyasc.torch, library.name)()


def in_a_graph(op):
    torch.compiler.reset()
    library = compiled(op)
    return torch.compile(lambda *args, **kwargs: library(*args, **kwargs), backend="aot_eager", fullgraph=True)


MODES = {
    "eager": lambda op: op.forward,
    "python_only": lambda op: compiled(op, python_only=True),
    "compiled": compiled,
    "validated": lambda op: compiled(op, validate_results=True),
    "module": as_module,
    "graph": in_a_graph,
}


@pytest.fixture(params=[*[*MODES][:2], *(pytest.param(name, marks=pytest.mark.slow) for name in [*MODES][2:])])
def mode(request):
    return MODES[request.param]


def leaves(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def gradients(outputs, inputs):
    return torch.autograd.grad(sum(each.sin().sum() for each in outputs), inputs)


def plain_norm(x, weight, epsilon):
    scale = (x.square().mean(-1, keepdim=True) + epsilon).rsqrt()
    return x * scale * weight, scale


def test_the_derived_backward(mode):
    inputs, norm = leaves((3, 7), (7,)), mode(RmsNorm())
    for used in (slice(None), slice(1)):
        expected = gradients(plain_norm(*inputs, 0.5)[used], inputs)
        assert_close(gradients(norm(*inputs, epsilon=0.5)[used], inputs), expected)


def test_an_input_that_is_written(mode):
    [leaf] = leaves((3, 7))
    x = leaf * 1
    y, largest = mode(SquaredInPlace())(x)
    assert y is x
    assert_close(largest.long(), leaf.abs().argmax(-1))
    assert_close(gradients([x], leaf), gradients([leaf**4], leaf))


def test_its_own_backward_is_kept(mode):
    x, step = leaves((3, 7), (7,))
    mode(StraightThrough())(x, step, 3.0).sum().backward()
    assert_close((x.grad, step.grad), (torch.full_like(x, 3), x.sum(0)))


def test_its_own_backward_sees_a_written_input_as_it_was(mode):
    [leaf] = leaves((3, 7))
    x = leaf * 1
    mode(Rectifier(inplace=True))(x)
    assert_close((x, gradients([x + 1], leaf)), (leaf.relu(), gradients([leaf.relu() + 1], leaf)))


def test_a_class_that_another_calls_keeps_its_own_backward(mode):
    x, step = leaves((3, 7), (7,))
    mode(Composed())(x, step).sum().backward()
    assert_close((x.grad, step.grad), (3 * x.cos(), x.sin().sum(0)))


@pytest.mark.parametrize("make", [RmsNorm, lambda: compiled(RmsNorm(), python_only=True)])
def test_the_derived_backward_is_a_method_and_compiles_nothing_eagerly(make):
    inputs, seeds, runs = leaves((3, 7), (7,)), leaves((3, 7), (3, 1)), _core.build_counts()
    expected = torch.autograd.grad(plain_norm(*inputs, 2.0), inputs, seeds)
    given = [each.detach() for each in (*seeds, *inputs)]
    assert_close(make().backward(*given, epsilon=2), expected)
    found = make().backward(*(Tensor(data=each) for each in given), 2.0)
    assert_close([torch.from_numpy(each.numpy()) for each in found], expected)
    assert _core.build_counts() == runs
    with pytest.raises(tilewright.KernelTypeError, match="a gradient for each of the 2 outputs, and then: x, weight"):
        make().backward(*given[1:])


def test_a_second_derivative():
    assert torch.autograd.gradgradcheck(RmsNorm().forward, leaves((2, 3), (3,)), fast_mode=True)


@pytest.mark.slow
def test_an_elementwise_library_keeps_the_shapes_that_an_inner_backward_needs():
    @Operator.register("CentredGradient")
    class CentredGradient:
        def forward(self, x):
            return x * 1

        def backward(self, gradient):
            return gradient - gradient.mean(-1, keepdim=True)

    @Operator.register("AroundCentred")
    class AroundCentred:
        def forward(self, x):
            return CentredGradient().forward(x) * 2

    x, seed = leaves((3, 7), (3, 7))
    assert_close(torch.autograd.grad(as_module(AroundCentred())(x), x, seed)[0], 2 * (seed - seed.mean(1, True)))
