"""A helper's own backward, and that of a `torch.autograd.Function`, take the place of the derived one."""

import pytest
import torch
from gradient_comparisons import assert_like_pytorch
from torch.testing import assert_close

import pypto
import tilewright
from helpers import raises_at

pytestmark = pytest.mark.usefixtures("interpreted")


def doubles(*shape):
    return torch.randn(shape, dtype=torch.float64)


@pypto.custom_backward
def fake_quantize(x, step, limit=2):
    return pypto.clip(pypto.round(x / step), -limit, limit) * step


@fake_quantize.backward
def fake_quantize_backward(grad, output, x, step, limit):
    inside = abs(x / step) <= limit
    return pypto.where(inside, grad, 0.0), pypto.sum(grad * (output - pypto.where(inside, x, 0.0)) / step), None


def fake_quantize_in_pytorch(x, step, limit=2):
    units = x / step
    rounded = units.round().clamp(-limit, limit).detach()
    return (rounded + torch.where(units.abs() <= limit, units - units.detach(), 0)) * step


def test_a_straight_through_estimator():
    assert_like_pytorch(
        lambda x, step: fake_quantize(x.sin() * 3, step, limit=3) * x,
        *(doubles(4, 5), torch.tensor(0.7, dtype=torch.float64)),
        reference=lambda x, step: fake_quantize_in_pytorch(x.sin() * 3, step, 3) * x,
    )


@pytest.mark.parametrize("mode", ["interpreted", pytest.param("compiled", marks=pytest.mark.slow)], indirect=True)
def test_in_a_loop_over_ragged_tiles(mode):
    @pypto.jit
    def kernel(x: pypto.Tensor([pypto.DYNAMIC, 5]), step, y: pypto.Tensor([pypto.DYNAMIC, 5])):
        for row in pypto.loop(0, x.shape[0], 4):
            y[row:] = fake_quantize(pypto.view(x, [4, 5], [row, 0]), step)

    x, step = doubles(10, 5).requires_grad_(), torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    y, grad = torch.empty(10, 5, dtype=torch.float64), doubles(10, 5)
    kernel(x, step, y)
    expected = torch.autograd.grad(fake_quantize_in_pytorch(x, step), (x, step), grad)
    assert_close(torch.autograd.grad(y, (x, step), grad), expected)


@pypto.custom_backward
def clip_gradient(x, bound):
    return x


@clip_gradient.backward
def _(grad, output, x, bound):
    return pypto.clip(grad, -bound, bound), None


def test_a_carried_value_in_a_recurrence():
    @pypto.jit
    def kernel(x, steps: pypto.SymbolicScalar, bound: float):
        for _ in pypto.loop(steps):
            x = clip_gradient(x, bound) * 3
        return x

    x = torch.ones(2, requires_grad=True)
    y = kernel(x, 4, 5.0)
    assert y.tolist() == [81, 81]
    assert torch.autograd.grad(y, x, torch.tensor([1, 2**-6]))[0].tolist() == [5, 81 / 64]


@pypto.custom_backward
def several(pair, named, *more, scale):
    return {"sum": pair[0] + pair[1], "rest": (named["w"] * scale, pypto.argmax(more[0], 0), 7)}


@several.backward
def _(grad, output, pair, named, *more, scale):
    assert grad["rest"][1:] == (None, 7)
    return [grad["sum"] * 2, None], {"w": grad["rest"][0] * output["sum"]}, None


def test_containers_of_inputs_and_outputs():
    def kernel(a, b, w):
        result = several((a, b), {"w": w}, a, scale=3)
        return result["sum"], result["rest"][0]

    a, b, w = (doubles(3).requires_grad_() for _ in range(3))
    total, scaled = pypto.jit(kernel)(a, b, w)
    assert_close((total, scaled), (a + b, w * 3))
    (total + 5 * scaled).sum().backward()
    assert_close((a.grad, w.grad), (torch.full_like(a, 2), 5 * (a + b)))
    assert b.grad is None or not b.grad.any()


@pypto.custom_backward
def running_sum(x):
    return pypto.cumsum(x, 0)


@running_sum.backward
def _(grad, output, x):
    result, total = pypto.zeros(x.shape, dtype=x.dtype), pypto.zeros(x.shape[1:], dtype=x.dtype)
    for row in pypto.loop(x.shape[0] - 1, -1, -1):
        total = total + grad[row]
        if row % 2 == 0:
            result[row] = total
    return result


def test_control_flow_in_a_backward():
    mask = (torch.arange(5) % 2 == 0)[:, None]
    assert_like_pytorch(running_sum, doubles(5, 3), reference=lambda x: torch.where(mask, x, x.detach()).cumsum(0))


@pypto.custom_backward
def square(x):
    return x * x


@square.backward
def _(grad, output, x):
    x *= 2
    return grad * x * (output / output)


def test_later_writes_do_not_reach_the_backward():
    def kernel(x):
        y = x * 1
        z = square(y)
        y *= 5
        z *= 0.5
        return y + z

    assert_like_pytorch(kernel, doubles(4), reference=lambda x: 5 * x + x * x / 2)


