"""Reductions, scans, sorting and the normalisations that are built on them."""

import math

import pytest
import torch
import torch.nn.functional as F
from op_cases import FLOATS, INTEGERS, both_ways, check, run, sample

import pypto


def stable(x, dim, descending):
    return x.double().sort(dim=dim, descending=descending, stable=True)


def order_cases(dtype):
    return {
        "amax": (lambda x: x.amax(1), lambda x: x.double().amax(1).to(dtype)),
        "amin": (lambda x: x.amin(-1, True), lambda x: x.double().amin(-1, True).to(dtype)),
        "argmax": (lambda x: x.argmax(-1), lambda x: x.double().argmax(-1).int()),
        "argmin": (lambda x: x.argmin(0, True), lambda x: x.double().argmin(0, True).int()),
        "argsort": (pypto.argsort, lambda x: stable(x, -1, True).indices.int()),
        "sort": (lambda x: x.sort(1).values, lambda x: stable(x, 1, False).values.to(dtype)),
        "topk": (lambda x: x.topk(3).values, lambda x: stable(x, -1, True).values[..., :3].to(dtype)),
        "least": (lambda x: x.topk(2, 1, False).indices, lambda x: stable(x, 1, False).indices[:, :2].int()),
        "any": (lambda x: x.any(0), lambda x: x.double().any(0)),
        "all": (lambda x: x.all(0), lambda x: x.double().all(0)),
    }


@both_ways(FLOATS, always_compiled=[torch.float32, torch.bfloat16])
def test_floats(dtype, mode):
    cases = {
        "sum": lambda x: x.sum(-1),
        "prod": lambda x: x.prod(0),
        "mean": lambda x: x.mean((0, 2), keepdim=True),
        "var": lambda x: x.var(1),
        "cumsum": lambda x: x.cumsum(2),
        "cumprod": lambda x: x.cumprod(0),
        "softmax": lambda x: x.softmax(-1),
        "log_softmax": lambda x: x.log_softmax(1),
    }
    cases = {name: (case, lambda x, f=case: f(x.double()).to(dtype)) for name, case in cases.items()}
    cases["rms_norm"] = (
        lambda x: pypto.rms_norm(x, x[0, 0].to(pypto.DT_DOUBLE), 1e-3),
        lambda x: F.rms_norm(x.double(), [37], x[0, 0].double(), 1e-3).to(dtype),
    )
    check(cases | order_cases(dtype), sample(dtype, 3, 5, 37))


@both_ways([*INTEGERS, torch.bool], always_compiled=[torch.int16, torch.bool])
def test_integers(dtype, mode):
    total = torch.uint64 if dtype == torch.uint64 else torch.int64
    cases = {
        "sum": (lambda x: x.sum(-1), lambda x: x.long().sum(-1).to(total)),
        "prod": (lambda x: x.prod(0), lambda x: x.long().prod(0).to(total)),
        "mean": (lambda x: x.mean(1), lambda x: x.double().mean(1).float()),
        "cumsum": (lambda x: x.cumsum(2), lambda x: x.long().cumsum(2).to(total)),
        "cumprod": (lambda x: x.cumprod(0), lambda x: x.long().cumprod(0).to(total)),
    }
    check(cases | order_cases(dtype), sample(dtype, 3, 5, 37))


def test_any_set_of_dynamic_dims(mode):
    cases = {
        (dims, keep): lambda x, dims=dims, keep=keep: x.sum(dims, keep)
        for dims, keep in [((0,), False), ((1,), True), ((0, 1), False), ((2, 0), True), ((-1, -2), False)]
    }
    cases |= {"all": lambda x: x.sum(), "var": lambda x: x.var(), "biased": lambda x: x.var((0, 2), correction=0)}
    cases |= {"flat argmax": (pypto.argmax, lambda x: x.argmax().int()), "vector": lambda x: x[0, 0].amax(0)}
    cases |= {"rank 0": lambda x: x.sum().sum(0).cumsum(0).softmax(-1)}
    check(cases, torch.randn(3, 9, 17), dynamic=True)


def test_nan_and_ties(mode):
    x = torch.zeros(5, 41)
    x[0, [7, 33]] = 4
    x[1, [0, 1]] = torch.tensor([math.nan, 4])
    x[2, [39, 40]] = math.nan
    x[3] = -math.inf
    x[4, ::2] = -0.0
    cases = order_cases(torch.float32)
    cases["argmin"] = (lambda x: x.argmin(-1), lambda x: x.argmin(-1).int())
    check(cases, x)


def test_empty_reductions_give_the_identity(mode):
    def body(x):
        return [f(x, 1) for f in (pypto.sum, pypto.prod, pypto.amax, pypto.amin, pypto.argmax, pypto.any, pypto.all)]

    results = run(body, torch.empty(2, 0), dynamic=True)
    assert [each.tolist() for each in results] == [[value] * 2 for value in (0, 1, -math.inf, math.inf, 0, 0, 1)]


@pytest.mark.filterwarnings("ignore:var")
def test_variance_with_too_few_elements(interpreted):
    check({"one": lambda x: x[:1].var(0), "none left": lambda x: x.var(0, correction=5)}, torch.randn(3, 2))
