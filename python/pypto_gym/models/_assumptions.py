"""What our fused modules take for granted about the attributes that the stock code reads.

An attribute that is not here is not ignored: it must keep the value that it had when the model was patched.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ._errors import Decline
from ._expert_layouts import FLAGS, has_usual_flags
from ._origins import is_in_library
from ._peft import FOLLOWED_IN_LORA, is_lora
from ._shards import local
from ._stock_code import EXPERTS, stock_code_of

_Test = Callable[[Any, Any], Any]


def _anything(module: Any, value: Any) -> bool:
    return True


def _number(module: Any, value: Any) -> bool:
    return isinstance(value, int | float)


def _count(module: Any, value: Any) -> bool:
    return isinstance(value, int) and value > 0


def _off(module: Any, value: Any) -> bool:
    return not value


def _has(module: Any, name: str) -> bool:
    return getattr(module, name, None) is not None


def _is_its_own_gelu(module: Any, act: Any) -> bool:
    is_tanh = type(module).__name__ == "GELUTanh"
    if getattr(act, "__self__", None) is module:
        return act.__func__ is getattr(type(module), "_gelu_tanh_python" if is_tanh else "_gelu_python", None)
    whole = act if isinstance(act, functools.partial) else functools.partial(act)
    wanted = {"approximate": "tanh"} if is_tanh else {}
    return whole.func is torch._C._nn.gelu and not whole.args and whole.keywords == wanted


def _fits_latents(m: Any, _: Any) -> bool:
    queries = m.q_proj if m.q_lora_rank is None else m.q_b_proj
    heads, rest = divmod(len(queries.weight), m.qk_head_dim)
    return bool(
        (rest, m.qk_head_dim, m.num_key_value_groups) == (0, m.qk_nope_head_dim + m.qk_rope_head_dim, 1)
        and len(m.kv_a_proj_with_mqa.weight) == m.kv_lora_rank + m.qk_rope_head_dim
        and m.kv_b_proj.weight.shape == (heads * (m.qk_nope_head_dim + m.v_head_dim), m.kv_lora_rank)
    )


def _fits_recurrence(m: Any, _: Any) -> bool:
    return bool(
        (m.key_dim, m.value_dim) == (m.num_k_heads * m.head_k_dim, m.num_v_heads * m.head_v_dim)
        and m.conv1d.weight.shape == (m.conv_dim, 1, m.conv_kernel_size)
        and m.conv_dim == 2 * m.key_dim + m.value_dim
        and m.A_log.shape == m.dt_bias.shape == (m.num_v_heads,)
        and m.norm.weight.shape == (m.head_v_dim,)
        and m.conv1d.kernel_size == (m.conv_kernel_size,)
    )


def _fits_patches(m: Any, _: Any) -> bool:
    whole_patch = m.embed_dim, m.in_channels, m.temporal_patch_size, m.patch_size, m.patch_size
    return isinstance(m.proj, nn.Conv3d) and m.proj.weight.shape == whole_patch


def _has_one_window(m: Any, _: Any) -> bool:
    """Of a Conv1d, transformers takes only the weights."""
    plain = (0, 0, 0), (1, 1, 1), 1, "zeros"
    return isinstance(m, nn.Conv1d) or (m.padding, m.dilation, m.groups, m.padding_mode) == plain


def _each(names: str, test: _Test) -> dict[str, _Test]:
    return dict.fromkeys(names.split(), test)


_TESTS: dict[str, _Test] = {
    # The fused modules read these, or check them as they are built.
    **_each("variance_epsilon eps scaling routed_scaling_factor", _number),
    **_each("residual_multiplier embedding_multiplier", _number),
    **_each("alpha limit", lambda m, value: _number(m, value) and _has(m, "gate_up_proj_bias")),
    "attn_logit_softcapping": lambda m, cap: cap is None or (_number(m, cap) and 0 < cap < math.inf),
    **_each("head_dim num_key_value_groups num_key_value_heads num_heads top_k", _count),
    **_each("config is_causal sliding_window norm_topk_prob num_group topk_group activation use_rope", _anything),
    **_each("q_proj v_proj q_a_proj q_a_layernorm q_b_proj", lambda m, child: isinstance(child, nn.Module | None)),
    "layer_idx": lambda m, index: index is None or (isinstance(index, int) and index >= 0),
    "topk_method": lambda m, method: method in ("greedy", "group_limited_greedy"),
    # These count only in training, in which the guard looks at them.
    **_each("training attention_dropout p jitter_noise gradient_checkpointing _gradient_checkpointing_func", _anything),
    # These do not change the result of a call that a fused module takes.
    **_each("inplace dim layer_type is_sliding store_full_length_kv first_kv_shared_layer_idx", _anything),
    "_output_capturing_hooks_installed": _anything,
    **_each("_attn_implementation _is_expert_parallel _hf_hook stride _reversed_padding_repeated_twice", _anything),
    # These choose between branches of the stock code.
    **_each("enable_moe_block hidden_size_per_layer_input is_kv_shared_layer", _off),
    **dict.fromkeys(FLAGS, has_usual_flags),
    "with_scale": lambda m, is_on: bool(is_on) == _has(m, "weight"),
    "use_qk_norm": lambda m, is_on: bool(is_on) == _has(m, "q_norm"),
    "q_lora_rank": lambda m, rank: (rank is not None) == _has(m, "q_a_proj"),
    "block_type": lambda m, kind: kind == ("linear_attention" if _has(m, "linear_attn") else "full_attention"),
    "has_sliding_layers": lambda m, is_on: is_on or "sliding_attention" not in m.config.layer_types,
    "unique_layer_types": lambda m, kinds: set(kinds) >= set(m.config.layer_types),
    "act": _is_its_own_gelu,
    # The stock code has these sizes from attributes, and the fused modules have them from the weights.
    "hidden_dim": lambda m, width: width == m.weight.shape[1],
    "num_experts": lambda m, count: count == len(m.weight if _has(m, "weight") else local(m.down_proj)),
    **_each("kv_lora_rank qk_head_dim qk_nope_head_dim qk_rope_head_dim v_head_dim", _fits_latents),
    **_each("num_k_heads num_v_heads head_k_dim head_v_dim key_dim value_dim", _fits_recurrence),
    **_each("conv_dim conv_kernel_size", _fits_recurrence),
    **_each("in_channels temporal_patch_size patch_size embed_dim", _fits_patches),
    **_each("padding dilation groups padding_mode", _has_one_window),
}
READ_BY_FUSED_MODULES = frozenset(_TESTS)
_FOLLOWED_IN_THE_CONFIG = {
    *("_attn_implementation", "_experts_implementation", "is_causal", "sliding_window", "layer_types", "hidden_size"),
    *("num_hidden_layers", "num_attention_heads", "return_dict", "output_attentions", "tie_last_hidden_states"),
    "use_bidirectional_attention",
}
_OF_EVERY_MODULE = {*vars(nn.Module()), "forward", "config"}


def reads(module: nn.Module, name: str) -> bool:
    """Whether the stock code may read this attribute. For a class of the user's own, the rule vouches that it does."""
    return not is_in_library(type(module)) or name in stock_code_of(module).names


