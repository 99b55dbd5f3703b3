"""What the `eager_attention_forward` of one of transformers' own models computes. Each model has its own."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import sys
from types import FunctionType
from typing import Any, NamedTuple, NoReturn

import torch

from . import _origins as origins
from ._errors import Decline

_PARAMETERS = {"module", "query", "key", "value", "attention_mask", "scaling", "dropout", "kwargs"}
_DIMS_AND_ROOT = {0, 1, 2, 3, -1, -2, -0.5}
_OTHER_IMPLEMENTATIONS = "_supports_sdpa", "_supports_flash_attn", "_supports_flex_attn"
_NOT_A_SOFTMAX = "its attention is eager, and is not a plain softmax"
_SCALE, _CAP = 0.6, 1.5


class Meaning(NamedTuple):
    """`options` has those of `position_bias` and `softcap` that it heeds. The sinks are the module's."""

    options: frozenset[str]
    has_sinks: bool


class _Placeholder:
    """A module with no attribute that the kernel would not follow."""

    training = False

    def __init__(self, groups: int, sinks: torch.Tensor) -> None:
        self.num_key_value_groups, self.sinks = groups, sinks

    def __getattr__(self, name: str) -> NoReturn:
        raise Decline(_NOT_A_SOFTMAX)


def _may_use_the_weights(home: str) -> bool:
    """Only a model that can do without them has other implementations. In most, hooks collect them on request."""
    classes = [each for each in vars(sys.modules[home]).values() if isinstance(each, type) and each.__module__ == home]
    if not any(getattr(each, flag, False) for each in classes for flag in _OTHER_IMPLEMENTATIONS):
        return True
    return any("output_attentions" in (*each.co_varnames, *each.co_names) for each in origins.codes_of(home))


def _has_one_formula(function: FunctionType) -> bool:
    """With no comparison, no threshold and no further option, what it does to one input shows what it does to all."""
    code = function.__code__
    numbers = {each for each in code.co_consts if isinstance(each, int | float)}
    branches = any(each.opname == "COMPARE_OP" or each.argval == "kwargs" for each in dis.get_instructions(code))
    return numbers <= _DIMS_AND_ROOT and not branches and not {"topk", "clamp", "clip", "where"} & set(code.co_names)


def _agrees(function: FunctionType, meaning: Meaning) -> bool:
    """With the formula of the kernel, on random numbers, with and without each option."""
    random = functools.partial(
        torch.randn, generator=torch.Generator().manual_seed(0), dtype=torch.float64, device="cpu"
    )
    groups = 2 if "num_key_value_groups" in function.__code__.co_names else 1
    q, (k, v), sinks = random(2, 4, 3, 6), random(2, 2, 4 // groups, 5, 6), random(4)
    choices: dict[str, Any] = {
        "attention_mask": random(2, 1, 3, 5),
        "position_bias": random(1, 4, 3, 5),
        "softcap": _CAP,
    }
    names = ["attention_mask", *meaning.options]
    for values in itertools.product(*([None, choices[name]] for name in names)):
        given = dict(zip(names, values))
        scores = q @ k.repeat_interleave(groups, 1).mT * _SCALE
        scores = (scores / _CAP).tanh() * _CAP if given.get("softcap") else scores
        weights = sum((each for each in values if isinstance(each, torch.Tensor)), scores).exp()
        total = weights.sum(-1, keepdim=True) + sinks.exp()[:, None, None] * meaning.has_sinks
        expected = (weights / total @ v.repeat_interleave(groups, 1)).transpose(1, 2)
        actual = function(_Placeholder(groups, sinks), q, k, v, scaling=_SCALE, dropout=0.5, **given)[0]
        if actual.shape != expected.shape or not torch.allclose(actual, expected, atol=1e-5):
            return False
    return True


@functools.cache
def meaning_of(function: FunctionType) -> Meaning:
    if origins.package_of(function) != "transformers" or _may_use_the_weights(function.__module__):
        raise Decline("its attention is eager, and the model may use the weights")
    parameters = set(inspect.signature(function).parameters)
    meaning = Meaning(frozenset(parameters & {"position_bias", "softcap"}), "sinks" in function.__code__.co_names)
    try:
        if parameters - meaning.options <= _PARAMETERS and _has_one_formula(function) and _agrees(function, meaning):
            return meaning
    except RuntimeError as error:
        raise Decline(_NOT_A_SOFTMAX) from error
    raise Decline(_NOT_A_SOFTMAX)
