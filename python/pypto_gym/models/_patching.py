"""`patch` and `unpatch`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import torch
from torch import nn

from tilewright._progress import progress_bar

from . import _rounded_copies
from ._adapters import RULES
from ._batching import InitContinuousBatching
from ._errors import ModelError
from ._generation.hook import GenerationHook
from ._generic import fuse_the_rest, reason_to_leave, what_an_adapter_would_add
from ._origins import package_of
from ._packed_weight import PackedWeight
from ._recipes import check_weights, recipe_for
from ._replacement import Replacement, replacements_in
from ._report import Report
from ._requirements import import_transformers
from ._rules import Block, Builder, Options, Rule, head_of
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
    head = head_of(model)
    builder = options.builder(model, RULES)
    fused_modules = _fuse(model, builder)
    left = _explain_the_rest(model, builder, fused_modules.values())
    if not fused_modules:
        reasons = "".join(
            f". {name or 'The model'} is left, because {reason}" for name, reason in list(left.items())[:1]
        )
        raise ModelError(f"there is nothing to replace in this {type(model).__name__}{reasons}")
    if kv_head_mean > 1 and not builder._has_averaged:
        raise ModelError("kv_head_mean applies only to the sliding layers of Gemma 4, and this model has none")
    if kv_cache and not builder._has_taken_cache_format:
        raise ModelError(
            "kv_cache applies only to attention with a cache of keys and values and a full adapter, and this model "
            "has none"
        )

    report = Report(left=left, adapter_would_add=what_an_adapter_would_add(model, fused_modules, left))
    if options.weights:
        options.weights.warn_of_unfit_rows(model)
        report.lossy.append(f"the weights of linear layers and experts are rounded to {weights}")
    if kv_cache:
        report.lossy.append(f"the keys and values in a dynamic cache are rounded to {kv_cache}")
    if kv_head_mean > 1:
        report.lossy.append(f"sliding layers use the mean of each {kv_head_mean} heads of keys and of values")
    report.replaced = {name: type(fused).__name__ for name, fused in fused_modules.items()}
    if weights:
        matrices = [(local(each), format, is_transposed) for each, format, is_transposed in builder._matrices]
        _make_copies([each for each in matrices if not obstacle_of(each[0])])
    _remove_patches(model, keeps_copies=bool(weights))
    replacements = [
        Replacement(name, fused, fused.module is head, options, report) for name, fused in fused_modules.items()
    ]
    for replacement in replacements:
        replacement.install()
    for replacement in replacements:
        replacement.prepare()
    for method, module in itertools.product(_METHODS, model.modules()):  # A wrapper, such as PEFT's, passes calls on.
        method.install(module)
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
    for method, module in itertools.product(_METHODS, model.modules()):
        method.remove(module)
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
    if any(package_of(base) == "transformers" for module in model.modules() for base in type(module).__mro__):
        import_transformers()


def _covered_by(fused_modules: Iterable[Block]) -> set[nn.Module]:
    return {module for fused in fused_modules for _, module in covered_by(fused.module, fused._called)}


def _fuse(model: nn.Module, builder: Builder) -> dict[str, Block]:
    """By the rules first, and then what those have left."""
    modules = dict(model.named_modules())
    built = {name: builder._fused_for(module) for name, module in modules.items()}
    found = {name: fused for name, fused in built.items() if fused is not None and fused._stands_alone()}
    covered = _covered_by(found.values())
    found |= fuse_the_rest(builder, ((name, module) for name, module in modules.items() if module not in covered))
    return {name: found[name] for name in modules if name in found}


def _explain_the_rest(model: nn.Module, builder: Builder, fused_modules: Iterable[Block]) -> dict[str, str]:
    covered = _covered_by(each for each in fused_modules if not (each._is_generic and each.module in builder._reasons))
    left = {}
    for name, module in model.named_modules():
        if module in covered or isinstance(module, PackedWeight):
            continue
        if module in builder._reasons:
            left[name] = builder._reasons[module]
        elif builder._fused_for(module):
            left[name] = "it is spread over the ranks, and the module around it is not fused"
        elif reason := reason_to_leave(module):
            left[name] = reason
        elif next(module.children(), None) is None or next(module.parameters(recurse=False), None) is not None:
            left[name] = f"there is no rule for {type(module).__name__}"
    return left
