"""Sets up transformers' continuous batching for a patched model."""

from __future__ import annotations

import copy
import ctypes
import importlib
import math
from typing import Any

from tilewright import _core

from ._adapters import has_adapter
from ._instance_methods import InstanceMethod
from ._requirements import import_transformers
from ._timing import is_diffusion

CACHE_TOKENS = 8192
# Matmuls gain nothing from more rows, and sequences that are decoding wait for the step.
_BATCH_TOKENS = 512
_OMP_PAUSE_SOFT = 1


def release_worker_threads() -> None:
    """Ends this thread's OpenMP workers, before another thread runs the model. They come back if they are needed.

    While GNU OpenMP has more threads than there are processors, even idle ones, it sleeps between parallel loops. That
    made a step of Qwen3-0.6B 10% slower on two cores.
    """
    library = _core.openmp_library()
    if library and not _core.is_forked_child():
        pause = getattr(ctypes.CDLL(library), "omp_pause_resource_all", None)  # It came with OpenMP 5.
        if pause:
            pause(_OMP_PAUSE_SOFT)


def can_batch(model: Any, context: int) -> bool:
    """Whether continuous batching gives each sequence of up to `context` tokens the result that it would have alone."""
    config = model.config
    shares_keys = bool(getattr(config, "num_kv_shared_layers", None))
    if not has_adapter(config) or is_diffusion(model) or config.get_text_config() is not config or shares_keys:
        return False
    rope = getattr(config, "rope_parameters", None) or {}
    # Its table changes for the whole batch once one sequence is long.
    if rope.get("rope_type") == "longrope" and context > rope.get("original_max_position_embeddings", 0):
        return False
    return set(getattr(config, "layer_types", None) or ()) <= {"full_attention", "sliding_attention"}


def _blocks_for(hints: Any, page_size: int) -> int:
    """As many as the requests need, up to `CACHE_TOKENS`. The longest always fits."""
    most = math.ceil(CACHE_TOKENS / page_size)
    if hints is None:
        return most
    if not hints.max_generated_length:
        return most + math.ceil(hints.max_prompt_length / page_size)
    each = math.ceil((hints.max_prompt_length + hints.max_generated_length) / page_size)
    # The scheduler admits no request once 85% are taken.
    return max(each, min(math.ceil(each * hints.num_requests / 0.85) or most, most))


def _with_our_defaults(config: Any, hints: Any, device: Any) -> Any:
    """On a CPU, transformers would fill 60% of the free memory with its cache and its masks."""
    config = copy.deepcopy(config)
    config.auto_switch_to_flash = False
    if device.type == "cpu":
        config.max_batch_tokens = config.max_batch_tokens or _BATCH_TOKENS
        if (config.num_blocks, config.num_sectors, config.max_memory_percent) == (None, None, None):
            config.num_blocks = _blocks_for(hints, config.page_size)
    return config


class InitContinuousBatching(InstanceMethod):
    """`generate_batch` and `continuous_batching_context_manager` begin here."""

    name = "init_continuous_batching"

    def __call__(
        self, generation_config: Any = None, continuous_batching_config: Any = None, workload_hints: Any = None
    ) -> Any:
        config = (
            continuous_batching_config
            or getattr(generation_config or self.model.generation_config, "continuous_batching_config", None)
            or import_transformers().ContinuousBatchingConfig()
        )
        config = _with_our_defaults(config, workload_hints, self.model.device)
        manager = self.__wrapped__(generation_config, config, workload_hints)
        manager.__class__ = importlib.import_module("._batching_manager", __package__).Manager
        return manager
