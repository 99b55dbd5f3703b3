"""Builds a checkpoint's model. transformers loads what stays in floats, with placeholders for the rest."""

from __future__ import annotations

import copy
import importlib
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from tilewright._progress import progress_bar

from ..._kernels.operands import Operand
from .._errors import ModelError
from .._expert_layouts import is_transposed, outputs_by_inputs
from .._memory import release_freed_memory
from .._packed_modules import can_be_packed, install_packed
from .._packing import format_in_model
from .._quantising import UnlikeMatrices, chunks_of, quantise, quantise_chunks, stacked
from .._recipes import recipe_for
from .files import FLOATS, Stored
from .layouts import QuantisedMatrix, find_matrices
from .schemes import Scheme


class _GateAndUp(NamedTuple):
    """An expert's, in floats."""

    gate: Stored
    up: Stored


class _Transposed(NamedTuple):
    """An expert's matrix in floats, which is stored as [inputs, outputs]."""

    stored: Stored


_Matrix = Stored | QuantisedMatrix | _GateAndUp | _Transposed
_Source = Stored | QuantisedMatrix | dict[int, _Matrix]
"""For a stack of experts, it may have a matrix for each."""

_EXPERT = re.compile(r"(.*\.experts)\.(\d+)\.(gate_proj|up_proj|down_proj|w[123])\.weight")
_MIXTRAL_NAMES = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}
_HALF = re.compile(r"(?<=\.experts\.)(gate|up)_proj$")


def _whole(name: str) -> str:
    """The model holds the experts' gates and ups as one weight."""
    return _HALF.sub("gate_up_proj", name)


def _halves(name: str) -> list[str]:
    return [name.replace("gate_up_proj", half) for half in ("gate_proj", "up_proj")]


def _stored(matrix: _Matrix) -> Stored:
    return matrix if isinstance(matrix, Stored) else matrix.codes if isinstance(matrix, QuantisedMatrix) else matrix[0]


def _matrices_of(source: _Source) -> list[_Matrix]:
    return list(source.values()) if isinstance(source, dict) else [source]


def _is_quantised(source: _Source) -> bool:
    return any(isinstance(matrix, QuantisedMatrix) for matrix in _matrices_of(source))


def _are_equal(first: _Source, second: _Source) -> bool:
    if not isinstance(first, Stored) or not isinstance(second, Stored) or first[2:4] != second[2:4]:
        return False
    return all(torch.equal(first.rows(rows).read(), second.rows(rows).read()) for rows in chunks_of(*first.shape))


