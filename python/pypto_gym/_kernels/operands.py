"""A linear layer's weight as one argument of a kernel, however it is stored."""

from typing import Any, NamedTuple, Optional

import pypto
from pypto import Packed, Quantized, Tensor

from .annotations import Batches, Matrix, Rows, Vector
from .quantisation import quantise_weight
from .quantisers import quantise
from .tensors import fp32

TENSORS = ("elements", "scale", "words", "order")
"""The fields of an operand that hold its matrix."""


class LowRank(NamedTuple):
    """It adds `scale * (x @ down.T @ up.T + bias)`: Hu et al., "LoRA" (2021).

    Under dropout, only the elements of `x` that are `kept` count, each times `boost`.
    """

    down: Matrix
    up: Matrix
    bias: Optional[Vector]  # noqa: UP045
    scale: float
    kept: Optional[Matrix] = None  # noqa: UP045
    boost: float = 1.0


class Operand(NamedTuple):
    """A matrix of [outputs, inputs], or a stack of them. It has either `elements` or `words`.

    A parameter that is annotated with this class takes one matrix of any size.

    Attributes:
        elements: floats, or INT8 or FP8 codes.
        scale: of those codes, as [outputs, groups].
        group_size: how many codes share a scale, unless a whole row does.
        rounding: the name of a format to which the floats are rounded in each call.
        words, layout: the parts of a `pypto.Packed`.
        order: for each stored column, the input that it multiplies. By default they are in order.
        updates: those of LoRA's active adapters.
    """

    elements: Optional[Matrix] = None  # noqa: UP045
    scale: Optional[Rows] = None  # noqa: UP045
    group_size: int | None = None
    rounding: str | None = None
    words: Optional[Batches] = None  # noqa: UP045
    layout: Any = None
    order: Optional[Vector] = None  # noqa: UP045
    bias: Optional[Vector] = None  # noqa: UP045
    updates: tuple[LowRank, ...] = ()

    @property
    def data(self) -> Any:
        return self.elements if self.words is None else self.words

    @property
    def shape(self) -> Any:
        """As stored."""
        return self.data.shape if self.words is None else Packed(self.words, self.layout).shape

    def select(self, index: Any) -> "Operand":
        """One matrix of a stack."""
        held = {name: getattr(self, name) for name in TENSORS}
        return self._replace(**{name: each[index] for name, each in held.items() if each is not None})


def with_int8_rounded(operand: Operand) -> Operand:
    if operand.rounding != "int8":
        return operand
    codes, scale = quantise_weight(operand.elements)
    return operand._replace(elements=codes, scale=scale, rounding=None)


def integer_codes(operand: Operand) -> Packed | Quantized | None:
    """The matrix, if it is one that multiplies activations in int8."""
    if operand.rounding:
        return quantise(operand.elements, operand.rounding)
    return None if operand.words is None else Packed(operand.words, operand.layout)


def scaled(codes: Tensor, scale: Tensor, group_size: int | None) -> Tensor:
    if group_size is None:
        return fp32(codes) * scale
    rows, count = scale.shape
    # The count is static, and so then is K, which makes a matmul of one row twice as fast.
    groups = pypto.reshape(fp32(codes), [rows, count, group_size])
    return pypto.reshape(groups * scale[:, :, None], [rows, count * group_size])


@pypto.frontend.jit
def take_rows(operand: Operand, ids: Vector, dtype: pypto.DataType) -> Any:
    """As an embedding does. Their columns are as stored."""
    if operand.words is not None:
        return pypto.cast(Packed(operand.words, operand.layout).take(ids), dtype)
    rows = pypto.index_select(operand.data, 0, ids)
    if operand.scale is not None:
        rows = scaled(rows, pypto.index_select(operand.scale, 0, ids), operand.group_size)
    return pypto.cast(rows, dtype)
