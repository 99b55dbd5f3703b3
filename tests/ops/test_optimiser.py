"""`pypto_gym.optim.AdamW` against `torch.optim.AdamW`."""

import copy
import pickle

import pytest
import torch
from operator_checks import no_recording

from helpers import assert_close
from pypto_gym.optim import AdamW

SHAPES = [(5, 77), (1,), (), (0, 3), (3, 2, 4, 5), (130,), (9, 1)]


def parameters(dtype=torch.float32, shapes=SHAPES):
    generator = torch.Generator().manual_seed(1)
    return [torch.nn.Parameter(torch.randn(shape, dtype=dtype, generator=generator)) for shape in shapes]


def weights_of(optimiser):
    return [each for group in optimiser.param_groups for each in group["params"]]


def step_together(*optimisers, skipping=None):
    for number, alike in enumerate(zip(*map(weights_of, optimisers))):
        grad = torch.randn(alike[0].shape, dtype=alike[0].dtype)
        for weight in alike:
            weight.grad = None if number == skipping else grad.to(weight.dtype, copy=True)
    for optimiser in optimisers:
        optimiser.step()


def assert_alike(ours, theirs, tolerance=1e-5):
    for actual, expected in zip(weights_of(ours), weights_of(theirs), strict=True):
        pairs = [(actual.detach(), expected.detach())]
        assert ours.state[actual].keys() == theirs.state[expected].keys()
        pairs += [(ours.state[actual][name], value) for name, value in theirs.state[expected].items()]
        for pair in pairs:
            assert pair[0].dtype == pair[1].dtype
            assert_close(*(torch.view_as_real(each) if each.is_complex() else each for each in pair), tolerance)


def test_groups_schedules_and_missing_gradients_only_launch():
    def optimiser(kind):
        first, *rest = parameters()
        return kind([{"params": [first], "weight_decay": 0.5, "betas": (0.0, 0.7)}, {"params": rest}], 0.05, eps=1e-3)

    ours, theirs = both = optimiser(AdamW), optimiser(torch.optim.AdamW)
    schedulers = [torch.optim.lr_scheduler.OneCycleLR(each, 0.1, total_steps=9) for each in both]
    step_together(*both)
    with no_recording():
        for skipping in (0, 2, None, 5, None):
            step_together(*both, skipping=skipping)
            for scheduler in schedulers:
                scheduler.step()
        step_together(AdamW(parameters(shapes=[(70001,), (2, 3, 5)])))
    assert_alike(ours, theirs)


@pytest.mark.parametrize(
    ("dtype", "options", "tolerance"),
    [
        (torch.float32, {"amsgrad": True, "betas": (0.5, 0.5)}, 1e-5),
        (torch.float32, {"maximize": True, "fused": True}, 1e-5),
        (torch.float32, {"lr": torch.tensor(0.03), "betas": (torch.tensor(0.8), torch.tensor(0.9))}, 1e-5),
        (torch.float64, {"foreach": True}, 1e-13),
        (torch.complex64, {}, 1e-5),
        (torch.bfloat16, {"fused": True}, 2**-7),
        (torch.float16, {"fused": True}, 2**-10),
    ],
)
def test_options_and_dtypes(dtype, options, tolerance, interpreted):
    both = [kind(parameters(dtype), **{"lr": 0.05} | options) for kind in (AdamW, torch.optim.AdamW)]
    for _ in range(4):
        step_together(*both)
    assert_alike(*both, tolerance)


def test_any_strides(interpreted):
    def optimiser(kind):
        first, second, third = (each.detach() for each in parameters(shapes=[(6, 7), (2, 3, 4, 5), (8, 9)]))
        return kind([first.T, second.contiguous(memory_format=torch.channels_last), third[1::2, 2:]], 0.05), third

    (ours, base), (theirs, their_base) = optimiser(AdamW), optimiser(torch.optim.AdamW)
    for _ in range(2):
        step_together(ours, theirs)  # The gradients are contiguous.
    for actual, expected in zip(weights_of(ours), weights_of(theirs)):
        actual.grad = expected.grad = torch.randn_like(actual)
    ours.step(), theirs.step()
    assert_alike(ours, theirs)
    assert_close(base, their_base)


@pytest.mark.parametrize("fused", [False, True])
def test_the_state_loads_both_ways(fused, interpreted):
    ours, theirs = (
        AdamW(parameters(), 0.05, amsgrad=True),
        torch.optim.AdamW(parameters(), 0.05, amsgrad=True, fused=fused),
    )
    step_together(ours, theirs)
    states = [copy.deepcopy(each.state_dict()) for each in (ours, theirs)]
    ours, theirs = AdamW(weights_of(ours)), torch.optim.AdamW(weights_of(theirs))
    ours.load_state_dict(states[1]), theirs.load_state_dict(states[0])
    ours = pickle.loads(pickle.dumps(ours))
    step_together(ours, theirs)
    assert type(ours) is AdamW and float(ours.state[weights_of(ours)[0]]["step"]) == 2
    assert_alike(ours, theirs)


def test_a_closure_and_hooks(interpreted):
    (weight,), calls = parameters(shapes=[(4,)]), []
    torch.optim.AdamW([weight])
    optimiser, before = AdamW([weight], 0.1, weight_decay=0), weight.detach().clone()
    optimiser.register_step_post_hook(lambda *_: calls.append("after"))

    def closure():
        (loss := weight.square().sum()).backward()
        return loss

    stale = weight.square().sum()
    with torch.no_grad():
        assert optimiser.step(closure) == before.square().sum()
    assert_close(weight.detach(), before - 0.1 * before.sign())
    assert calls == ["after"]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_grad_scaler_unscales_and_skips_an_overflow(interpreted):
    both = [kind(parameters(), 0.05, eps=0.1, fused=True) for kind in (AdamW, torch.optim.AdamW)]
    for optimiser in both:
        scaler = torch.amp.GradScaler("cpu")
        for factor in (1, torch.inf, 2):
            optimiser.zero_grad()
            scaler.scale(sum(each.square().sum() for each in weights_of(optimiser)) * factor).backward()
            scaler.step(optimiser)
            scaler.update()
        assert float(optimiser.state[weights_of(optimiser)[0]]["step"]) == 2
    assert_alike(*both)


def test_a_step_allocates_nothing():
    optimiser = AdamW(parameters(shapes=[(300, 300)]))
    step_together(optimiser)
    with torch.profiler.profile(profile_memory=True) as profile:
        optimiser.step()
    assert max(event.cpu_memory_usage for event in profile.events()) < 100


def test_refusals():
    with pytest.raises(ValueError, match="does not take differentiable=True"):
        AdamW(parameters(), differentiable=True)
    with pytest.raises(ValueError, match="does not take capturable=True"):
        AdamW([{"params": parameters(), "capturable": True}])
    with pytest.raises(ValueError, match="Invalid learning rate"):
        AdamW(parameters(), -1.0)
    table = torch.nn.Embedding(4, 3, sparse=True)
    table(torch.tensor([1])).sum().backward()
    with pytest.raises(RuntimeError, match="sparse gradients"):
        AdamW(table.parameters()).step()
