"""`patch` and `unpatch`."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import nn

from tilewright._progress import progress_bar

from . import _rounded_copies
from ._adapters import ADAPTERS, RULES, no_adapter_for
from ._batching import InitContinuousBatching
from ._errors import ModelError
from ._generation.hook import GenerationHook
from ._packed_weight import PackedWeight
from ._recipes import check_weights, recipe_for
from ._replacement import Replacement, replacements_in
from ._report import Report
from ._requirements import import_transformers
from ._rules import Block, Builder, Options, Rule, full_name
from ._shards import local
from ._snapshot import covered_by, obstacle_of
from ._verifying import untested_version

_METHODS = InitContinuousBatching, GenerationHook


def patch(
    model: nn.Module,
    *,
    weights: str | None = None,
    kv_cache: str | None = None,
    kv_head_mean: int = 1,
    rules: Iterable[Rule] = (),
) -> Report:
    """Makes this instance of a transformers model run on fused kernels. Its state_dict stays as it is.

    A second patch takes the place of the first. One that fails changes nothing.

    Args:
        weights: "int8", "q8_0", "q4_0" or "q4_k_m" multiplies by a rounded copy of the weights, which is **lossy**.
        kv_cache: "int8" keeps a dynamic cache's keys and values in 8 bits, which is **lossy**.
        kv_head_mean: in Gemma's sliding layers, so many neighbouring heads of keys and of values are cached as their
            mean. That is **lossy** unless it is 1.
        rules: your own, which come before the built-in ones.
    """
    rules = list(rules)
    _check_request(model, weights, kv_cache, kv_head_mean, rules)
    options = Options(
        rules, recipe_for(model, weights) if weights else None, kv_head_mean, untested_version(), kv_cache
    )
    head = getattr(model, "lm_head", None)
    builder = options.builder(model, RULES)
    built = {name: builder._fused_for(module) for name, module in model.named_modules()}
    if kv_head_mean > 1 and not builder._has_averaged:
        raise ModelError("kv_head_mean applies only to the sliding layers of Gemma 4, and this model has none")
    if kv_cache and not builder._has_taken_cache_format:
        raise ModelError("kv_cache applies only to attention with a cache of keys and values, and this model has none")

    report = Report()
    if options.weights:
        options.weights.warn_of_unfit_rows(model)
        report.lossy.append(f"the weights of linear layers and experts are rounded to {weights}")
    if kv_cache:
        report.lossy.append(f"the keys and values in a dynamic cache are rounded to {kv_cache}")
    if kv_head_mean > 1:
        report.lossy.append(f"sliding layers use the mean of each {kv_head_mean} heads of keys and of values")
    fused_modules = {name: fused for name, fused in built.items() if fused is not None and fused._stands_alone()}
    report.replaced = {name: type(fused).__name__ for name, fused in fused_modules.items()}
    report.left = _explain_the_rest(model, builder, fused_modules.values())
    if weights:
        _make_copies([(local(each), *how) for each, *how in builder._matrices if not obstacle_of(local(each))])
    _remove_patches(model, keeps_copies=bool(weights))
    replacements = [
        Replacement(name, fused, fused.module is head, options, report) for name, fused in fused_modules.items()
    ]
    for replacement in replacements:
        replacement.install()
    for replacement in replacements:
        replacement.prepare()
    for method in _METHODS:
        method.install(model)
    return report


def unpatch(model: nn.Module) -> None:
    """Restores the model exactly. One that is not patched is left alone."""
    _remove_patches(model, keeps_copies=False)


def _make_copies(matrices: list[tuple[torch.Tensor, str, bool]]) -> None:
    with progress_bar("quantising", len(matrices)) as bar:
        for matrix, format, is_transposed in matrices:
            _rounded_copies.copy_of(matrix, format, is_transposed)
            bar.update()


def _remove_patches(model: nn.Module, keeps_copies: bool) -> None:
    replacements = replacements_in(model)
    for replacement in replacements:
        replacement.remove()
    for method in _METHODS:
        method.remove(model)
    if not keeps_copies and any(each.options.weights for each in replacements):
        for weight in map(local, model.parameters()):
            if not obstacle_of(weight):
                _rounded_copies.forget(weight)


def _check_request(
    model: nn.Module, weights: str | None, kv_cache: str | None, kv_head_mean: int, rules: list[Rule]
) -> None:
    if not isinstance(model, nn.Module):
        raise ModelError(f"patch takes a loaded model, but got a {type(model).__name__}")
    check_weights(weights)
    if kv_cache not in (None, "int8"):
        raise ModelError(f"kv_cache must be None or 'int8', not {kv_cache!r}")
    if not isinstance(kv_head_mean, int) or kv_head_mean < 1:
        raise ModelError(f"kv_head_mean must be a positive integer, not {kv_head_mean!r}")
    if not all(isinstance(rule, Rule) for rule in rules):
        raise ModelError("each of the rules must be a pypto_gym.models.Rule")

    present = {full_name(type(module)) for module in model.modules()}
    if any(rule.target in present for adapter in ADAPTERS.values() for rule in adapter):
        import_transformers()
    elif not any(full_name(rule.target) in present for rule in rules):
        is_remote = type(model).__module__.startswith("transformers_modules")
        raise ModelError(f"{no_adapter_for(type(model).__name__, is_remote)}. For another model, pass rules=")


def _explain_the_rest(model: nn.Module, builder: Builder, fused_modules: Iterable[Block]) -> dict[str, str]:
    covered = {module for fused in fused_modules for _, module in covered_by(fused.module, fused._called)}
    left = {}
    for name, module in model.named_modules():
        if module in covered or isinstance(module, PackedWeight):
            continue
        if module in builder._reasons:
            left[name] = builder._reasons[module]
        elif builder._fused_for(module):
            left[name] = "it is spread over the ranks, and the module around it is not fused"
        elif isinstance(module, nn.Embedding):
            left[name] = "it only copies rows"
        elif "RotaryEmbedding" in type(module).__name__:
            left[name] = "it only makes a small RoPE table"
        elif next(module.children(), None) is None or next(module.parameters(recurse=False), None) is not None:
            left[name] = f"there is no rule for {type(module).__name__}"
    return left
