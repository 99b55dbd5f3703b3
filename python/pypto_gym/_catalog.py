"""Gathers the entries that each operator's file lists as `OPERATORS`."""

import dataclasses
import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import TypeVar

import torch

from tilewright import _core

from ._operator import Operator

_core.require_torch()

FAMILIES = {
    "norm": "Normalisation",
    "rope": "Rotary embedding",
    "mlp": "Gated MLP",
    "dense_attention": "Dense attention",
    "paged_attention": "Paged and decode attention",
    "mla": "Multi-head latent attention",
    "sparse_attention": "Indexer and sparse attention",
    "deepseek_v4": "DeepSeek V4",
    "linear_attention": "Linear attention",
    "moe": "Mixture of experts",
    "quant_matmul": "Quantised matmul",
    "qat": "Quantisation-aware training",
    "training": "Optimisers and training",
    "cache": "Cache operations",
    "lstm": "LSTM speculator",
}

_Made = TypeVar("_Made")


def _seeded(make: Callable[[], _Made]) -> Callable[[], _Made]:
    """The same values on each call, with the caller's random numbers left alone."""

    @functools.wraps(make)
    def seeded() -> _Made:
        with torch.random.fork_rng(devices=()):
            torch.default_generator.manual_seed(0)
            return make()

    return seeded


def repeatable(entry: Operator) -> Operator:
    workload = _seeded(entry.workload) if entry.workload else None
    return dataclasses.replace(entry, example=_seeded(entry.example), workload=workload)


@functools.cache
def family_entries(family: str) -> tuple[Operator, ...]:
    package = importlib.import_module(f"{__package__}.ops.{family}")
    files = (f"{package.__name__}.{found.name}" for found in pkgutil.iter_modules(package.__path__))
    return tuple(
        repeatable(entry) for file in files for entry in getattr(importlib.import_module(file), "OPERATORS", ())
    )


def catalog() -> list[Operator]:
    """Every operator, once for each model or collection that has it."""
    return [entry for family in FAMILIES for entry in family_entries(family)]
