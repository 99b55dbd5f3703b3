"""A weight that exists only in quantised form."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

import pypto

from .._kernels.operands import Operand, take_rows
from ._errors import ModelError

_DTYPES = {torch.bfloat16: pypto.DT_BF16, torch.float16: pypto.DT_FP16}


def _viewed(tensor: torch.Tensor | None, dtype: torch.dtype | None) -> torch.Tensor | None:
    return None if tensor is None else tensor.view(dtype)


class PackedWeight(nn.Module):  # type: ignore[misc]
    """A read-only matrix, or stack of matrices. Modules that share one stay tied wherever they are moved.

    Its buffers are all integers, so `.to(dtype)` changes only the dtype in which its rows are given.
    """

    def __init__(self, operand: Operand, shape: torch.Size, dtype: torch.dtype) -> None:
        super().__init__()
        self.shape = shape
        self._layout, self._group_size = operand.layout, operand.group_size
        self._element_dtype = None if operand.elements is None else operand.elements.dtype
        self.register_buffer("words", operand.words)
        self.register_buffer("elements", _viewed(operand.elements, torch.int8))
        self.register_buffer("scale", _viewed(operand.scale, torch.int32))
        self.register_buffer("order", operand.order)
        self.register_buffer("like", operand.data.new_empty(0, dtype=dtype), persistent=False)

    @property
    def dtype(self) -> torch.dtype:
        return self.like.dtype

    @property
    def device(self) -> torch.device:
        return self.like.device

    def __len__(self) -> int:
        return self.shape[0]

    def operand(self, bias: torch.Tensor | None = None) -> Operand:
        held = self._buffers
        elements, scale = _viewed(held["elements"], self._element_dtype), _viewed(held["scale"], torch.float32)
        return Operand(elements, scale, self._group_size, None, held["words"], self._layout, held["order"], bias)

    def rows(self, ids: torch.Tensor) -> torch.Tensor:
        return rows_in_floats(self.operand(), ids, self.shape[-1], self.dtype)

    def dequantize(self) -> torch.Tensor:
        """A copy in floats."""
        return in_floats(self.operand(), self.shape[-1], self.dtype)

    def __getitem__(self, index: Any) -> torch.Tensor:
        """A copy, as Gemma takes one of its padding's row."""
        first, *others = index if isinstance(index, tuple) else (index,)
        if len(self.shape) > 2 or not isinstance(first, int):
            return self.dequantize()[index]
        return self.rows(torch.tensor([range(len(self))[first]], device=self.device))[(0, *others)]

    def __getattr__(self, name: str) -> Any:
        if hasattr(torch.Tensor, name) and not name.startswith("_"):
            raise AttributeError(f"a quantised weight is no tensor, and has no '{name}'. dequantize() makes one")
        return super().__getattr__(name)

    def _encoding(self) -> torch.Tensor:
        text = repr((self._layout, self._group_size, self._element_dtype))
        return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[f"{prefix}encoding"] = self._encoding()

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        """The buffers of two formats may have the same shape."""
        state = dict(state)
        encoding = state.pop(f"{prefix}encoding", None)
        if encoding is not None and not torch.equal(encoding.cpu(), self._encoding()):
            raise ModelError(f"the state has '{prefix[:-1]}' in another quantised format than the model has")
        super()._load_from_state_dict(state, prefix, *args)

    def extra_repr(self) -> str:
        kind = self._element_dtype or f"{self._layout.bits} bits"
        return f"{list(self.shape)}, {kind}"


def operand_of(weight: torch.Tensor | PackedWeight, bias: torch.Tensor | None = None) -> Operand:
    return weight.operand(bias) if isinstance(weight, PackedWeight) else Operand(weight, bias=bias)


def rows_in_floats(matrix: Operand, ids: torch.Tensor, columns: int, dtype: torch.dtype) -> torch.Tensor:
    rows = take_rows(matrix, ids, _DTYPES.get(dtype, pypto.DT_FP32)).to(dtype)
    if matrix.order is None:
        return rows
    return rows.new_zeros(len(ids), columns).index_add_(1, matrix.order, rows)


def in_floats(operand: Operand, columns: int, dtype: torch.dtype) -> torch.Tensor:
    *stack, rows, _ = operand.shape
    if stack:
        return torch.stack([in_floats(operand.select(index), columns, dtype) for index in range(stack[0])])
    return rows_in_floats(operand, torch.arange(rows, device=operand.data.device), columns, dtype)
