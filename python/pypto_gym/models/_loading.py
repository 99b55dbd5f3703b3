"""Loads a model from a folder or the hub, and says what is wrong if it cannot."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from ._errors import ModelError
from ._requirements import import_transformers

Source = str | os.PathLike[str]


def _first_line(error: BaseException) -> str:
    """Without the start of a sentence that runs on to the next."""
    first, *others = str(error).strip().splitlines() or [type(error).__name__]
    return first.rpartition(". ")[0] or first if others and not first.endswith(".") else first


def _folder_or_id(source: Source) -> str:
    text = os.path.expanduser(source)
    if Path(text).is_dir():
        if not (Path(text) / "config.json").is_file():
            raise ModelError(f"the folder '{text}' has no config.json")
    elif Path(text).exists():
        raise ModelError(f"'{text}' is a file. Give the folder that holds config.json")
    elif not isinstance(source, str) or not text or text.startswith((".", "/")) or text.count("/") > 1:
        raise ModelError(f"there is no folder '{text}'")
    return text


def _damaged_file(folder: Path) -> Path | None:
    safetensors = importlib.import_module("safetensors")
    for path in sorted(folder.glob("*.safetensors")):
        try:
            with safetensors.safe_open(path, "pt"):
                pass
        except (safetensors.SafetensorError, OSError):
            return path
    return None


@contextlib.contextmanager
def explained(what: str, source: str) -> Iterator[None]:
    """transformers and its libraries raise many kinds of exception, with messages of many lines."""
    try:
        yield
    except (ModelError, MemoryError):
        raise
    except Exception as error:
        if what == "weights" and (damaged := _damaged_file(Path(source))):
            raise ModelError(f"'{damaged}' is truncated or damaged. Fetch it again") from error
        raise ModelError(f"the {what} of '{source}' could not be loaded: {_first_line(error)}") from error


def read_config(source: Source, trust_remote_code: bool = False) -> Any:
    transformers, source = import_transformers(), _folder_or_id(source)
    try:
        settings = transformers.PreTrainedConfig.get_config_dict(source)[0]
        kind = settings.get("model_type")
    except (OSError, ValueError, TypeError, AttributeError) as error:
        if Path(source).is_dir():
            raise ModelError(f"'{Path(source, 'config.json')}' is not a JSON object in UTF-8 with no BOM") from error
        raise ModelError(f"'{source}' is not a folder, and the hub did not give it: {_first_line(error)}") from error
    with explained("config", source):
        if kind == "llada2_moe":
            return importlib.import_module("._llada2", __package__).read_config(settings)
        if kind not in transformers.CONFIG_MAPPING and not (trust_remote_code and "auto_map" in settings):
            advice = ". Its own code runs only with --trust-remote-code, or trust_remote_code=True"
            raise ModelError(f"the architecture {kind!r} of '{source}' is unknown{advice * ('auto_map' in settings)}")
        return transformers.AutoConfig.from_pretrained(source, trust_remote_code=trust_remote_code)


def _distribution(config: Any) -> dict[str, Any]:
    if "WORLD_SIZE" not in os.environ and not dist.is_initialized():
        raise ModelError("tensor_parallel needs several processes. Start them with torchrun")
    if not dist.is_initialized():
        dist.init_process_group("gloo")
    text, ranks = config.get_text_config(), dist.get_world_size()
    has_experts = any(getattr(text, name, None) for name in ("num_experts", "num_local_experts"))
    kind = importlib.import_module("transformers.distributed").DistributedConfig
    return {"distributed_config": kind(tp_size=ranks, ep_size=ranks if has_experts else 1)}


def load(
    source: Source,
    *,
    dtype: torch.dtype | None = None,
    tensor_parallel: bool = False,
    trust_remote_code: bool = False,
) -> Any:
    """The stock model of a folder or a hub id, on the CPU. Unlike `from_pretrained`, it refuses missing weights.

    Args:
        dtype: by default, the checkpoint's.
        tensor_parallel: each rank of `torch.distributed` loads only its part.
        trust_remote_code: lets the checkpoint's own Python run.
    """
    config = read_config(source, trust_remote_code)
    transformers, source = import_transformers(), _folder_or_id(source)
    options = {"config": config, "dtype": dtype or "auto", "output_loading_info": True}
    if config.model_type == "llada2_moe":
        kind = importlib.import_module("._llada2", __package__).LLaDA2MoeForCausalLM
    else:
        sees = getattr(config, "vision_config", None) is not None
        kind = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
        options["trust_remote_code"] = trust_remote_code
    with explained("weights", source):
        options |= _distribution(config) if tensor_parallel else {}
        model, outcome = kind.from_pretrained(source, ignore_mismatched_sizes=True, **options)
    if missing := sorted(outcome["missing_keys"]):
        raise ModelError(f"the checkpoint '{source}' lacks {len(missing)} of the model's weights, such as {missing[0]}")
    if unfit := sorted(name for name, *_ in outcome["mismatched_keys"]):
        raise ModelError(f"the weights of '{source}' do not have the shapes that its config gives, such as {unfit[0]}")
    return model
