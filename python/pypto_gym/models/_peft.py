"""What is known of PEFT's LoRA, without importing it."""

import re
import sys

from torch import nn

_TESTED = "0.22.0"
_LOW_RANK = re.compile(r"\blora_[AB]\.")

LORA_LINEAR = "peft.tuners.lora.layer.Linear"
FOLLOWED_IN_LORA = frozenset(
    {
        *("scaling", "_active_adapter", "_disable_adapters", "merged_adapters", "cast_input_dtype_enabled"),
        *("lora_variant", "use_dora"),
        # These count only in merging, and in variants.
        *("r", "lora_alpha", "lora_bias", "use_rslora", "fan_in_fan_out", "_caches"),
    }
)
"""The attributes of such a layer that may change after the patch."""


def is_lora(module: nn.Module) -> bool:
    kind = type(module)
    return f"{kind.__module__}.{kind.__qualname__}" == LORA_LINEAR


def is_low_rank(path: str) -> bool:
    """Whether the module or weight of that name is one of an adapter's two factors."""
    return _LOW_RANK.search(path) is not None


def is_lora_dropout(path: str) -> bool:
    return "lora_dropout" in path.split(".")


def untested_peft() -> str | None:
    version = getattr(sys.modules.get("peft"), "__version__", _TESTED)
    return None if version == _TESTED else f"PEFT {version}"
