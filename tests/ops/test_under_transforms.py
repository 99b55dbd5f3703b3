"""No operator of the catalogue passes for having a zero derivative, or leaves a constant in a trace."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._trace import trace as jit_trace

import pypto
import pypto_gym
import tilewright
from pypto_gym._checking import as_tuple, copied, same_bits

QUICK = {"inplace_add_rms_norm", "flash_attention_mha"}
each_op = pytest.mark.parametrize(
    "entry",
    [
        pytest.param(entry, id=op.__name__, marks=[] if op.__name__ in QUICK else pytest.mark.slow)
        for op, entry in {entry.op: entry for entry in pypto_gym.catalog()}.items()
    ],
)
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::torch.jit.TracerWarning")


def is_differentiable(value):
    return torch.is_tensor(value) and value.is_floating_point() and value.element_size() > 1


def everything(function, arguments):
    """The results, and then the arguments, which may have been written."""
    return [each for each in (*as_tuple(function(*arguments)), *arguments) if torch.is_tensor(each)]


@each_op
def test_a_gradient_that_it_does_not_refuse_reaches_what_the_references_does(entry):
    def run(function, at):
        arguments = list(copied(entry.example()))
        leaf = arguments[at].requires_grad_()
        arguments[at] = leaf.clone()
        return leaf, everything(function, arguments)

    def reaches(output, leaf):
        if not output.requires_grad:
            return False
        (gradient,) = torch.autograd.grad(output, leaf, torch.randn_like(output), retain_graph=True, allow_unused=True)
        return gradient is not None and bool(gradient.any())

    for at in (at for at, each in enumerate(entry.example()) if is_differentiable(each)):
        leaf, outputs = run(entry.op, at)
        missed = []
        for index, output in enumerate(outputs):
            try:
                missed += [index] if is_differentiable(output) and not reaches(output, leaf) else []
            except tilewright.Error:
                pass
        with torch.no_grad():  # Doubling an argument changes whatever has a gradient for it.
            arguments = list(copied(entry.example()))
            before = everything(entry.reference, copied(arguments))
            arguments[at] = arguments[at] * 2
            after = everything(entry.reference, arguments)
        assert [index for index in missed if not same_bits(before[index], after[index])] == [], f"argument {at}"


@each_op
def test_it_refuses_a_tangent(entry):
    arguments = copied(entry.example())
    for at in (at for at, each in enumerate(arguments) if is_differentiable(each)):
        with pytest.raises(tilewright.UnsupportedError, match="has a tangent"):
            torch.func.jvp(lambda x: entry.op(*arguments[:at], x, *arguments[at + 1 :]), *[(arguments[at],)] * 2)


@each_op
@pytest.mark.parametrize("tracer", ["make_fx", "jit.trace", "vmap", "capture"])
def test_it_is_repeated_on_other_tensors(entry, tracer):
    example = entry.example()

    def call(*tensors):
        rest = iter(tensors)
        return tuple(everything(entry.op, [next(rest) if torch.is_tensor(each) else each for each in example]))

    def tensors(factor):
        return [each * factor if is_differentiable(each) else each for each in copied(example) if torch.is_tensor(each)]

    if tracer == "vmap":
        both = (torch.stack(pair) for pair in zip(tensors(0.5), tensors(1)))
        results = [each[1] for each in torch.vmap(call)(*both)]
    elif tracer == "capture":
        given = tensors(0.5)
        with pypto.capture() as graph:
            results = call(*given)
        for tensor, new in zip(given, tensors(1)):
            tensor.copy_(new)
        graph.replay()
    elif tracer == "make_fx":
        results = make_fx(call)(*tensors(0.5))(*tensors(1))
    else:
        results = jit_trace(call, tuple(tensors(0.5)), check_trace=False)(*tensors(1))
    assert all(same_bits(*pair) for pair in zip(results, call(*tensors(1)), strict=True))
