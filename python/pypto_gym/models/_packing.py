"""Replaces a model's weights with quantised ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import nn

from tilewright._progress import progress_bar

from . import _memory as memory
from ._expert_layouts import is_transposed, outputs_by_inputs
from ._packed_modules import can_be_packed, install_packed
from ._quantising import chunks_of, quantise_chunks, stacked
from ._recipes import Recipe


def format_in_model(model: nn.Module, name: str, recipe: Recipe, shape: Sequence[int]) -> str | None:
    if len(shape) < 2 or not can_be_packed(model, name):
        return None
    is_other_table = (
        isinstance(model.get_submodule(name.rpartition(".")[0]), nn.Embedding) and "embed_tokens" not in name
    )
    return None if is_other_table else recipe.format_for(name, shape[-1])


def _consumed(matrix: torch.Tensor) -> Iterator[torch.Tensor]:
    is_mapped = matrix.is_contiguous() and memory.is_mapped_privately(matrix)
    for rows in chunks_of(*matrix.shape):
        yield matrix[rows].clone(memory_format=torch.contiguous_format)  # A file may leave it misaligned.
        if is_mapped:
            memory.discard_pages(matrix[: rows.stop])


def pack_floats(model: nn.Module, recipe: Recipe) -> None:
    """The weights that are still floats, which may be mapped from a file."""
    names: dict[int, list[str]] = {}
    for name, weight in model.named_parameters(remove_duplicate=False):
        if format_in_model(model, name, recipe, outputs_by_inputs(model, name, weight.shape)):
            names.setdefault(id(weight), []).append(name)
    with progress_bar("quantising", len(names)) as bar:
        for tied in names.values():
            weight = model.get_parameter(tied[0]).detach()
            weight = weight.mT if is_transposed(model, tied[0]) else weight
            *stack, rows, columns = weight.shape
            format = str(recipe.format_for(tied[0], columns))
            matrices = (quantise_chunks(_consumed(matrix), rows, format) for matrix in (weight if stack else [weight]))
            operand = stacked(matrices, len(weight)) if stack else next(matrices)
            for name in tied:
                install_packed(model, name, operand)
            memory.release_freed_memory()
            bar.update()
