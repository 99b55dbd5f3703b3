"""llama.cpp as a baseline, through the package `llama-cpp-python`. LLAMA_CPP_LIB_PATH names another build of it."""

import copy
import ctypes
import importlib
import importlib.util
import logging
import re
import time
from pathlib import Path
from typing import Any

import torch

from .. import _core
from .suite import BenchmarkError

# For each of our instruction sets, llama.cpp's names for those of its features that decide the speed.
_AVX2 = {"AVX2", "FMA"}
_FEATURES = {
    "avx2": _AVX2,
    "avx2-vnni": _AVX2 | {"AVX_VNNI"},
    "avx512": _AVX2 | {"AVX512"},
    "avx512-vnni": _AVX2 | {"AVX512", "AVX512_VNNI"},
    "avx512-bf16": _AVX2 | {"AVX512", "AVX512_VNNI", "AVX512_BF16"},
    "amx": _AVX2 | {"AVX512", "AVX512_VNNI", "AVX512_BF16", "AMX_INT8"},
    "neon": {"NEON"},
    "neon-dot": {"NEON", "DOTPROD"},
}


def obstacle() -> str | None:
    return None if importlib.util.find_spec("llama_cpp") else "pip install llama-cpp-python"


def library() -> Any:
    module = importlib.import_module("llama_cpp")
    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL + 1)
    return module


def has_integer_dot_products() -> bool:
    return bool(_FEATURES.get(_core.host_isa(), set()) & {"AVX_VNNI", "AVX512_VNNI", "DOTPROD"})


def check_pairing(isa: str, system_info: str) -> None:
    """Both sides must have the same instructions."""
    ours = _FEATURES.get(isa, set())
    theirs = set(re.findall(r"(\w+) = 1", system_info)) & set().union(*_FEATURES.values())
    if "AVX512_VNNI" in theirs:
        theirs.discard("AVX_VNNI")
    if ours != theirs:
        side, lacked = ("llama.cpp", ours - theirs) if ours - theirs else ("TILEWRIGHT_ISA", theirs - ours)
        raise BenchmarkError(
            f"a race would prove nothing, since {side} leaves out {', '.join(sorted(lacked))}. "
            f"Build llama.cpp for {isa}, and name the folder of its libraries in LLAMA_CPP_LIB_PATH"
        )


def require_fair_pairing() -> None:
    check_pairing(_core.host_isa(), library().llama_print_system_info().decode())


class LlamaCpp:
    """One context, through the C interface, with greedy decoding."""

    def __init__(self, path: Path, batch: int, length: int, has_flash_attention: bool) -> None:
        self._library, self._path, self._sizes = library(), path, (batch, length)
        require_fair_pairing()
        self._library.llama_backend_init()
        self._model = self._library.llama_model_load_from_file(bytes(path), self._library.llama_model_default_params())
        if not self._model:
            raise BenchmarkError(f"llama.cpp could not load {path}")
        self._vocabulary = self._library.llama_vocab_n_tokens(self._library.llama_model_get_vocab(self._model))
        self._owns_model = True
        self._open_context(has_flash_attention)

    def _open_context(self, has_flash_attention: bool) -> None:
        batch, length = self._sizes
        options = self._library.llama_context_default_params()
        options.n_ctx, options.n_seq_max = batch * length, batch
        options.n_batch = batch * length
        options.n_threads = options.n_threads_batch = torch.get_num_threads()
        options.flash_attn_type = int(has_flash_attention)
        self._context = self._library.llama_init_from_model(self._model, options)
        if not self._context:
            raise BenchmarkError(f"llama.cpp could not make a context for {self._path}")
        self._batch = self._library.llama_batch_init(batch * length, 0, 1)
        self._kept = 0

    def another(self, has_flash_attention: bool) -> "LlamaCpp":
        """A second context on the same weights. It must be closed first."""
        other = copy.copy(self)
        other._owns_model = False
        other._open_context(has_flash_attention)
        return other

    def close(self) -> None:
        self._library.llama_batch_free(self._batch)
        self._library.llama_free(self._context)
        if self._owns_model:
            self._library.llama_model_free(self._model)

    def _feed(self, ids: torch.Tensor, first: int, count: int = 1) -> torch.Tensor:
        """The logits of each sequence's last `count` tokens."""
        batch, length = self._batch, ids.shape[1]
        batch.n_tokens = ids.numel()
        for index, token in enumerate(ids.flatten().tolist()):
            batch.token[index], batch.pos[index] = token, first + index % length
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, index // length
            batch.logits[index] = index % length >= length - count
        if self._library.llama_decode(self._context, batch) != 0:
            raise BenchmarkError(f"llama.cpp could not run {self._path}")
        start = ctypes.addressof(self._library.llama_get_logits(self._context).contents)
        logits = (ctypes.c_float * (len(ids) * count * self._vocabulary)).from_address(start)
        return torch.frombuffer(logits, dtype=torch.float32).view(len(ids), count, -1)

    def keep(self, ids: torch.Tensor) -> None:
        """Later prompts begin with these tokens, which are not fed again."""
        self._feed(ids, 0)
        self._state = (ctypes.c_uint8 * self._library.llama_state_get_size(self._context))()
        self._library.llama_state_get_data(self._context, self._state, len(self._state))
        self._kept = ids.shape[1]

    def _restart(self) -> None:
        self._library.llama_memory_clear(self._library.llama_get_memory(self._context), True)
        if self._kept:
            self._library.llama_state_set_data(self._context, self._state, len(self._state))

    def logits(self, ids: torch.Tensor, count: int) -> torch.Tensor:
        """Of each sequence's last `count` tokens."""
        self._restart()
        return self._feed(ids[:, self._kept :], self._kept, count).clone()

    def time(self, ids: torch.Tensor, new_tokens: int) -> tuple[float, float]:
        """The seconds to the first token, and for each later one."""
        self._restart()
        start = time.perf_counter()
        chosen = self._feed(ids[:, self._kept :], self._kept).numpy().argmax(2)
        first = time.perf_counter()
        for position in range(ids.shape[1], ids.shape[1] + new_tokens - 1):
            chosen = self._feed(torch.from_numpy(chosen), position).numpy().argmax(2)
        return first - start, (time.perf_counter() - first) / max(new_tokens - 1, 1)
