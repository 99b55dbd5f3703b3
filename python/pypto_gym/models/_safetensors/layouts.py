"""The tensors in which each method stores a matrix, and the operand that they make."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

import pypto
from tilewright import CheckError

from ..._kernels.gguf_formats import mxfp4_in_pairs
from ..._kernels.integer_formats import grouped_integers, unpack_columns, unpack_rows
from ..._kernels.operands import Operand
from .._errors import ModelError
from .files import FLOATS, FP8, Stored
from .schemes import Scheme

# A module's tensor, or a stack of experts, and then what belongs to that.
_NAME = re.compile(r"(.*\.experts\.(?:gate_up|down)_proj)(_\w+)?|(.*)\.(\w+)")
_CODES = ("qweight", "weight_packed", "weight_blocks", "weight")
_PARTS = {*_CODES, "qzeros", "scales", "g_idx", "weight_g_idx", "weight_shape", "weight_zero_point"}
_PARTS |= {"weight_scale", "weight_scale_inv", "weight_scales"}
# Activations are scaled as they come, and the cache is not quantised by these.
_UNUSED = re.compile(r"(input|output|activation|kv?|v|q)_(scale|zero_point|scale_ub)")
# The bits of a word at which AWQ puts eight neighbouring rows.
_AWQ_SHIFTS = (0, 16, 4, 20, 8, 24, 12, 28)
_SMALLEST_GROUP = 16


@dataclass(frozen=True)
class _Integers:
    """A matrix of unsigned codes, one in each `stride` bits of `fields`.

    Attributes:
        scale, zeros: [rows, groups], or one zero point for all.
        groups: the group of each column, unless they are runs of `group` columns.
    """

    fields: torch.Tensor
    bits: int
    stride: int
    columns: int
    scale: torch.Tensor
    zeros: torch.Tensor | int
    group: int
    groups: torch.Tensor | None = None

    def packed(self) -> Operand:
        if self.groups is not None or (self.group % _SMALLEST_GROUP and self.group < self.columns):
            return self._sorted_by_group()
        zero_point, zeros = (self.zeros, ()) if isinstance(self.zeros, int) else (0, (self.zeros.contiguous(),))
        format = grouped_integers(self.bits, self.stride, self.columns, self.group, zero_point)
        words, layout = pypto.repack(format, self.fields, self.scale.contiguous(), *zeros)
        return Operand(words=words, layout=layout)

    def _sorted_by_group(self) -> Operand:
        """Each group becomes a run of columns, which zeros fill up to a size that can be packed."""
        groups = torch.arange(self.columns) // self.group if self.groups is None else self.groups
        count, size = self.scale.shape[1], -(-self.group // _SMALLEST_GROUP) * _SMALLEST_GROUP
        lengths = torch.bincount(groups, minlength=count)[:, None]
        places = lengths.cumsum(0) - lengths + torch.arange(size).minimum(lengths - 1)
        order = groups.argsort(stable=True)[places.flatten()]
        codes = self.fields if self.stride == 8 else unpack_columns(self.fields, self.stride)
        codes = codes.gather(1, order.expand(len(codes), -1)).view(-1, count, size)
        if len(order) > self.columns:
            zeros = self.zeros if isinstance(self.zeros, int) else self.zeros[:, :, None]
            codes = torch.where(torch.arange(size) < lengths, codes, zeros)
        runs = _Integers(codes.flatten(1), self.bits, 8, len(order), self.scale, self.zeros, size)
        return runs.packed()._replace(order=order)


def _unpacked_rows(words: torch.Tensor, bits: int, rows: int, shifts: Sequence[int] = ()) -> torch.Tensor:
    places = torch.tensor(shifts or range(0, 32, bits), dtype=torch.int32)
    return unpack_rows(words.contiguous(), places, (1 << bits) - 1)[:rows]


def _words_for(count: int, bits: int) -> int:
    return -(-count * bits // 32)


@dataclass(frozen=True)
class QuantisedMatrix:
    """`parts` has its tensors, by the last part of their names."""

    scheme: Scheme
    parts: dict[str, Stored]

    @property
    def codes(self) -> Stored:
        return next(self.parts[name] for name in _CODES if name in self.parts)

    def select(self, index: int) -> QuantisedMatrix:
        """One matrix of a stack."""
        for part in self.parts.values():
            if part.shape[:1] != self.codes.shape[:1]:
                raise part.error(f"is {list(part.shape)}, but there are {self.codes.shape[0]} experts")
        return QuantisedMatrix(self.scheme, {name: part.select(index) for name, part in self.parts.items()})

    def read(self, rows: int, columns: int) -> Operand:
        """The model's config gives the matrix's shape."""
        method, codes = self.scheme.method, self.codes
        if codes.kind in FP8:
            return self._fp8(rows, columns)
        if method == "mxfp4" and "weight_blocks" in self.parts:
            return self._mxfp4(rows, columns)
        reader = {
            ("gptq", "qweight"): self._gptq,
            ("awq", "qweight"): self._awq,
            ("compressed-tensors", "weight_packed"): self._pack_quantized,
            ("compressed-tensors", "weight"): self._int_quantized,
        }.get((method, next(name for name in _CODES if name in self.parts)))
        if reader is None:
            raise codes.error(f"is {codes.kind}, in a layout that '{method}' is not known to have")
        try:
            return reader(rows, columns).packed()
        except CheckError:
            raise codes.error("has codes that are wider than its config says") from None

    def _part(self, name: str, kinds: Sequence[str], *shapes: tuple[int, ...]) -> Stored:
        if name not in self.parts:
            raise self.codes.error(f"lacks its '{name}'")
        part = self.parts[name]
        if part.kind not in kinds:
            raise part.error(f"is {part.kind}, and not {' or '.join(kinds)}")
        if shapes and part.shape not in shapes:
            wanted = " or ".join(str(list(shape)) for shape in dict.fromkeys(shapes))
            raise part.error(f"is {list(part.shape)}, but the config makes it {wanted}")
        return part

    def _scale(self, name: str, rows: int, columns: int, is_transposed: bool = False) -> tuple[torch.Tensor, int]:
        """As [rows, groups], with the size of a group."""
        part = self._part(name, ["F16", "BF16", "F32", "F8_E8M0"])
        scale = part.read() if part.kind in FLOATS else part.read().float()
        if not scale.isfinite().all() or not scale.any():
            raise part.error("is damaged: its scales are all zero, or are not finite")
        return self._for_each_row(part, scale.t() if is_transposed and scale.dim() == 2 else scale, rows, columns)

    def _for_each_row(self, part: Stored, values: torch.Tensor, rows: int, columns: int) -> tuple[torch.Tensor, int]:
        """`values` has an element for the matrix, or for each row, group or block."""

        def size_of(length: int, count: int, sizes: Sequence[int]) -> int:
            fitting = [size for size in sizes if -(-length // size) == count]
            if count and not length % count and (length // count in fitting or not fitting):
                return length // count
            if not fitting:
                raise part.error(f"is {list(part.shape)}, which does not fit a weight of {[rows, columns]}")
            return min(fitting[0], length)

        values = values.reshape(-1, 1) if values.dim() < 2 else values.flatten(1)
        if len(values) not in (1, rows) and not self.scheme.row_groups:
            raise part.error(f"is {list(part.shape)}, which does not fit a weight of {[rows, columns]}")
        height = size_of(rows, len(values), self.scheme.row_groups)
        spread = values if height == 1 else values.repeat_interleave(height, 0)[:rows]
        return spread, size_of(columns, values.shape[1], self.scheme.column_groups)

    def _groups(self, name: str, columns: int, count: int, size: int) -> torch.Tensor | None:
        """With act-order, even a matrix whose groups happen to be runs has them, so that all experts are alike."""
        if name not in self.parts:
            return None
        part = self._part(name, ["I32", "I64"], (columns,))
        groups = part.read().long()
        if (groups == -1).all():  # As compressed-tensors leaves one that is not used.
            return None
        if groups.min() < 0 or groups.max() >= count or groups.bincount().max() > size:
            raise part.error(f"is damaged: it does not make {count} groups of {size} columns")
        are_runs = torch.equal(groups, torch.arange(columns) // size)
        return None if are_runs and (count == 1 or not self.scheme.reorders) else groups

    def _width(self, words: int, columns: int) -> int:
        widths = self.scheme.widths or (4,)
        return next((bits for bits in widths if _words_for(columns, bits) == words), widths[len(widths) // 2])

    def _gptq(self, rows: int, columns: int) -> _Integers:
        bits = self._width(next(iter(self.codes.shape), 0), columns)
        words = self._part("qweight", ["I32"], (_words_for(columns, bits), rows)).read()
        scale, size = self._scale("scales", rows, columns, is_transposed=True)
        stored = self._part("qzeros", ["I32"], (scale.shape[1], _words_for(rows, bits))).read()
        zeros = _unpacked_rows(stored.T, bits, rows) + self.scheme.stored_zero_bias & (1 << bits) - 1
        if self.scheme.may_borrow and zeros.min() == 0:
            advice = "Save the model in the 'gptq_v2' format"
            raise self.parts["qzeros"].error(f"has a 0, which GPTQModel's releases store in different ways. {advice}")
        if self.scheme.is_symmetric and zeros.min() == zeros.max():
            zeros = int(zeros[0, 0])
        groups = self._groups("g_idx", columns, scale.shape[1], size)
        fields = words.T.contiguous().flatten().view(torch.uint8).view(rows, -1)
        return _Integers(fields, bits, bits, columns, scale, zeros, size, groups)

    def _awq(self, rows: int, columns: int) -> _Integers:
        words = self._part("qweight", ["I32"], (columns, _words_for(rows, 4))).read()
        scale, size = self._scale("scales", rows, columns, is_transposed=True)
        stored = self._part("qzeros", ["I32"], (scale.shape[1], _words_for(rows, 4))).read()
        codes, zeros = (_unpacked_rows(each.T, 4, rows, _AWQ_SHIFTS) for each in (words, stored))
        return _Integers(codes, 4, 8, columns, scale, zeros, size)

    def _compressed(self, fields: torch.Tensor, bits: int, stride: int, columns: int) -> _Integers:
        """Its codes and zero points are signed. When packed, they have half their range added."""
        rows, zeros = len(fields), 1 << bits - 1
        scale, size = self._scale("weight_scale", rows, columns)
        if "weight_zero_point" in self.parts:
            packed, unpacked = (_words_for(rows, bits), scale.shape[1]), self.parts["weight_scale"].shape
            part = self._part("weight_zero_point", ["I32", "I8"], packed, unpacked)
            if part.kind == "I32" and part.shape == packed:
                zeros = _unpacked_rows(part.read(), bits, rows)
            else:
                zeros = (self._for_each_row(part, part.read(), rows, columns)[0].int() + zeros).to(torch.uint8)
        groups = self._groups("weight_g_idx", columns, scale.shape[1], size)
        return _Integers(fields, bits, stride, columns, scale, zeros, size, groups)

    def _pack_quantized(self, rows: int, columns: int) -> _Integers:
        bits = self._width(next(iter(self.codes.shape[1:]), 0), columns)
        words = self._part("weight_packed", ["I32"], (rows, _words_for(columns, bits))).read()
        if "weight_shape" in self.parts and (shape := self.parts["weight_shape"].read().tolist()) != [rows, columns]:
            raise self.parts["weight_shape"].error(f"says {shape}, but the config makes it {[rows, columns]}")
        return self._compressed(words.view(torch.uint8), bits, bits, columns)

    def _int_quantized(self, rows: int, columns: int) -> _Integers:
        bits = max(self.scheme.widths, default=8)
        codes = self._part("weight", ["I8"], (rows, columns)).read().view(torch.uint8)
        return self._compressed(codes.add_(1 << bits - 1), bits, 8, columns)

    def _mxfp4(self, rows: int, columns: int) -> Operand:
        if columns % 32:
            raise self.codes.error(f"has blocks of 32, but the config makes its rows {columns} long")
        blocks = self._part("weight_blocks", ["U8"], (rows, columns // 32, 16)).read()
        exponents = (part := self._part("weight_scales", ["U8"], (rows, columns // 32))).read()
        if exponents.max() == 255 or (not exponents.any() and blocks.any()):
            raise part.error("is damaged: its scales are all zero, or are not finite")
        words, layout = pypto.repack(mxfp4_in_pairs, blocks.flatten(1), exponents)
        return Operand(words=words, layout=layout)

    def _fp8(self, rows: int, columns: int) -> Operand:
        """Despite its name, a `weight_scale_inv` multiplies."""
        elements = self._part("weight", list(FP8), (rows, columns)).read()
        name = "weight_scale_inv" if "weight_scale_inv" in self.parts else "weight_scale"
        scale, size = self._scale(name, rows, columns)
        for unknown in self.parts.keys() - {"weight", name}:
            if self.parts[unknown].read().float().any():
                raise self.parts[unknown].error("is not supported beside FP8 codes")
        group = math.gcd(size, columns)
        scale = scale.float().repeat_interleave(size // group, 1)[:, : columns // group]
        return Operand(elements, scale.flatten().clone().view(rows, -1), group if group < columns else None)


def require_floats(names: Iterable[str], source: str) -> None:
    """For a checkpoint that has no scheme. Its codes would be taken for weights, with no scales."""
    signs = ("qweight", "weight_packed", "weight_scale", "_scale_inv", "_proj_blocks")
    if found := min((name for name in names if name.endswith(signs)), default=None):
        raise ModelError(
            f"'{source}' has quantised tensors, such as {found}, but its config has no quantization_config"
        )


def find_matrices(tensors: dict[str, Stored], scheme: Scheme) -> dict[str, Stored | QuantisedMatrix]:
    """The tensors of each quantised matrix become one entry, under the name that it would have in floats."""
    modules: dict[str, dict[str, Stored]] = {}
    for name, tensor in tensors.items():
        stack, suffix, module, part = match.groups() if (match := _NAME.fullmatch(name)) else (name, "", "", "")
        if not _UNUSED.fullmatch(part or (suffix or "")[1:]):
            modules.setdefault(stack or f"{module}.weight", {})[part or f"weight{suffix or ''}"] = tensor
    found: dict[str, Stored | QuantisedMatrix] = {}
    for name, parts in modules.items():
        if not any(parts[each].kind not in FLOATS for each in _CODES if each in parts):
            found |= {tensor.name: tensor for tensor in parts.values()}
            continue
        if bias := parts.pop("bias", None) or parts.pop("weight_bias", None):
            found[bias.name] = bias
        if unknown := sorted(parts.keys() - _PARTS):
            raise parts[unknown[0]].error(f"is no part of a layout that '{scheme.method}' is known to have")
        found[name] = QuantisedMatrix(scheme, parts)
    return found
