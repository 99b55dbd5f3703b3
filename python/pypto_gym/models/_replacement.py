"""The `forward` of a patched module."""

from __future__ import annotations

import dataclasses
import functools
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn

from ._adapters import RULES
from ._errors import Decline, warn
from ._fused_modules.mixer import cache_in
from ._generic import build_generic
from ._guard import Guard, check_modes
from ._peft import untested_peft
from ._report import Report
from ._rules import Block, Builder, Options
from ._snapshot import ModuleSnapshot
from ._verifying import Verifier, only_stock
from ._wrappers import PatchedForward, is_transparent, own_forward

# Something else may have wrapped one, so the modules alone do not lead to them all.
_installed: weakref.WeakSet[Replacement] = weakref.WeakSet()


class _Fusion(NamedTuple):
    """What holds while the snapshot is current: there is a fused module, or a reason why not."""

    snapshot: ModuleSnapshot
    fused: Block | None = None
    reason: str = ""
    verifier: Verifier | None = None


class Replacement(PatchedForward):
    """Calls the fused module, or the stock code if that declines. Any change to the module has it built anew."""

    def __init__(self, name: str, fused: Block, is_head: bool, options: Options, report: Report) -> None:
        self.name, self.options, self.report = name, options, report
        self.fused: Block | None = fused
        self.displaced = own_forward(fused.module)
        self._module = weakref.ref(fused.module)  # The module holds this, and a cycle would keep its weights alive.
        self._hooks = fused.module._forward_hooks  # A shallow copy shares these.
        self._is_head, self._is_fused, self._called = is_head, fused._is_built_in, fused._called
        self._is_generic, self._follows_changes = fused._is_generic, fused._follows_changes
        self._is_active = False
        self._fusion: _Fusion | None = None
        self._as_patched: dict[Any, dict[str, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_module": self._module(), "fused": None, "_fusion": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _module=weakref.ref(nn.Module() if state["_module"] is None else state["_module"]))
        if self._is_active:
            _installed.add(self)

    @property
    def module(self) -> nn.Module:
        module = self._module()
        if module is None:
            raise ReferenceError(f"the patched module '{self.name}' has been deleted")
        return module

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """The stock code. Under this name it also gives `inspect.signature` its answer."""
        module = self.module
        return self.displaced or types.MethodType(type(module).forward, module)

    def serves(self, module: nn.Module) -> bool:
        return module is self._module() or module._forward_hooks is self._hooks

    def _module_called_by(self, caller: types.FrameType) -> nn.Module:
        """A shallow copy of the module has this `forward` too, and only PyTorch's frame says which was called."""
        if caller.f_globals is vars(nn.modules.module):
            called = caller.f_locals.get("self")
            if isinstance(called, nn.Module) and self.serves(called):
                return called
        return self.module

    def applies(self, *args: Any, **kwargs: Any) -> bool:
        if self._fusion is None:
            self._current_fusion()
        return self.fused is None or self.fused._applies(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_compiling = torch.compiler.is_compiling()
        module = self.module if is_compiling else self._module_called_by(sys._getframe(1))
        if not is_compiling and self._is_active and module is self._module() and not only_stock.get():
            try:
                if self.applies(*args, **kwargs):
                    return self._checked_fused(module, args, kwargs)(*args, **kwargs)
            except Decline as decline:
                _note(self.report, self.name, str(decline))
        if self.displaced:
            return self.displaced(*args, **kwargs)
        return type(module).forward(module, *args, **kwargs)  # In this form, torch.compile can trace it.

    def current(self, module: nn.Module) -> Block:
        """The fused module, for a caller that checks its own arguments."""
        if not self._is_active or module is not self._module():
            raise Decline("it has been unpatched, or is a copy")
        _, fused, reason, _ = self._current_fusion()
        if fused is None:
            raise Decline(reason)
        return fused

    def _checked_fused(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Block:
        check_modes(takes_autocast=True)
        _, fused, reason, verifier = self._current_fusion()
        if fused is None:
            raise Decline(reason)
        fused._guard.check_autocast(fused._follows_autocast)
        if not fused._checks_its_tensors:
            fused._guard.check(module, (*args, *kwargs.values()), self._called, fused.differentiable)
        fused._check_call(args, kwargs)
        # The stock code cannot continue a cache of averaged heads.
        if verifier and not (self.options.kv_head_mean > 1 and _has_past(kwargs)):
            verifier.check(self.__wrapped__, args, kwargs)
        return fused

    def _current_fusion(self) -> _Fusion:
        fusion = self._fusion
        if fusion is None or not fusion.snapshot.is_current(self.module):
            snapshot = self._snapshot()
            try:
                if not self._follows_changes:
                    self._require_unchanged(snapshot)
                fusion = self._fuse(snapshot, None if snapshot.obstacle else self._build(self.options))
            except Decline as decline:
                fusion = _Fusion(snapshot, reason=str(decline))
            self._fusion = fusion
        return fusion

    def _snapshot(self) -> ModuleSnapshot:
        return ModuleSnapshot(self.module, self._called, self._is_fused, bool(self.options.weights))

    def _require_unchanged(self, snapshot: ModuleSnapshot) -> None:
        now, then = snapshot.unaccounted, self._as_patched
        if not self._is_fused and now.keys() != then.keys():
            raise Decline("a module inside it was changed after the patch. Patch the model again")
        for place in sorted(now.keys() & then.keys()):
            for name in sorted(now[place].keys() | then[place].keys()):
                if now[place].get(name) != then[place].get(name) and not (name == "code" and now[place][name][0]):
                    raise Decline(f"the {name} of a {place[1]} was changed after the patch. Patch the model again")
            if (replaced := now[place]["code"][0]) != then[place]["code"][0] and replaced:
                raise Decline(f"something has replaced {replaced}")

    def _build(self, options: Options) -> Block:
        module = self.module
        if not is_transparent(self.displaced, module):
            raise Decline("something else has replaced its forward")
        build = build_generic if self._is_generic else Builder._build_by_rule
        fused = options.builder(module, RULES, self.name)._rebuild(module, self._is_head, self.options, build)
        if not fused._stands_alone() or (fused._is_built_in, fused._called) != (
            self._is_fused,
            self._called,
        ):
            raise Decline("it was changed after the patch. Patch the model again")
        return fused

    def _fuse(self, snapshot: ModuleSnapshot, fused: Block | None) -> _Fusion:
        if snapshot.obstacle or fused is None:
            return _Fusion(snapshot, reason=snapshot.obstacle or "")
        fused._guard, fused._note = Guard(snapshot, self._is_fused), functools.partial(_note, self.report, self.name)
        self.fused, version = fused, self.options.untested_version
        release = f"transformers {version}" if version else untested_peft() if snapshot.has_lora else None
        if release is None or not fused._is_adapter:
            return _Fusion(snapshot, fused)
        exact = fused
        if self.options.weights or self.options.kv_cache or self.options.kv_head_mean > 1:
            exact = self._build(dataclasses.replace(self.options, weights=None, kv_cache=None, kv_head_mean=1))
            exact._guard = fused._guard
        return _Fusion(snapshot, fused, verifier=Verifier(exact, release, self.module.modules()))

    def install(self) -> None:
        vars(self.module)["forward"] = self
        self._is_active = True
        _installed.add(self)

    def prepare(self) -> None:
        """Once all of a model's are installed."""
        snapshot = self._snapshot()
        self._as_patched = snapshot.unaccounted
        self._fusion = self._fuse(snapshot, self.fused)

    def remove(self) -> None:
        """Whatever has kept a reference to this then reaches the stock code."""
        module = self.module
        self._is_active, self.fused, self._fusion = False, None, None
        _installed.discard(self)
        self.options.withdrawn.add(module)
        attributes = vars(module)
        for name in [name for name, value in attributes.items() if value is self]:
            if name == "forward" and self.displaced is None:
                del attributes[name]
            else:
                attributes[name] = self.__wrapped__


def _note(report: Report, name: str, reason: str) -> None:
    fallbacks = report.fallbacks
    is_new = (name, reason) not in fallbacks and all(reason != known for _, known in list(fallbacks))
    fallbacks[name, reason] += 1
    if is_new:
        warn(f"{name or 'the model'} runs its stock code, because {reason}")


def _has_past(arguments: dict[str, Any]) -> bool:
    cache = cache_in(arguments)
    return cache is not None and any(layer.get_seq_length() for layer in cache.layers[-1:])


def replacements_in(model: nn.Module) -> list[Replacement]:
    order = {id(module): number for number, module in enumerate(model.modules())}
    found = [each for each in list(_installed) if id(each._module()) in order]
    return sorted(found, key=lambda each: order[id(each.module)])
