"""Rounds a weight to a format, a few rows at a time."""

from __future__ import annotations

from collections.abc import Iterable

import torch

import pypto
from pypto._kernel import huge_pages

from .._kernels import quantisers
from .._kernels.operands import TENSORS, Operand
from .._kernels.quantisation import quantise_weight

_PANEL = 16
_CHUNK_ELEMENTS = 1 << 23


def chunks_of(rows: int, columns: int) -> list[slice]:
    step = _PANEL * max(_CHUNK_ELEMENTS // (_PANEL * columns), 1)
    return [slice(first, min(first + step, rows)) for first in range(0, rows, step)]


def _rounded(rows: torch.Tensor, format: str) -> Operand:
    if format == "int8":
        return Operand(*quantise_weight(rows))
    words, layout = pypto.repack(quantisers.quantise(rows.cpu().contiguous(), format))
    return Operand(words=words.to(rows.device), layout=layout)


def _tensors_of(operand: Operand) -> dict[str, torch.Tensor]:
    return {name: getattr(operand, name) for name in TENSORS if getattr(operand, name) is not None}


def _room_for(name: str, like: torch.Tensor, *shape: int) -> torch.Tensor:
    """Words lie where `repack` would put them."""
    return torch.from_numpy(huge_pages.empty_words(shape)) if name == "words" and like.is_cpu else like.new_empty(shape)


def quantise_chunks(chunks: Iterable[torch.Tensor], rows: int, format: str) -> Operand:
    """`chunks` are a matrix's, as `chunks_of` cuts it."""
    whole: dict[str, torch.Tensor] = {}
    length, first = rows if format == "int8" else -(-rows // _PANEL), 0
    for chunk in chunks:
        part = _rounded(chunk, format)
        if len(part.data) == length:
            continue  # It is the only one.
        for name, tensor in _tensors_of(part).items():
            if name not in whole:
                whole[name] = _room_for(name, tensor, length, *tensor.shape[1:])
            whole[name][first : first + len(tensor)] = tensor
        first += len(part.data)
    return part._replace(**whole)


def _form_of(matrix: Operand) -> object:
    return [(each.shape, each.dtype) if isinstance(each, torch.Tensor) else each for each in matrix]


class UnlikeMatrices(ValueError):
    """Its argument is the number of the first that differs."""


def stacked(matrices: Iterable[Operand], count: int) -> Operand:
    """It holds only one of them at a time."""
    for index, matrix in enumerate(matrices):
        if not index:
            form = _form_of(matrix)
            whole = {name: _room_for(name, each, count, *each.shape) for name, each in _tensors_of(matrix).items()}
        if _form_of(matrix) != form:
            raise UnlikeMatrices(index)
        for name, tensor in _tensors_of(matrix).items():
            whole[name][index] = tensor
    return matrix._replace(**whole)


def quantise(weight: torch.Tensor, format: str) -> Operand:
    """A matrix, or a stack of them."""
    if weight.dim() > 2:
        return stacked((quantise(matrix, format) for matrix in weight), len(weight))
    return quantise_chunks((weight[rows] for rows in chunks_of(*weight.shape)), len(weight), format)
