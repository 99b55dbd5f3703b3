"""A write to a view that is all of its base, as `out.view(-1, width)` is, counts as a write to the base.

For any other view, PyTorch's backward copies the base's gradient twice.
"""

from __future__ import annotations

from typing import Any, NamedTuple


class Cover(NamedTuple):
    """How such a view lies in its base, which is contiguous."""

    order: list[int]  # Its dims, as they lie in memory.
    sizes: list[int]  # Of those.
    base_shape: Any

    def to_view(self, gradient: Any) -> Any:
        return gradient.reshape(self.sizes).permute([*map(self.order.index, range(len(self.order)))])

    def to_base(self, gradient: Any) -> Any:
        return gradient.permute(self.order).reshape(self.base_shape)


def cover_of(view: Any) -> Cover | None:
    """The launch has checked that no two of its elements share memory."""
    base = view._base
    count = base.numel()
    if count == 0 or count != view.numel() or view.dtype != base.dtype or not base.is_contiguous() or base.is_neg():
        return None
    shape, strides = view.shape, view.stride()
    last = sum((size - 1) * stride for size, stride in zip(shape, strides))
    if last != count - 1 or view.storage_offset() != base.storage_offset():
        return None
    order = sorted(range(len(shape)), key=strides.__getitem__, reverse=True)
    return Cover(order, [shape[dim] for dim in order], base.shape)
