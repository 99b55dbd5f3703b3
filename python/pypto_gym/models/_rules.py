"""Rules, and what makes fused modules by them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from ._assumptions import require_own_code, require_stock
from ._errors import Decline, ModelError
from ._guard import Guard
from ._recipes import Recipe
from ._shards import local
from ._verifying import untested_version
from ._wrappers import is_transparent


class Block:
    """A fused module, which replaces one module.

    A subclass defines `__call__`, with the parameters of the module's `forward`.

    Its constructor and its call may raise `Decline`. Calls that need gradients never reach it, unless it is
    `differentiable`. It is built anew whenever the module changes.
    """

    differentiable = False
    _called: tuple[str, ...] = ()
    """The children whose own `forward` it calls."""
    _follows_autocast = False
    _is_adapter = False
    _is_built_in = False
    """Whether it is a `FusedModule`, which accounts for all that its module holds."""
    _is_generic = False
    """Whether no rule chose it."""
    _follows_changes = False
    """Whether it is made from the module's own code, so that building it anew follows any change."""
    _checks_its_tensors = False
    """Whether it runs the module's own code, and looks only at the tensors that reach a kernel."""
    _guard: Guard
    _note: Callable[[str], None]
    """Counts a fallback that comes too late for `Decline`."""

    def __init__(self, module: nn.Module, builder: Builder) -> None:
        self.module = module

    @property
    def module(self) -> Any:
        """The reference is weak, since the module holds its fused module."""
        return self._module()

    @module.setter
    def module(self, module: nn.Module) -> None:
        self._module = weakref.ref(module)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def _applies(self, *args: Any, **kwargs: Any) -> bool:
        """If not, the stock code runs, and that is no fallback."""
        return True

    def _stands_alone(self) -> bool:
        """If not, it serves only as a part of other fused modules."""
        return True

    def _check_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """After the guard's check."""

    def _seal(self) -> None:
        """After its constructor."""


@dataclass(frozen=True)
class Rule:
    """Each module of the class `target` gets the fused module that `build(module, builder)` makes.

    `target` is a class, or its full name, as in "torch.nn.modules.linear.Linear". Subclasses do not match, since they
    may compute something else. `build` is usually a subclass of `Block`.
    """

    target: type | str
    build: Callable[[nn.Module, Builder], Block]

    def __post_init__(self) -> None:
        if not isinstance(self.target, type | str) or not callable(self.build):
            raise ModelError("a Rule takes a class or its full name, and then what builds its fused module")


def full_name(target: type | str) -> str:
    return target if isinstance(target, str) else f"{target.__module__}.{target.__qualname__}"


def head_of(model: nn.Module) -> nn.Module | None:
    """That of the language model, which may be inside a wrapper."""
    return next((each._modules["lm_head"] for each in model.modules() if "lm_head" in each._modules), None)


@dataclass(eq=False)
class Options:
    """Those of one call of `patch`. `withdrawn` has the modules that have been unpatched since."""

    rules: list[Rule]
    weights: Recipe | None
    kv_head_mean: int
    untested_version: str | None
    kv_cache: str | None = None
    withdrawn: weakref.WeakSet[nn.Module] = field(default_factory=weakref.WeakSet)

    def builder(self, model: nn.Module, built_in: list[Rule], name: str = "") -> Builder:
        """`model` is the module of that name in what was patched."""
        builder = Builder(model, [*self.rules, *built_in], self.weights, self.kv_head_mean, name)
        builder._built_in, builder._kv_cache = built_in, self.kv_cache
        return builder

    def __reduce__(self) -> tuple[Any, ...]:
        version = self.untested_version or untested_version()
        return Options, (self.rules, self.weights, self.kv_head_mean, version, self.kv_cache)