def test_under_no_grad_nothing_passes():
    def kernel(x):
        with torch.no_grad():
            y = clip_gradient(x, 9)
        return x * y

    assert_like_pytorch(kernel, doubles(4), reference=lambda x: x * x.detach())


def test_narrow_floats():
    x = torch.randn(6).bfloat16().requires_grad_()
    pypto.jit(lambda x: clip_gradient(x * 2, 0.25) + x)(x).sum().backward()
    assert x.grad.tolist() == [1.5] * 6


@pypto.custom_backward
def exponential(x):
    return pypto.detach(pypto.exp(x))


@exponential.backward
def _(grad, output, x):
    return grad * exponential(x)


@pypto.custom_backward
def exponential_by_output(x):
    return pypto.exp(x)


@exponential_by_output.backward
def _(grad, output, x):
    return grad * output


@pytest.mark.parametrize("helper", [exponential, exponential_by_output])
def test_second_derivatives(helper):
    assert torch.autograd.gradgradcheck(pypto.jit(lambda x: helper(x) * x), doubles(3).requires_grad_())


def test_a_new_backward_is_noticed():
    helper = pypto.custom_backward(lambda x: x)
    kernel, x = pypto.jit(lambda x: helper(x)), torch.ones(1, requires_grad=True)
    with raises_at(ValueError, "helper(x)", "has no backward yet"):
        kernel(x)
    for factor in (2, 3):
        helper.backward(lambda grad, output, x, factor=factor: grad * factor)
        assert torch.autograd.grad(kernel(x), x)[0].item() == factor


@pytest.mark.parametrize(
    ("backward", "kind", "message"),
    [
        (lambda grad, output, x, n: grad, TypeError, "must return 2 gradients, for `x`, `n`, but returns 1"),
        (lambda grad, output, x, n: (grad[0], None), ValueError, r"shape \[3\] for `x`, whose shape is \[2, 3\]"),
        (lambda grad, output, x, n: (grad > 0, None), TypeError, "a tensor of floats for `x`"),
        (lambda grad, output, x, n: (0.0, None), TypeError, "a tensor of floats for `x`"),
        (lambda grad, output, x, n: (grad, grad), TypeError, "must return None for `n`"),
    ],
)
def test_a_wrong_gradient_is_an_error_at_the_backward(backward, kind, message):
    helper = pypto.custom_backward(lambda x, n: x * n)
    helper.backward(backward)
    with raises_at(kind, "lambda grad", message):
        pypto.jit(lambda x: helper(x, 2))(torch.ones(2, 3))


def test_a_backward_cannot_write_an_outer_tensor():
    @pypto.jit
    def kernel(x, log):
        helper = pypto.custom_backward(lambda x: x)

        @helper.backward
        def _(grad, output, x):
            log[:] = grad
            return grad

        return helper(x)

    with raises_at(ValueError, "log[:] = grad", "cannot write a tensor from outside"):
        kernel(torch.ones(2), torch.ones(2))


def test_outside_a_kernel_it_is_an_error():
    with raises_at(tilewright.UnsupportedError, "square(torch", "only inside a kernel"):
        square(torch.ones(2))


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x

    @staticmethod
    def backward(ctx, grad):
        return -ctx.factor * grad, None


class Gated(torch.autograd.Function):
    @staticmethod
    def forward(x, bias, slope=3.0):
        y = (x + bias).tanh()
        return y, y > 0, y.detach() * 2

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0], output[0])
        ctx.mark_non_differentiable(*output[1:])
        ctx.slope = inputs[2]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad, *_):
        x, y = ctx.saved_tensors
        return grad * ctx.slope * y if ctx.needs_input_grad[0] else None, grad * x, None


class RoundInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.round_()

    @staticmethod
    def backward(ctx, grad):
        return grad * 0.5


def in_place(x, _):
    y = x * 3
    RoundInPlace.apply(y)
    return y * x


reverse = Reverse.apply


@pytest.mark.parametrize(
    "function",
    [lambda x, _: reverse(x, 2) * x, lambda x, bias: Gated.apply(x, bias), in_place],
    ids=["identity", "setup_context", "in place"],
)
def test_an_autograd_function_keeps_its_backward(function):
    assert_like_pytorch(function, doubles(4, 3), doubles(3))


def test_an_autograd_function_in_code_without_source_is_an_error():
    helper = eval("lambda x: Gated.apply(x, x)")
    with pytest.raises(tilewright.UnsupportedError, match="would lose its backward"):
        pypto.jit(lambda x: helper(x))(torch.ones(2))


@pytest.mark.parametrize("register", [pypto.custom_op, lambda name: torch.library.custom_op(name, mutates_args=())])
def test_an_operator_with_a_formula_is_not_silently_inlined(register):
    def flip(x: torch.Tensor) -> torch.Tensor:
        return x * 1

    operator = register("custom_backwards::flip")(flip)
    operator.register_autograd(lambda ctx, grad: -grad)
    with raises_at(tilewright.UnsupportedError, "operator(x)"):
        pypto.jit(lambda x: operator(x))(torch.ones(2, requires_grad=True))
