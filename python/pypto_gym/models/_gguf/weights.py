"""Finds the tensors of a file that make each of a model's weights."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

from pypto._kernel import huge_pages

from ..._kernels.gguf_formats import FORMATS
from .._errors import ModelError
from .._expert_layouts import outputs_by_inputs
from .file import GgufFile
from .header import Stored, gguf

FLOATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}

# Converters may store these as one matrix.
_JOINED = {
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
}
_SMALLEST_RESERVE, _LARGEST_RESERVE = 1 << 26, 1 << 30
_IN_CONFIG = ("rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight")


def _wanted(file: GgufFile, model: Any) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """Each weight's name in the model, its name in the file, and its shape. Experts' gates may be a stack apart."""
    (architecture,) = (each for each, name in gguf.MODEL_ARCH_NAMES.items() if name == file.architecture)
    names = gguf.get_tensor_name_map(architecture, model.config.num_hidden_layers)

    def in_file(name: str) -> str:
        spelled = name.replace(".dt_bias", ".dt_proj.bias").replace("_proj_bias", "_proj.bias")
        spelled += ".weight" * name.endswith(("_proj", ".sinks"))
        return str(names.get_name(spelled, try_suffixes=(".weight", ".bias")) or name)

    for name, parameter in model.named_parameters():
        shape = outputs_by_inputs(model, name, parameter.shape)
        if ".experts.gate_up_proj" in name and in_file(name) not in file.tensors:
            experts, rows, *columns = shape
            for half in (name.replace("gate_up", "gate"), name.replace("gate_up", "up")):
                yield half, in_file(half), (experts, rows // 2, *columns)
        else:
            yield name, in_file(name), shape


def _parted(tensor: Stored, shapes: dict[str, tuple[int, ...]]) -> list[Stored]:
    layer, _, suffix = tensor.name.rpartition(".")
    layer, _, stem = layer.rpartition(".")
    names = [f"{layer}.{part}.{suffix}" for part in _JOINED.get(stem, ())]
    if not names or not shapes.keys() >= set(names) or sum(shapes[name][0] for name in names) != tensor.shape[0]:
        return [tensor]
    parts, offset = [], tensor.offset
    for name in names:
        rows = shapes[name][0]
        nbytes = tensor.nbytes // tensor.shape[0] * rows
        parts.append(tensor._replace(name=name, shape=(rows, *tensor.shape[1:]), offset=offset, nbytes=nbytes))
        offset += nbytes
    return parts


def _is_unused(name: str, file: GgufFile, layers: int) -> bool:
    """The last blocks of a file may only predict further tokens."""
    block = re.match(r"blk\.(\d{1,9})\.", name)
    return name in _IN_CONFIG or bool(block and layers <= int(block[1]) < file.setting("block_count"))


def _fitted(tensor: Stored, shape: tuple[int, ...]) -> Stored:
    """Converters drop dims of size 1."""
    if [size for size in tensor.shape if size != 1] != [size for size in shape if size != 1]:
        raise ModelError(
            f"the tensor {tensor.name!r} of '{tensor.path}' is {list(tensor.shape)}, "
            f"but the file's fields make it {list(shape)}"
        )
    is_matrix = len(shape) > 1 and not tensor.name.endswith(".bias")
    if tensor.kind not in FLOATS and (tensor.kind not in FORMATS or not is_matrix):
        raise ModelError(
            f"'{tensor.path}' holds the tensor {tensor.name!r} in the type {tensor.kind}, which is not supported. "
            f"The supported types are {', '.join([*FLOATS, *FORMATS] if is_matrix else FLOATS)}"
        )
    return tensor._replace(shape=shape)


def match_weights(file: GgufFile, model: Any) -> dict[str, Stored]:
    """By their names in the model. Nothing may be missing, and nothing may be left over."""
    wanted = list(_wanted(file, model))
    shapes = {name: shape for _, name, shape in wanted}
    held = {part.name: part for tensor in file.tensors.values() for part in _parted(tensor, shapes)}
    if missing := [name for name in shapes if name not in held]:
        raise ModelError(f"'{file.path}' lacks {len(missing)} of the model's tensors, such as {missing[0]!r}")
    for name in held:
        if name not in shapes and not _is_unused(name, file, model.config.num_hidden_layers):
            raise ModelError(f"'{file.path}' has the tensor {name!r}, for which {type(model).__name__} has no place")
    return {ours: _fitted(held[theirs], shape) for ours, theirs, shape in wanted}


def default_dtype(file: GgufFile) -> str:
    """That in which most of the matrices that are not quantised can stay as they are."""
    sizes = dict.fromkeys(("BF16", "F16", "F32"), 0)
    for tensor in file.tensors.values():
        if len(tensor.shape) > 1 and tensor.kind in sizes:
            sizes[tensor.kind] += math.prod(tensor.shape)
    if any(tensor.kind not in sizes for tensor in file.tensors.values()):
        del sizes["F32"]  # Only routers and the like, which converters always widen.
    return FLOATS[max(sizes, key=sizes.__getitem__)]


def reserve_memory(file: GgufFile) -> None:
    """It leaves room for the file's pages of the tensor that is being repacked, so the peak does not rise."""
    sizes = [tensor.nbytes for tensor in file.tensors.values() if tensor.kind in FORMATS]
    largest = max(sizes, default=0)
    if (size := min(sum(sizes) - largest, _LARGEST_RESERVE)) > max(1.5 * largest, _SMALLEST_RESERVE):
        huge_pages.reserve(size)
