"""Reads and spells the candidates that `autotune` is given."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tilewright import KernelTypeError, KernelValueError
from tilewright._caller import fail
from tilewright._interop import arrays

Choice = dict[str, Any]

_FORMS = "a dict of lists, such as {'block': [32, 64]}, or a list of dicts, such as [{'block': 32}, {'block': 64}]"


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def expand(candidates: Any) -> list[Choice]:
    if isinstance(candidates, Mapping) and all(map(_is_list, candidates.values())):
        listed: list[Any] = [dict(zip(candidates, values)) for values in itertools.product(*candidates.values())]
    else:
        listed = list(candidates) if _is_list(candidates) else [None]
    if not all(isinstance(choice, Mapping) for choice in listed):
        fail(KernelTypeError, f"autotune takes {_FORMS}, but got {candidates!r}")
    if not listed or not listed[0]:
        fail(KernelValueError, f"autotune needs at least one candidate: {_FORMS}")
    for choice in listed:
        if choice.keys() != listed[0].keys():
            fail(KernelValueError, f"all candidates must set the same parameters, unlike {listed[0]} and {choice}")
    return [{name: _plain(name, choice[name]) for name in listed[0]} for choice in listed]


def _plain(name: str, value: Any) -> Any:
    if arrays.is_instance(value, "numpy", "generic"):
        return value.item()
    if arrays.is_array(value):
        fail(KernelTypeError, f"a candidate for {name!r} is an array. Only constants can be tuned")
    return value


def check_names(kernel: str, tuned: Iterable[str], parameters: Collection[str]) -> None:
    for name in tuned:
        if name not in parameters:
            fail(KernelTypeError, f"'{kernel}' has no parameter {name!r} to tune. It has: {', '.join(parameters)}")


def spell(choice: Choice) -> str:
    """The same in every process."""
    return re.sub(r" at 0x[0-9a-f]+", "", ", ".join(f"{name}={value!r}" for name, value in choice.items()))
