"""Tile shapes and labels. Unless they are forced, tile shapes are hints, which only Ascend follows."""

from __future__ import annotations

import contextlib
import copy
import numbers
from collections.abc import Iterator, Sequence
from typing import Any

from tilewright import KernelTypeError, KernelValueError
from tilewright._caller import fail

from .._session import context
from .._symbolic import SymbolicScalar, floored
from ..pypto_impl import TileL0Info, TileL1Info
from . import store

_LARGEST_FORCED = 2**24


def _sizes(what: str, sizes: object, lengths: range) -> tuple[Any, ...]:
    if not isinstance(sizes, list | tuple) or len(sizes) not in lengths:
        count = f"{lengths[0]}" if len(lengths) == 1 else f"{lengths[0]} to {lengths[-1]}"
        fail(KernelValueError, f"{what} takes {count} sizes, but got {sizes!r}")
    sizes = [floored(size) for size in sizes]
    for size in sizes:
        if isinstance(size, bool) or not isinstance(size, numbers.Integral | SymbolicScalar):
            fail(KernelTypeError, f"{what} takes integers, but got {size!r} in {list(sizes)}")
        if isinstance(size, numbers.Integral) and int(size) <= 0:
            fail(KernelValueError, f"{what} takes positive sizes, but got {size} in {list(sizes)}")
    return tuple(int(size) if isinstance(size, numbers.Integral) else size for size in sizes)


def _usable(sizes: tuple[Any, ...]) -> tuple[int, ...]:
    return sizes if all(isinstance(size, int) and 0 < size <= _LARGEST_FORCED for size in sizes) else ()


def _matrix_hint(rows: Sequence[Any], k_sizes: Sequence[Any], columns: Sequence[Any], *_: object) -> tuple[int, ...]:
    return _usable((*rows, *k_sizes[:2], *columns))


@contextlib.contextmanager
def following_hints() -> Iterator[None]:
    """A kernel recorded inside starts with the tile shapes that were set outside it, and so depends on them."""
    marks = context.Marks(
        vector_hint=_usable(store.get("vec_tile_shapes")), matrix_hint=_matrix_hint(*store.get("cube_tile_shapes"))
    )
    token = context.opening_marks.set(marks)
    try:
        yield
    finally:
        context.opening_marks.reset(token)


def _mark(kind: str, sizes: tuple[Any, ...], hint: tuple[int, ...], force: bool) -> None:
    if force and not _usable(sizes):
        fail(KernelValueError, f"forced tile sizes must be constants up to {_LARGEST_FORCED}, but got {list(sizes)}")
    if force or context.active():
        context.mark(**{f"{kind}_tile": sizes if force else (), f"{kind}_hint": hint})


def set_vec_tile_shapes(*args: int, force: bool = False) -> None:
    """Suggests a tile size for each of the last dims of the vector operations that follow.

    With `force`, in a kernel, the compiler uses them on the axes that it splits, and retiles no loop around them.
    """
    sizes = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
    checked = _sizes("set_vec_tile_shapes", sizes, range(1, 9))
    _mark("vector", checked, _usable(checked), force)
    store.put({"vec_tile_shapes": checked})


def get_vec_tile_shapes() -> list[int]:
    """What `set_vec_tile_shapes` last set, or an empty list."""
    return list(store.get("vec_tile_shapes"))


def set_cube_tile_shapes(
    m: Sequence[int], k: Sequence[int], n: Sequence[int], enable_split_k: bool = False, *, force: bool = False
) -> None:
    """Suggests `[inner, outer]` tile sizes for each axis of the matmuls that follow.

    `k` may also be `[inner, outer for the left operand, outer for the right operand]`. With `force`, in a kernel,
    the outer sizes of `m` and `n` are those of the result's tiles, and no loop around them is retiled.
    """
    rows = _sizes("m of set_cube_tile_shapes", m, range(2, 3))
    k_sizes = _sizes("k of set_cube_tile_shapes", k, range(2, 4))
    columns = _sizes("n of set_cube_tile_shapes", n, range(2, 3))
    _mark("matrix", (rows[1], columns[1]), _matrix_hint(rows, k_sizes, columns), force)
    store.put({"cube_tile_shapes": (rows, (*k_sizes[:2], k_sizes[-1]), columns, bool(enable_split_k))})


def get_cube_tile_shapes() -> list[Any]:
    """`[m, k, n, enable_split_k]` as last set, with three sizes in `k`. Until then the sizes are 0."""
    *sizes, enable_split_k = store.get("cube_tile_shapes")
    return [*map(list, sizes), enable_split_k]


def set_conv_tile_shapes(tile_l1_info: TileL1Info, tile_l0_info: TileL0Info | None = None) -> None:
    """Suggests tile sizes for the convolutions that follow."""
    if not isinstance(tile_l1_info, TileL1Info) or not isinstance(tile_l0_info, TileL0Info | None):
        fail(
            KernelTypeError,
            "set_conv_tile_shapes takes a pypto_impl.TileL1Info and, optionally, a pypto_impl.TileL0Info, "
            f"but got {tile_l1_info!r} and {tile_l0_info!r}",
        )
    store.put({"conv_tile_shapes": (copy.copy(tile_l1_info), copy.copy(tile_l0_info))})


def get_conv_tile_shapes() -> tuple[TileL1Info, TileL0Info, bool]:
    """Both tiles as last set, and whether the second was given."""
    outer, inner = store.get("conv_tile_shapes") or (TileL1Info(), None)
    return copy.copy(outer), copy.copy(inner or TileL0Info()), inner is not None


def set_matrix_size(size: Sequence[int]) -> None:
    """Tells Ascend the `[m, k, n]` that NZ operands had before they were reshaped."""
    store.put({"matrix_size": _sizes("set_matrix_size", size, range(3, 4))})


def set_semantic_label(label: str) -> None:
    """Labels the kernel's following operations, in errors and in printed graphs. "" ends the label."""
    if not isinstance(label, str):
        fail(KernelTypeError, f"a semantic label must be a str, not {label!r}")
    if context.active():
        context.mark(label=label)
