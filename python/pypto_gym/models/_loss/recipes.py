"""How to compute logits that were left for later."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .head import HeadCall
from .summed import Scaling

aten = torch.ops.aten

# Inference mode also hands over operators that autograd would have decomposed.
_VIEWS = (aten.view, aten._unsafe_view, aten.alias, aten.detach, aten.slice, aten.select, aten.transpose, aten.permute)
_VIEWS_OR_COPIES = (aten.reshape, aten.flatten, aten.contiguous, aten.to, aten.clone, aten._to_copy)
_ARITHMETIC = (aten.mul, aten.div, aten.tanh)
FOLLOWED = frozenset((*_VIEWS, *_VIEWS_OR_COPIES, *_ARITHMETIC))


def geometry_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _scaling_after(scaling: Scaling, operator: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Scaling | None:
    factor, cap = scaling
    if operator not in _ARITHMETIC:
        return scaling
    if operator is aten.tanh:
        return Scaling(factor, 1.0) if cap is None else None
    if options or len(args) != 1 or not isinstance(args[0], int | float) or not args[0]:
        return None
    multiplier = float(args[0]) if operator is aten.mul else 1 / args[0]
    return Scaling(factor * multiplier) if cap is None else Scaling(factor, cap * multiplier)


class Recipe:
    """For a matrix of whole rows of logits, which a tensor shares with its views.

    Attributes:
        rows: for each of its rows, that of the head's input.
        value: the matrix, once something has read it. It may have been written since.
    """

    def __init__(
        self, head: HeadCall, rows: torch.Tensor, scaling: Scaling, compute: Callable[[], torch.Tensor]
    ) -> None:
        self.head, self.rows, self.scaling, self.compute = head, rows, scaling, compute
        self.value: torch.Tensor | None = None

    def rows_of(self, view: torch.Tensor, classes: int) -> torch.Tensor | None:
        """Those of the head's input, if the dim `classes` of this view runs through whole rows."""
        (*shape,), (*strides,), offset = geometry_of(view)
        columns = self.head.columns
        if not shape or (shape.pop(classes), strides.pop(classes)) != (columns, 1) or not view.numel():
            return None
        if any(each % columns for each in (offset, *strides)):
            return None
        return self.rows.as_strided(shape, [each // columns for each in strides], offset // columns)

    def followed_by(
        self, view: torch.Tensor, operator: Any, args: tuple[Any, ...], options: dict[str, Any]
    ) -> Recipe | None:
        """That of `operator(view, *args, **options)`, which keeps the order of the elements."""
        rows, scaling = self.rows_of(view, -1), _scaling_after(self.scaling, operator.overloadpacket, args, options)
        if rows is None or scaling is None:
            return None
        compute, geometry = self.compute, geometry_of(view)

        def step() -> torch.Tensor:
            return operator(compute().as_strided(*geometry), *args, **options).contiguous()

        return Recipe(self.head, rows.flatten().contiguous(), scaling, step)