def _read_matrix(matrix: _Matrix, shape: tuple[int, ...], format: str | None) -> Operand:
    if isinstance(matrix, QuantisedMatrix):
        return matrix.read(*shape)
    if isinstance(matrix, _GateAndUp):
        joined = torch.cat([_read_matrix(half, (shape[0] // 2, shape[1]), None).elements for half in matrix])
        return quantise(joined, format) if format else Operand(joined)
    if isinstance(matrix, _Transposed):
        rows = _read_matrix(matrix.stored, shape[::-1], None).data.T.contiguous()
        return quantise(rows, format) if format else Operand(rows)
    if matrix.shape != shape:
        raise matrix.error(f"is {list(matrix.shape)}, but the config makes it {list(shape)}")
    if format is None:
        return Operand(matrix.read())
    return quantise_chunks((matrix.rows(rows).read() for rows in chunks_of(*shape)), shape[0], format)


def _read(name: str, source: _Source, shape: tuple[int, ...], format: str | None) -> Operand:
    """`format` is for a source in floats."""
    if len(shape) == 2 and not isinstance(source, dict):
        return _read_matrix(source, shape, format)
    if not isinstance(source, dict):
        source = {index: source.select(index) for index in range(next(iter(_stored(source).shape), 0))}
    if odd := sorted(source.keys() ^ range(shape[0])):
        how = "has one too many" if odd[0] in source else "lacks one"
        raise ModelError(f"the checkpoint {how} of the {shape[0]} experts of {name}: number {odd[0]}")
    try:
        return stacked((_read_matrix(source[index], shape[1:], format) for index in range(shape[0])), shape[0])
    except UnlikeMatrices as error:
        raise _stored(source[error.args[0]]).error("is not quantised as the first expert of its layer is") from None


class _Plan:
    """Where each of the checkpoint's tensors goes.

    Attributes:
        sources: by the name that the model has for a weight, or for half of a `gate_up_proj`.
        converted: by the checkpoint's name, those that transformers must split or join.
    """

    def __init__(self, skeleton: nn.Module, found: dict[str, Any]) -> None:
        self._skeleton, self.held = skeleton, skeleton.state_dict()
        self.sources: dict[str, _Source] = {}
        self.converted: dict[str, Stored | QuantisedMatrix] = {}
        loading = importlib.import_module("transformers.core_model_loading")
        steps = importlib.import_module("transformers.conversion_mapping").get_model_conversion_mapping(skeleton)
        renamings = [step for step in steps if isinstance(step, loading.WeightRenaming)]
        converters = [step for step in steps if isinstance(step, loading.WeightConverter)]
        for key, matrix in found.items():
            name, pattern = loading.rename_source_key(key, renamings, converters, skeleton.base_model_prefix, self.held)
            if name not in self.held and key in self.held:
                name, pattern = key, None
            if name not in self.held:
                continue
            expert = pattern and _EXPERT.fullmatch(key)
            if pattern is None:
                self.sources[name] = matrix
            elif expert and can_be_packed(skeleton, name):
                name = f"{name.rpartition('.')[0]}.{_MIXTRAL_NAMES.get(expert[3], expert[3])}"
                self.sources.setdefault(name, {})[int(expert[2])] = matrix  # type: ignore[index]
            else:
                self.converted[key] = matrix
        for name in [name for name in self.sources if _HALF.search(name)]:
            self._join_floats(_whole(name))

    def _join_floats(self, name: str) -> None:
        """As the stock model has them, so that `load` and `patch` need the same kernels."""
        gates, ups = (self.sources.get(half) for half in _halves(name))
        if not isinstance(gates, dict) or not isinstance(ups, dict) or gates.keys() != ups.keys():
            return
        if not _is_quantised(gates) and not _is_quantised(ups):
            self.sources[name] = {index: _GateAndUp(_stored(gates[index]), _stored(ups[index])) for index in gates}
            for half in _halves(name):
                del self.sources[half]

    def shape_of(self, name: str) -> tuple[int, ...]:
        """A matrix's is [outputs, inputs]."""
        if name in self.held:
            return outputs_by_inputs(self._skeleton, name, self.held[name].shape)
        experts, rows, columns = self.held[_whole(name)].shape
        return experts, rows // 2, columns

    def resolve_ties(self, ties: dict[str, str]) -> dict[str, str]:
        """Those that hold. As in transformers, a head that the checkpoint has with other values is not tied."""
        for target, source in ties.items():
            if target in self.sources and source not in self.sources:
                self.sources[source] = self.sources.pop(target)
            elif target in self.sources and _are_equal(self.sources[target], self.sources[source]):
                del self.sources[target]
        return {target: source for target, source in ties.items() if target not in self.sources}

    def floats(self, packed: dict[str, str | None]) -> Iterator[tuple[str, torch.Tensor]]:
        """The state that transformers is to load. A placeholder takes no memory."""
        for key, matrix in self.converted.items():
            if isinstance(matrix, QuantisedMatrix):
                raise matrix.codes.error("is quantised, but this architecture needs it in floats, to rearrange it")
            yield key, matrix.read()
        for name in dict.fromkeys(map(_whole, self.sources)):
            parts = [name] if name in self.sources else _halves(name)
            if not all(part in self.sources for part in parts):
                continue  # transformers reports it as missing.
            if any(part in packed for part in parts):
                yield name, self.held[name].new_zeros((), device="cpu").expand(self.held[name].shape)
            elif isinstance(source := self.sources[parts[0]], Stored):
                yield name, source.read()
            else:
                yield name, torch.cat([self.read(part, None).elements for part in parts], 1)

    def read(self, name: str, format: str | None) -> Operand:
        source = self.sources[name]
        if is_transposed(self._skeleton, name):
            if isinstance(source, Stored):
                source = {index: _Transposed(source.select(index)) for index in range(next(iter(source.shape), 0))}
            elif not isinstance(source, QuantisedMatrix) or "weight_blocks" not in source.parts:
                raise _stored(_matrices_of(source)[0]).error("is quantised, but these experts are read only in MXFP4")
        return _read(name, source, self.shape_of(name), format)


def _default_dtype(config: Any, tensors: dict[str, Stored]) -> torch.dtype:
    floats = [tensor for name, tensor in tensors.items() if tensor.kind in FLOATS and name.endswith(".weight")]
    return config.dtype or (floats[0].dtype if floats else torch.float32)


def _without_quantisation(config: Any) -> Any:
    config = copy.deepcopy(config)
    for each in (config, config.get_text_config()):
        for name in ("quantization_config", "compression_config"):
            vars(each).pop(name, None)
    return config


def _skeleton(build: Callable[..., nn.Module], config: Any, dtype: torch.dtype) -> nn.Module:
    with torch.device("meta"), importlib.import_module("transformers.initialization").no_init_weights():
        model = build(config, dtype=dtype)
    model.tie_weights()
    return model


def load_model(
    build: Callable[..., nn.Module],
    config: Any,
    dtype: torch.dtype | None,
    tensors: dict[str, Stored],
    scheme: Scheme | None,
    weights: str | None,
    check: Callable[[dict[str, Any]], None],
) -> nn.Module:
    """`build` makes an empty model of a config, and `check` is given what transformers says of missing weights."""
    config, dtype = _without_quantisation(config), dtype or _default_dtype(config, tensors)
    skeleton = _skeleton(build, config, dtype)
    plan = _Plan(skeleton, find_matrices(tensors, scheme) if scheme else tensors)
    ties = plan.resolve_ties(skeleton.all_tied_weights_keys)
    if ties != skeleton.all_tied_weights_keys:
        config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
        skeleton = _skeleton(build, config, dtype)

    recipe = recipe_for(skeleton, weights) if weights else None
    packed: dict[str, str | None] = {}
    quantised = {_whole(name) for name, source in plan.sources.items() if _is_quantised(source)}
    for name in plan.sources:
        format = format_in_model(skeleton, name, recipe, plan.shape_of(name)) if recipe else None
        if format or _whole(name) in quantised:
            packed[name] = format
    options = {"config": config, "dtype": dtype, "output_loading_info": True, "ignore_mismatched_sizes": True}
    model, outcome = type(skeleton).from_pretrained(None, state_dict=dict(plan.floats(packed)), **options)
    check(outcome)

    with progress_bar("loading" if scheme else "quantising", len(packed)) as bar:
        # What is held for a moment adds least to the peak if the largest come first.
        for name in sorted(packed, key=lambda name: -math.prod(plan.shape_of(name))):
            operand = plan.read(name, packed[name])
            for each in (name, *(target for target, source in ties.items() if source == name)):
                install_packed(model, each, operand)
            release_freed_memory()
            bar.update()
    return model
