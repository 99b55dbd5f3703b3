"""What the tests of the operators share."""

import contextlib
import importlib

import pytest
import torch

import tilewright
from pypto._kernel.kernel import Kernel
from pypto_gym._catalog import family_entries
from pypto_gym._checking import assert_matches, check, copied, same_bits


def entry_of(family, name, group=None):
    return next(entry for entry in family_entries(family) if entry.name == name and group in (None, entry.group))


def modeling(model):
    return importlib.import_module(f"transformers.models.{model}.modeling_{model}")


def randomised(module):
    """Some parameters start as zeros, ones or uninitialised memory, which would hide a mistake."""
    for parameter in module.parameters():
        if parameter.dim() == 1:
            parameter.data.uniform_(0.5, 1.5)
        else:
            parameter.data.normal_(0, parameter.shape[-1] ** -0.5)
    return module.eval().requires_grad_(False)


def observed(model, tokens):
    """Runs a model of transformers on random embeddings. For each module of its first layer: its input and output."""
    seen = {}
    for name, module in model.layers[0].named_modules():
        module.register_forward_hook(lambda _, given, result, name=name: seen.update({name: (*given[:1], result)}))
    model(inputs_embeds=torch.randn(1, tokens, model.config.hidden_size), use_cache=False)
    return seen


def angles(positions, width, theta=10000.0):
    """[positions, width / 2]."""
    return positions[:, None] * theta ** -(torch.arange(0, width, 2) / width)


def one_page(rows):
    """A paged cache [1, P, 1, width] that holds one sequence, and its fused module table."""
    return rows[None, :, None], torch.zeros(1, 1, dtype=torch.int32)


def relative_error(actual, expected):
    """For oracles that do not quantise."""
    return float((actual.double() - expected.double()).norm() / expected.double().norm())


def assert_near(actual, expected, tolerance=1e-4):
    """`expected` may be of a wider dtype."""
    assert_matches(actual.detach(), expected.detach().to(actual.dtype), tolerance)


def assert_refused(op, arguments, match):
    """The call raises one of our errors, and leaves every argument as it was."""
    given = copied(arguments)
    with pytest.raises(tilewright.Error, match=match):
        op(*given)
    for before, after in zip(arguments, given):
        assert not isinstance(before, torch.Tensor) or same_bits(before, after)


def replaced(arguments, index, value):
    return (*arguments[:index], value, *arguments[index + 1 :])


def widened(arguments):
    """With FP32 in place of bf16 and fp16."""
    return tuple(
        x.float() if torch.is_tensor(x) and x.dtype in (torch.bfloat16, torch.float16) else x for x in arguments
    )


def assert_gradients(op, reference, arguments, wrt, tolerance=1e-4):
    """The gradients of the arguments numbered `wrt`, through the first result, are autograd's of `reference`."""
    gradients = []
    for function in (op, reference):
        given = copied(arguments)
        leaves = [given[index].requires_grad_() for index in wrt]
        result = function(*given)
        result = result[0] if isinstance(result, tuple) else result
        grad_out = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).to(result.dtype)
        gradients.append(torch.autograd.grad(result, leaves, grad_out))
    for index, ours, theirs in zip(wrt, *gradients):
        assert_matches(ours, theirs, tolerance, f"the gradient of argument {index}")


def assert_backward(backward, forward, arguments, count, tolerance):
    """`backward(dy, *arguments)` gives autograd's gradients of the first `count` arguments of `forward`."""
    leaves = [each.clone().requires_grad_() for each in arguments[:count]]
    y = forward(*leaves, *arguments[count:])
    dy = torch.randn_like(y)
    for ours, theirs in zip(backward(dy, *arguments), torch.autograd.grad(y, leaves, dy), strict=True):
        assert_matches(ours, theirs, tolerance)


@contextlib.contextmanager
def no_recording():
    """Fails if a kernel is recorded inside, as it would be for a size that is not dynamic."""

    def refuse(kernel, *_):
        pytest.fail(f"{kernel} was recorded again")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Kernel, "_specialise", refuse)
        yield


def assert_lengths_only_launch(entry, arguments_of):
    entry.op(*arguments_of(37))
    with no_recording():
        for length in (1, 2, 16, 65, 128, 129, 300):
            check(entry, arguments_of(length))


def assert_each_refused(op, arguments, cases):
    """A case is an argument's position, its bad value, and the message."""
    for index, value, message in cases:
        assert_refused(op, replaced(arguments, index, value), message)


def with_last(tensor, value):
    """Bad only at its end, so that an operator that checks as it goes would already have written something."""
    changed = tensor.clone()
    changed.view(-1)[-1] = value
    return changed
