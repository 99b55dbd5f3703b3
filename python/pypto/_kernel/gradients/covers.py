"""A write to a view that is all of its base, as `out.view(-1, width)` is, counts as a write to the base.

For any other view, PyTorch's backward copies the base's gradient twice.
"""

from __future__ import annotations

from typing import Any, NamedTuple


class Cover(NamedTuple):
    """How such a view lies in its base, which is contiguous."""

    shape: Any
    strides: tuple[int, ...]
    base_shape: Any

    def to_view(self, gradient: Any) -> Any:
        return gradient.contiguous().as_strided(self.shape, self.strides)

    def to_base(self, gradient: Any) -> Any:
        order = sorted(range(len(self.strides)), key=lambda dim: -self.strides[dim])
        return gradient.permute(order).reshape(self.base_shape)


def cover_of(view: Any) -> Cover | None:
    """The launch has checked that no two of its elements share memory."""
    base = view._base
    count = base.numel()
    if count == 0 or count != view.numel() or view.dtype != base.dtype or not base.is_contiguous():
        return None
    shape, strides = view.shape, view.stride()
    is_dense = view.is_contiguous() or sum((size - 1) * stride for size, stride in zip(shape, strides)) == count - 1
    is_whole = is_dense and view.storage_offset() == base.storage_offset() and not base.is_neg()
    return Cover(shape, strides, base.shape) if is_whole else None
