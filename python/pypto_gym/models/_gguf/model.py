"""Builds a file's model, with its quantised weights repacked and the others mapped from the file."""

from __future__ import annotations

import functools
import importlib
import mmap
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

import pypto
from tilewright import CheckError
from tilewright._progress import progress_bar

from ..._kernels.gguf_formats import FORMATS
from ..._kernels.operands import Operand
from .._errors import ModelError
from .._expert_layouts import is_clamped, is_transposed
from .._packed_modules import install_packed
from .._requirements import import_transformers
from .architectures import architecture_of, read_config
from .file import GgufFile
from .header import Stored, damaged
from .tokenizer import end_tokens
from .weights import FLOATS, default_dtype, match_weights

_HEAD, _EMBEDDING = "lm_head.weight", "model.embed_tokens.weight"
_HUGE_PAGE = 2 << 20


def _with_finite_scales(format: Callable[[pypto.Tensor], pypto.Quantized]) -> Callable[[pypto.Tensor], pypto.Quantized]:
    def checked(raw: pypto.Tensor) -> pypto.Quantized:
        matrix = format(raw)
        for factors in (matrix.scale, matrix.offset):
            if factors is not None:
                pypto.check(pypto.isfinite(factors[0] if isinstance(factors, tuple) else factors), "scales are finite")
        return matrix

    return checked


_CHECKED_FORMATS = {name: _with_finite_scales(format) for name, format in FORMATS.items()}


class _Mapping:
    """One file. It stays mapped for as long as a weight is a view of it."""

    def __init__(self, path: Path) -> None:
        with open(path, "rb") as file:
            self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)

    def view(self, tensor: Stored) -> torch.Tensor:
        """For a quantised tensor, the bytes of each row."""
        dtype = getattr(torch, FLOATS.get(tensor.kind, "uint8"))
        flat = torch.frombuffer(self._memory, dtype=dtype, count=tensor.nbytes // dtype.itemsize, offset=tensor.offset)
        return flat.view(*tensor.shape[:-1], -1)

    def drop_pages(self, tensor: Stored) -> None:
        """With its neighbours', which Linux maps along with them. Nothing has been written yet, so nothing is lost."""
        start, end = tensor.offset // _HUGE_PAGE * _HUGE_PAGE, tensor.offset + tensor.nbytes + _HUGE_PAGE
        self._memory.madvise(mmap.MADV_DONTNEED, start, end - start)


def _packed(tensor: Stored, rows: torch.Tensor) -> pypto.Packed:
    def repack(matrix: torch.Tensor) -> pypto.Packed:
        try:
            return pypto.repack(_CHECKED_FORMATS[tensor.kind], matrix)
        except CheckError:
            raise damaged(tensor.path, f"the tensor {tensor.name!r} has a scale that is not finite") from None

    if rows.dim() == 2:
        return repack(rows)
    if rows.shape[1] % 16:
        stack = [repack(matrix) for matrix in rows]
        return pypto.Packed(torch.stack([each.words for each in stack]), stack[0].layout)
    words, layout = repack(rows.flatten(0, 1))
    return pypto.Packed(words.unflatten(0, (len(rows), -1)), layout)


def _check_vector(tensor: Stored, values: torch.Tensor) -> None:
    """GGUF has no checksums. A download that was given its size beforehand and then stopped has zeros in it."""
    if not values.isfinite().all():
        raise damaged(tensor.path, f"the tensor {tensor.name!r} has a value that is not finite")
    if tensor.name.endswith("norm.weight") and not values.any():
        raise damaged(tensor.path, f"the tensor {tensor.name!r} is all zeros")


class _Loader:
    def __init__(self, file: GgufFile, model: Any) -> None:
        self._model, self._architecture, self._dtype = model, architecture_of(file), model.dtype
        self._mapping = functools.cache(_Mapping)

    def load(self, name: str, tensors: list[Stored]) -> None:
        """Two tensors are a gate and what it gates, whose rows the model has in turn."""
        config, tensor = self._model.config, tensors[0]
        if tensors[-1].kind != tensor.kind:
            raise ModelError(f"'{tensor.path}' must hold {tensor.name!r} and {tensors[-1].name!r} in the same type")
        views = [self._mapping(each.path).view(each) for each in tensors]
        stored = views[0] if len(views) == 1 else torch.stack(views, 2).flatten(1, 2)
        if stored.dim() == 1:
            _check_vector(tensor, stored)
        rows, order = self._architecture.restore(name, stored, config), self._architecture.column_order(name, config)
        if tensor.kind in FLOATS:
            weight = rows if order is None else rows[:, order.argsort()]
            weight = weight.mT.contiguous() if is_transposed(self._model, name) else weight
            weight = weight.to(self._dtype, copy=weight.dim() == 1)
            self._install_floats(name, weight)
            if weight is views[0]:
                return
        else:
            words, layout = _packed(tensor, rows)
            for each in (name, _HEAD) if name == _EMBEDDING and config.tie_word_embeddings else (name,):
                install_packed(self._model, each, Operand(words=words, layout=layout, order=order))
        for each_tensor in tensors:
            self._mapping(each_tensor.path).drop_pages(each_tensor)

    def _install_floats(self, name: str, weight: torch.Tensor) -> None:
        path, _, attribute = name.rpartition(".")
        module = self._model.get_submodule(path)
        if hasattr(module, attribute):
            setattr(module, attribute, nn.Parameter(weight))
            if name == _EMBEDDING and self._model.config.tie_word_embeddings:
                self._model.lm_head.weight = module.weight
            return
        if module.gate_up_proj.is_meta:
            module.gate_up_proj = nn.Parameter(torch.empty_like(module.gate_up_proj, device="cpu"))
        module.gate_up_proj.data.chunk(2, 1)[attribute == "up_proj"].copy_(weight)


def _empty_model(config: Any, dtype: torch.dtype) -> Any:
    with torch.device("meta"), importlib.import_module("transformers.initialization").no_init_weights():
        model = import_transformers().AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.tie_weights()
    embedding = model.model.embed_tokens
    if hasattr(embedding, "scalar_embed_scale"):
        embedding.embed_scale = torch.tensor(embedding.scalar_embed_scale)
    return model.eval()


def _sources(model: Any, weights: dict[str, Stored]) -> dict[str, list[Stored]]:
    """Files hold apart the gates that gpt-oss's experts have between their other rows."""
    sources: dict[str, list[Stored]] = {}
    for name, tensor in weights.items():
        path, _, attribute = name.rpartition(".")
        if is_clamped(model.get_submodule(path)):
            attribute = re.sub("^(gate|up)_proj", "gate_up_proj", attribute)
        sources.setdefault(f"{path}.{attribute}", []).append(tensor)
    return sources


def load_model(file: GgufFile, dtype: torch.dtype | None) -> Any:
    config = read_config(file)
    with file.explained("model"):
        model = _empty_model(config, dtype or getattr(torch, default_dtype(file)))
    weights, loader = _sources(model, match_weights(file, model)), _Loader(file, model)
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config).eval()
    model.generation_config.eos_token_id = end_tokens(file, config.vocab_size) or None
    # A tensor is held twice while it is repacked, which adds nothing to the peak if the largest come first.
    order = sorted(weights, key=lambda name: (weights[name][0].kind in FLOATS, -weights[name][0].nbytes))
    with progress_bar("loading", len(order)) as bar:
        for name in order:
            loader.load(name, weights[name])
            bar.update()
    return model