class Builder:
    """Makes the fused modules of one model. A fused module's constructor passes it on to its base class.

    Attributes:
        weights: as given to `patch`.
    """

    def __init__(
        self, model: nn.Module, rules: Iterable[Rule], recipe: Recipe | None, kv_head_mean: int, name: str
    ) -> None:
        self.weights = recipe.name if recipe else None
        self._recipe = recipe
        self._names = {module: path for path, module in model.named_modules(prefix=name)} if recipe else {}
        self._rules = list(rules)
        self._built_in: list[Rule] = []
        self._patched_by: Options | None = None
        self._chosen: dict[type, Rule | None] = {}
        self._kv_head_mean = kv_head_mean
        self._has_averaged = False
        self._kv_cache: str | None = None
        self._has_taken_cache_format = False
        self._output_head = head_of(model)
        self._built: dict[nn.Module, Block | None] = {}
        self._matrices: list[tuple[torch.Tensor, str, bool]] = []
        self._reasons: dict[nn.Module, str] = {}

    def _rule_for(self, module: nn.Module) -> Rule | None:
        kind = type(module)
        if kind not in self._chosen:
            targets = kind, full_name(kind)
            self._chosen[kind] = next((rule for rule in self._rules if rule.target in targets), None)
        return self._chosen[kind]

    def _fused_for(self, module: nn.Module) -> Block | None:
        if module not in self._built:
            self._built[module] = None
            if rule := self._rule_for(module):
                try:
                    self._require_unwrapped(module)
                    self._built[module] = self._build(rule, module, self._is_ours(rule))
                except Decline as decline:
                    self._reasons[module] = str(decline)
        return self._built[module]

    def _rebuild(
        self, module: nn.Module, is_head: bool, patched_by: Options, build: Callable[..., Block | None]
    ) -> Block:
        """For a call that has reached the module's patch, through whatever wraps that."""
        self._output_head, self._patched_by = module if is_head else None, patched_by
        try:
            fused = build(self, module)
        except ModelError as error:
            raise Decline(str(error)) from None
        if fused is None:
            raise Decline(f"there is no rule for {type(module).__name__}")
        return fused

    def _build_by_rule(self, module: nn.Module) -> Block | None:
        rule = self._rule_for(module)
        return self._build(rule, module, self._is_ours(rule)) if rule else None

    def _is_ours(self, rule: Rule) -> bool:
        return any(rule is each for each in self._built_in)

    def _build(self, rule: Rule, module: nn.Module, is_built_in: bool) -> Block:
        try:
            fused = rule.build(module, self)
        except (ArithmeticError, AttributeError, LookupError, TypeError) as error:
            if not is_built_in and self._patched_by is None:
                raise
            raise Decline(f"it is not as its fused module expects: {error}") from None
        if not isinstance(fused, Block):
            raise ModelError(f"the rule for {full_name(rule.target)} made a {type(fused).__name__}, and not a Block")
        require_own_code(module) if fused._follows_changes else require_stock(module, fused._is_built_in)
        fused._is_adapter = is_built_in and isinstance(rule.target, str)
        fused._seal()
        return fused

    def _require_unwrapped(self, module: nn.Module) -> None:
        if self._patched_by and module in self._patched_by.withdrawn:
            raise Decline("it has been unpatched")
        if not is_transparent(vars(module).get("forward"), module, self._patched_by):
            raise Decline("something else has replaced its forward")

    def _require_stock_inside(self, module: nn.Module) -> None:
        """For a child whose work a fused module does, unless it has a fused module of its own."""
        if self._built.get(module) is None:
            self._require_unwrapped(module)
            require_stock(module, True)
            for child in module.children():
                self._require_stock_inside(child)

    def _format_for(self, module: nn.Module, weight: str, is_transposed: bool = False) -> str | None:
        """That to which the patch rounds this weight of the module."""
        if self._recipe is None:
            return None
        inputs = local(getattr(module, weight)).shape[-2 if is_transposed else -1]
        return self._recipe.format_for(f"{self._names[module]}.{weight}", inputs)

    def _take_cache_format(self) -> str | None:
        self._has_taken_cache_format = True
        return self._kv_cache

    def _head_mean_for(self, heads: int) -> int:
        if heads % self._kv_head_mean:
            raise ModelError(f"kv_head_mean={self._kv_head_mean} does not divide a layer's {heads} heads of keys")
        self._has_averaged = True
        return self._kv_head_mean
