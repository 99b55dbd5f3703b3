"""The fused modules for what no adapter covers, which go by what a module's code does and not by its class."""

from __future__ import annotations

from collections.abc import Iterable

from torch import nn

from ._errors import Decline
from ._fused_modules.attention_function import AttentionFunction, uses_the_interface
from ._fused_modules.linear import Linear, TransposedLinear
from ._fused_modules.stack import DecoderStack
from ._fused_modules.traced import Traced
from ._rules import Block, Builder, Rule, full_name

_BY_INHERITED_FORWARD: dict[str, type[Block]] = {
    full_name(nn.Linear): Linear,
    "transformers.pytorch_utils.Conv1D": TransposedLinear,
}
_BY_ROWS = ".activation", ".normalization"


def reason_to_leave(module: nn.Module) -> str | None:
    """For one that a kernel would gain nothing on."""
    if isinstance(module, nn.Embedding):
        return "it only copies rows"
    if "RotaryEmbedding" in type(module).__name__:
        return "it only makes a small RoPE table"
    if type(module) in (nn.Dropout, nn.Identity):
        return "it only passes its input on, outside training"
    return None


def _kind_for(module: nn.Module) -> type[Block] | None:
    if any(map(nn.parameter.is_lazy, module.parameters(recurse=False))):
        raise Decline("its weights do not exist yet")
    author = next(base for base in type(module).__mro__ if "forward" in vars(base))
    if full_name(author) in _BY_INHERITED_FORWARD:
        return _BY_INHERITED_FORWARD[full_name(author)]
    if uses_the_interface(module):
        return AttentionFunction
    is_of_another_kind = author.__module__.startswith("torch.nn.") and not author.__module__.endswith(_BY_ROWS)
    return Traced if not (module._modules or is_of_another_kind or reason_to_leave(module)) else None


def build_generic(builder: Builder, module: nn.Module) -> Block | None:
    kind = _kind_for(module)
    if kind is None:
        return None
    fused = builder._build(Rule(type(module), kind), module, is_built_in=True)
    fused._is_generic = True
    return fused


def fuse_the_rest(builder: Builder, modules: Iterable[tuple[str, nn.Module]]) -> dict[str, Block]:
    """A module that the user has a rule for is left to that rule. One that an adapter refused keeps its reason."""
    found = {}
    for name, module in modules:
        rule = builder._rule_for(module)
        makes_a_weight = "parametrizations" in name.split(".")
        if makes_a_weight or (rule and (not builder._is_ours(rule) or builder._fused_for(module))):
            continue
        try:
            builder._require_unwrapped(module)
            if (fused := build_generic(builder, module)) and fused._stands_alone():
                found[name] = fused
        except Decline as decline:
            builder._reasons.setdefault(module, str(decline))
    return found


def what_an_adapter_would_add(model: nn.Module, fused_modules: dict[str, Block], left: Iterable[str]) -> list[str]:
    kinds = {type(each) for each in fused_modules.values()}
    if any(issubclass(each, DecoderStack) for each in kinds):
        return []
    gains = ["norms, activations and residual sums inside the matmuls' kernels, and so fewer launches"]
    if not any("Attention" in each.__name__ for each in kinds):
        gains += ["attention on kernels"] * any("Attention" in type(each).__name__ for each in model.modules())
    if any("expert" in name.lower() for name in left):
        gains.append("the router and the experts on kernels")
    if any(hasattr(type(each), "generate") for each in model.modules()):
        gains.append("a cache that grows in place, and one graph for each token of generate")
    return gains
