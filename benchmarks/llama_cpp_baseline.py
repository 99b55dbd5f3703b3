"""llama.cpp as a baseline, on the same weights. It needs the packages `llama-cpp-python` and `gguf`."""

import ctypes
import importlib
import importlib.util
import platform
import time
from pathlib import Path
from typing import Any

import torch

from .gguf_files import ARCHITECTURES
from .suite import BenchmarkError


def obstacle(model: Any) -> str | None:
    if not all(map(importlib.util.find_spec, ("llama_cpp", "gguf"))):
        return "pip install llama-cpp-python gguf"
    if model.config.model_type not in ARCHITECTURES or model.dtype == torch.float32:
        return f"only 16-bit models of the types {', '.join(ARCHITECTURES)} are converted for it"
    return None


class LlamaCpp:
    """One context, through the C interface, with greedy decoding."""

    def __init__(self, path: Path, batch: int, length: int, has_flash_attention: bool) -> None:
        self._library = library = importlib.import_module("llama_cpp")
        importlib.import_module("llama_cpp._logger").set_verbose(False)
        features = library.llama_print_system_info().decode()
        if platform.machine() == "x86_64" and not ("AVX2 = 1" in features and "FMA = 1" in features):
            raise BenchmarkError(
                f"llama.cpp was not built for this processor, so beating it proves nothing: {features}"
            )
        library.llama_backend_init()
        self._model = library.llama_model_load_from_file(bytes(path), library.llama_model_default_params())
        if not self._model:
            raise BenchmarkError("llama.cpp could not load the converted model")
        options = library.llama_context_default_params()
        options.n_ctx, options.n_seq_max = batch * length, batch
        options.n_batch = batch * length
        options.n_threads = options.n_threads_batch = torch.get_num_threads()
        options.flash_attn_type = int(has_flash_attention)
        self._context = library.llama_init_from_model(self._model, options)
        self._batch = library.llama_batch_init(batch * length, 0, 1)
        self._vocabulary = library.llama_vocab_n_tokens(library.llama_model_get_vocab(self._model))
        self._kept = 0

    def close(self) -> None:
        self._library.llama_batch_free(self._batch)
        self._library.llama_free(self._context)
        self._library.llama_model_free(self._model)

    def _feed(self, ids: torch.Tensor, first: int) -> torch.Tensor:
        """The logits of each sequence's last token."""
        batch, length = self._batch, ids.shape[1]
        batch.n_tokens = ids.numel()
        for index, token in enumerate(ids.flatten().tolist()):
            batch.token[index], batch.pos[index] = token, first + index % length
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, index // length
            batch.logits[index] = index % length == length - 1
        if self._library.llama_decode(self._context, batch) != 0:
            raise BenchmarkError("llama.cpp could not run the converted model")
        start = ctypes.addressof(self._library.llama_get_logits(self._context).contents)
        logits = (ctypes.c_float * (len(ids) * self._vocabulary)).from_address(start)
        return torch.frombuffer(logits, dtype=torch.float32).view(len(ids), -1)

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

    def last_logits(self, ids: torch.Tensor) -> torch.Tensor:
        self._restart()
        return self._feed(ids[:, self._kept :], self._kept).clone()

    def time(self, ids: torch.Tensor, new_tokens: int) -> tuple[float, float]:
        """The seconds to the first token, and for each later one."""
        self._restart()
        start = time.perf_counter()
        chosen = self._feed(ids[:, self._kept :], self._kept).numpy().argmax(1)
        first = time.perf_counter()
        for position in range(ids.shape[1], ids.shape[1] + new_tokens - 1):
            chosen = self._feed(torch.from_numpy(chosen)[:, None], position).numpy().argmax(1)
        return first - start, (time.perf_counter() - first) / (new_tokens - 1)
