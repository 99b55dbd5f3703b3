"""Rules, and what makes blocks by them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from ._assumptions import require_stock
from ._blocks.base import Block, FusedBlock
from ._errors import Decline, ModelError
from ._verifying import untested_version
from ._wrappers import is_transparent


@dataclass(frozen=True)
class Rule:
    """Each module of the class `target` gets the block that `build(module, builder)` makes.

    `target` is a class, or its full name, as in "torch.nn.modules.linear.Linear". Subclasses do not match, since they
    may compute something else. `build` is usually a subclass of `Block`.
    """

    target: type | str
    build: Callable[[nn.Module, Builder], Block]

    def __post_init__(self) -> None:
        if not isinstance(self.target, type | str) or not callable(self.build):
            raise ModelError("a Rule takes a class or its full name, and then what builds its block")


def full_name(target: type | str) -> str:
    return target if isinstance(target, str) else f"{target.__module__}.{target.__qualname__}"


@dataclass(eq=False)
class Options:
    """Those of one call of `patch`. `withdrawn` has the modules that have been unpatched since."""

    rules: list[Rule]
    weights: str | None
    kv_head_mean: int
    untested_version: str | None
    withdrawn: weakref.WeakSet[nn.Module] = field(default_factory=weakref.WeakSet)

    def builder(self, model: nn.Module, built_in: list[Rule]) -> Builder:
        builder = Builder(model, [*self.rules, *built_in], self.weights, self.kv_head_mean)
        builder._built_in = built_in
        return builder

    def __reduce__(self) -> tuple[Any, ...]:
        return Options, (self.rules, self.weights, self.kv_head_mean, self.untested_version or untested_version())


class Builder:
    """Makes the blocks of one model. A block's constructor passes it on to its base class.

    Attributes:
        weights: as given to `patch`.
    """

    def __init__(self, model: nn.Module, rules: Iterable[Rule], weights: str | None, kv_head_mean: int) -> None:
        self.weights = weights
        self._rules = list(rules)
        self._built_in: list[Rule] = []
        self._patched_by: Options | None = None
        self._chosen: dict[type, Rule | None] = {}
        self._kv_head_mean = kv_head_mean
        self._has_averaged = False
        self._output_head = getattr(model, "lm_head", None)
        self._blocks: dict[nn.Module, Block | None] = {}
        self._matrices: list[torch.Tensor] = []
        self._reasons: dict[nn.Module, str] = {}

    def _rule_for(self, module: nn.Module) -> Rule | None:
        kind = type(module)
        if kind not in self._chosen:
            targets = kind, full_name(kind)
            self._chosen[kind] = next((rule for rule in self._rules if rule.target in targets), None)
        return self._chosen[kind]

    def _block_for(self, module: nn.Module) -> Block | None:
        if module not in self._blocks:
            self._blocks[module] = None
            if rule := self._rule_for(module):
                try:
                    self._require_unwrapped(module)
                    self._blocks[module] = self._build(rule, module)
                except Decline as decline:
                    self._reasons[module] = str(decline)
        return self._blocks[module]

    def _rebuild(self, module: nn.Module, is_head: bool, patched_by: Options) -> Block:
        """For a call that has reached the module's patch, through whatever wraps that."""
        self._output_head, self._patched_by = module if is_head else None, patched_by
        rule = self._rule_for(module)
        if rule is None:
            raise Decline(f"there is no rule for {type(module).__name__}")
        try:
            return self._build(rule, module)
        except ModelError as error:
            raise Decline(str(error)) from None

    def _build(self, rule: Rule, module: nn.Module) -> Block:
        is_built_in = any(rule is each for each in self._built_in)
        try:
            block = rule.build(module, self)
        except (ArithmeticError, AttributeError, LookupError, TypeError) as error:
            if not is_built_in and self._patched_by is None:
                raise
            raise Decline(f"it is not as its block expects: {error}") from None
        if not isinstance(block, Block):
            raise ModelError(f"the rule for {full_name(rule.target)} made a {type(block).__name__}, and not a Block")
        require_stock(module, isinstance(block, FusedBlock))
        block._is_adapter = is_built_in and isinstance(rule.target, str)
        block._seal()
        return block

    def _require_unwrapped(self, module: nn.Module) -> None:
        if self._patched_by and module in self._patched_by.withdrawn:
            raise Decline("it has been unpatched")
        if not is_transparent(vars(module).get("forward"), module, self._patched_by):
            raise Decline("something else has replaced its forward")

    def _require_stock_inside(self, module: nn.Module) -> None:
        """For a child whose work a block does, unless it has a block of its own."""
        if self._blocks.get(module) is None:
            self._require_unwrapped(module)
            require_stock(module, True)
            for child in module.children():
                self._require_stock_inside(child)

    def _head_mean_for(self, heads: int) -> int:
        if heads % self._kv_head_mean:
            raise ModelError(f"kv_head_mean={self._kv_head_mean} does not divide a layer's {heads} heads of keys")
        self._has_averaged = True
        return self._kv_head_mean
