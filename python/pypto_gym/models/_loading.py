"""Loads a model from a folder or the hub, and says what is wrong if it cannot."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from . import _gguf
from ._checkpoint_files import GENERATION, PROCESSOR, TOKENIZER, WEIGHTS, check_files
from ._diagnosis import cause_of, origin_of_sizes, require_usable
from ._errors import ModelError
from ._json_files import JsonFile
from ._packing import pack_floats
from ._recipes import check_weights, recipe_for
from ._requirements import import_transformers
from ._safetensors.files import check_file, find_files, list_tensors
from ._safetensors.layouts import require_floats
from ._safetensors.model import load_model
from ._safetensors.schemes import scheme_of

Source = str | os.PathLike[str]

_FILES = {"weights": WEIGHTS, "tokenizer": TOKENIZER, "chat template": PROCESSOR, "processor": PROCESSOR}


def _folder_or_id(source: Source) -> str:
    text = os.path.expanduser(source)
    if Path(text).is_dir():
        if not (Path(text) / "config.json").is_file():
            other = min(Path(text).glob("*.gguf"), default=None)
            raise ModelError(
                f"the folder '{text}' has no config.json" + f". Give a file, such as '{other}'" * bool(other)
            )
    elif Path(text).exists():
        raise ModelError(f"'{text}' is a file. Give the folder that holds config.json, or a GGUF file")
    elif not isinstance(source, str) or not text or text.startswith((".", "/")) or text.count("/") > 1:
        raise ModelError(f"there is no folder '{text}'")
    return text


def _folder_of(source: str) -> Path:
    """For an id, the folder in the hub's cache. It has only the files that were fetched."""
    source = os.path.expanduser(source)
    if Path(source).is_dir():
        return Path(source)
    try:
        return Path(import_transformers().utils.cached_file(source, "config.json")).parent
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"'{source}' is not a folder, and the hub did not give it: {cause_of(error)}") from error


@contextlib.contextmanager
def explained(what: str, source: str) -> Iterator[None]:
    """transformers and its libraries raise many kinds of exception, with messages of many lines and no file's name."""
    try:
        yield
    except (ModelError, MemoryError):
        raise
    except Exception as error:
        if not _gguf.is_gguf(source):
            check_files(_folder_of(source), _FILES.get(what, ()))
        for path in sorted(_folder_of(source).glob("*.safetensors")) if what == "weights" else ():
            check_file(path)
        raise ModelError(f"the {what} of '{source}' could not be loaded: {cause_of(error)}") from error


def _llada2() -> Any:
    return importlib.import_module("._llada2", __package__)


def _auto_class(config: Any) -> Any:
    transformers, sees = import_transformers(), getattr(config, "vision_config", None) is not None
    return transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM


def require_decoder(config: Any) -> None:
    """So that a command can refuse a model that does not continue text, before it fetches the weights."""
    transformers, auto = import_transformers(), _auto_class(config)
    is_known = type(config) in auto._model_mapping or auto.__name__ in (getattr(config, "auto_map", None) or ())
    # BERT and its kin have a head for generation too, but are encoders unless their config says otherwise.
    is_other = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    if not is_known or is_other or config.is_encoder_decoder:
        raise ModelError(
            f"the architecture '{config.model_type}' is not a decoder that continues text, which the commands need. "
            "In Python, pypto_gym.patch takes any model"
        )


def _check_config(file: JsonFile) -> None:
    """For when something has failed. Many a bad value passes the config's own checks, and fails in a layer."""
    transformers, kind = import_transformers(), file.settings["model_type"]

    def build(settings: dict[str, Any]) -> None:
        with torch.device("meta"):
            if kind == "llada2_moe":
                _llada2().LLaDA2MoeForCausalLM(_llada2().config_of(settings))
                return
            config = transformers.CONFIG_MAPPING[kind].from_dict(settings)
            if type(config) in _auto_class(config)._model_mapping:
                _auto_class(config).from_config(config, trust_remote_code=False)

    if kind == "llada2_moe" or kind in transformers.CONFIG_MAPPING:
        require_usable(file, build)


@contextlib.contextmanager
def _blaming(file: JsonFile) -> Iterator[None]:
    try:
        yield
    except (ModelError, MemoryError):
        raise
    except Exception:
        _check_config(file)
        raise


def _read_config(file: JsonFile, source: str, trust_remote_code: bool) -> Any:
    transformers, settings = import_transformers(), file.settings
    if "model_type" not in settings:
        raise file.error('it has no "model_type", which names the architecture')
    kind = settings["model_type"]
    if not isinstance(kind, str):
        raise file.error("the architecture's name must be a string", ("model_type",))
    with explained("config", source), _blaming(file):
        if kind == "llada2_moe":
            _llada2().refuse_ignored_fields(file)
            return _llada2().config_of(copy.deepcopy(settings))
        if kind not in transformers.CONFIG_MAPPING and not (trust_remote_code and "auto_map" in settings):
            advice = ". Its own code runs only with --trust-remote-code, or trust_remote_code=True"
            cause = f"the architecture {kind!r} of '{source}' is unknown{advice * ('auto_map' in settings)}"
            raise file.error(cause, ("model_type",))
        return transformers.AutoConfig.from_pretrained(source, trust_remote_code=trust_remote_code)


def read_config(source: Source, trust_remote_code: bool = False) -> Any:
    if _gguf.is_gguf(source):
        return _gguf.read_config(source)
    source = _folder_or_id(source)
    return _read_config(JsonFile(_folder_of(source) / "config.json"), source, trust_remote_code)