def _attributes_read(module: nn.Module, names: set[str]) -> dict[str, Any]:
    """Tensors and children are not among them. The fused modules account for those one by one."""
    names = names - FOLLOWED_IN_LORA if is_lora(module) else names
    found = {name: getattr(module, name) for name in (vars(module).keys() & names) - _OF_EVERY_MODULE}
    for name in (names & _TESTS.keys()) - vars(module).keys():
        if hasattr(module, name):
            found[name] = getattr(module, name)
    return found


def _passes(module: nn.Module, name: str, value: Any) -> bool:
    try:
        return bool(_TESTS[name](module, value))
    except AttributeError:
        return True  # In another architecture, the name means something else.
    except (ArithmeticError, RuntimeError, TypeError):
        return False


def require_own_code(module: nn.Module) -> None:
    if replaced := stock_code_of(module).replaced:
        raise Decline(f"something has replaced {replaced}")


def require_stock(module: nn.Module, is_fused: bool) -> None:
    """Declines if its code is not the library's own, or if an attribute is not as one of our fused modules needs it."""
    require_own_code(module)
    code = stock_code_of(module)
    for name, value in sorted(_attributes_read(module, code.names).items()):
        is_tested = name in _TESTS and (is_fused or callable(value))
        is_method = callable(value) and is_in_library(type(module))
        if not _passes(module, name, value) if is_tested else is_method:
            raise Decline(f"the '{name}' of a {type(module).__name__} is not what the kernels assume")
    if any("forward" in vars(each) for each in vars(module).get("_kernel_funcs", {}).values()):
        raise Decline("`kernelize` has replaced a function that it calls")
    if "_experts_implementation" in code.config_fields and module.config._experts_implementation not in EXPERTS:
        raise Decline(f"its experts are {module.config._experts_implementation}")


def unaccounted(module: nn.Module, is_fused: bool) -> dict[str, Any]:
    """The attributes and the config's fields that the stock code reads, and that no fused module is known to follow."""
    code, config = stock_code_of(module), vars(module).get("config")
    found = _attributes_read(module, code.names)
    found = {name: value for name, value in found.items() if not (is_fused and name in _TESTS)}
    fields = code.config_fields - _FOLLOWED_IN_THE_CONFIG if is_fused else code.config_fields
    return found | {f"config.{name}": getattr(config, name) for name in fields if hasattr(config, name)}
