"""Rules, and what makes blocks by them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from torch import nn

from ._blocks.base import Block
from ._errors import Decline, ModelError
from ._guard import own_forward
from ._shards import is_exchange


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


class Builder:
    """Makes the blocks of one model. A block's constructor passes it on to its base class.

    Attributes:
        weights: as given to `patch`.
    """

    def __init__(self, model: nn.Module, rules: Iterable[Rule], weights: str | None, kv_head_mean: int) -> None:
        self.weights = weights
        self._rules = list(rules)
        self._chosen: dict[type, Rule | None] = {}
        self._kv_head_mean = kv_head_mean
        self._has_averaged = False
        self._output_head = getattr(model, "lm_head", None)
        self._blocks: dict[nn.Module, Block | None] = {}
        self._reasons: dict[nn.Module, str] = {}

    def _rule_for(self, module: nn.Module) -> Rule | None:
        kind = type(module)
        if kind not in self._chosen:
            self._chosen[kind] = next((rule for rule in self._rules if rule.target in (kind, full_name(kind))), None)
        return self._chosen[kind]

    def _block_for(self, module: nn.Module) -> Block | None:
        if module not in self._blocks:
            self._blocks[module] = None
            if rule := self._rule_for(module):
                try:
                    self._blocks[module] = self._build(rule, module)
                except Decline as decline:
                    self._reasons[module] = str(decline)
        return self._blocks[module]

    def _build(self, rule: Rule, module: nn.Module) -> Block:
        if self._is_wrapped(module):
            raise Decline("something else has replaced its forward")
        block = rule.build(module, self)
        if not isinstance(block, Block):
            raise ModelError(f"the rule for {full_name(rule.target)} made a {type(block).__name__}, and not a Block")
        block._seal()
        return block

    @staticmethod
    def _is_wrapped(module: nn.Module) -> bool:
        forward = own_forward(module)
        return forward is not None and not is_exchange(forward)

    def _head_mean_for(self, heads: int) -> int:
        if heads % self._kv_head_mean:
            raise ModelError(f"kv_head_mean={self._kv_head_mean} does not divide a layer's {heads} heads of keys")
        self._has_averaged = True
        return self._kv_head_mean