def _require_all_weights(outcome: dict[str, Any], source: str, file: JsonFile, config: Any) -> None:
    if unfit := sorted(outcome["mismatched_keys"]):
        name, found, wanted = unfit[0]
        dims = [dim for dim, other in zip(wanted, found) if dim != other]
        origin = origin_of_sizes(file, config, lambda key, size: size in dims and not key.endswith("_id"))
        origin = origin or origin_of_sizes(file, config, lambda key, _: "head" in key)
        raise ModelError(
            f"the weights of '{source}' do not have the shapes that its config gives, such as {name}, "
            f"which is {list(found)} and not {list(wanted)}{origin}"
        )
    if missing := sorted(outcome["missing_keys"]):
        lacks_layer = any(name.endswith("input_layernorm.weight") for name in missing)
        origin = origin_of_sizes(file, config, lambda key, _: key == "num_hidden_layers") if lacks_layer else ""
        raise ModelError(
            f"the checkpoint '{source}' lacks {len(missing)} of the model's weights, such as {missing[0]}{origin}"
        )


def _distribution(config: Any) -> dict[str, Any]:
    if "WORLD_SIZE" not in os.environ and not dist.is_initialized():
        raise ModelError("tensor_parallel needs several processes. Start them with torchrun")
    if not dist.is_initialized():
        dist.init_process_group("gloo")
    text, ranks = config.get_text_config(), dist.get_world_size()
    has_experts = any(getattr(text, name, None) for name in ("num_experts", "num_local_experts"))
    kind = importlib.import_module("transformers.distributed").DistributedConfig
    return {"distributed_config": kind(tp_size=ranks, ep_size=ranks if has_experts else 1)}


def _load_whole(source: str, config: Any, trust_remote_code: bool, **options: Any) -> tuple[Any, dict[str, Any]]:
    if config.model_type == "llada2_moe":
        kind = _llada2().LLaDA2MoeForCausalLM
    else:
        kind, options["trust_remote_code"] = _auto_class(config), trust_remote_code
    return kind.from_pretrained(
        source, config=config, ignore_mismatched_sizes=True, output_loading_info=True, **options
    )


def _builder(config: Any, trust_remote_code: bool) -> Callable[..., Any]:
    if config.model_type == "llada2_moe":
        return _llada2().LLaDA2MoeForCausalLM._from_config
    return functools.partial(_auto_class(config).from_config, trust_remote_code=trust_remote_code)


def _load_folder(
    source: str, dtype: torch.dtype | None, weights: str | None, tensor_parallel: bool, trust_remote_code: bool
) -> Any:
    file = JsonFile(_folder_of(source) / "config.json")
    scheme, config = scheme_of(file), _read_config(file, source, trust_remote_code)
    if tensor_parallel and scheme and scheme.method != "fp8":  # transformers widens those.
        raise ModelError(f"the weights of '{source}' are quantised, and cannot be spread over several processes")

    def check(outcome: dict[str, Any]) -> None:
        require_floats(() if scheme else outcome["unexpected_keys"], source)
        _require_all_weights(outcome, source, file, config)

    with explained("weights", source), _blaming(file):
        paths = find_files(source, file.path.parent) if (scheme or weights) and not tensor_parallel else []
        if paths:
            tensors = list_tensors(paths)
            require_floats(() if scheme else tensors, source)
            model = load_model(_builder(config, trust_remote_code), config, dtype, tensors, scheme, weights, check)
            model.name_or_path = model.config.name_or_path = source
            with contextlib.suppress(OSError):  # There may be none.
                model.generation_config = import_transformers().GenerationConfig.from_pretrained(source)
        elif scheme and not tensor_parallel:
            raise ModelError(f"'{source}' has no model.safetensors, nor an index of such files")
        else:
            options = _distribution(config) if tensor_parallel else {}
            model, outcome = _load_whole(source, config, trust_remote_code, dtype=dtype or "auto", **options)
            check(outcome)
    check_files(file.path.parent, GENERATION)  # transformers passes over one that it cannot read.
    return model


def load(
    source: Source,
    *,
    dtype: torch.dtype | None = None,
    weights: str | None = None,
    tensor_parallel: bool = False,
    trust_remote_code: bool = False,
) -> Any:
    """The model of a folder, a hub id or a GGUF file, on the CPU. Unlike `from_pretrained`, it refuses missing weights.

    Weights that are stored quantised stay so.

    Args:
        dtype: by default, the checkpoint's.
        weights: "int8", "q8_0", "q4_0" or "q4_k_m" quantises the others as they are read, which is **lossy**.
        tensor_parallel: each rank of `torch.distributed` loads only its part.
        trust_remote_code: lets the checkpoint's own Python run.
    """
    check_weights(weights)
    if weights and tensor_parallel:
        raise ModelError("with tensor_parallel, give weights= to patch, and not to load")
    if not _gguf.is_gguf(source):
        model = _load_folder(_folder_or_id(source), dtype, weights, tensor_parallel, trust_remote_code)
    elif tensor_parallel:
        raise ModelError(f"'{source}' is a GGUF file, which cannot be spread over several processes")
    else:
        model = _gguf.load(source, dtype)
    if weights:
        recipe = recipe_for(model, weights)
        pack_floats(model, recipe)
        recipe.warn_of_unfit_rows(model)
    return model
