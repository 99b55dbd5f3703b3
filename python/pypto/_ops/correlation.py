"""Convolution and its two transposes, as matmuls over sliding windows. Tensors are wholly valid, and their shapes fit.

The windows are a matmul's computed operand, so the tiler makes them a tile at a time. Which operand they are, and in
which order K counts taps and channels, follows from how the input and the weight lie in memory.
"""

from __future__ import annotations

from collections.abc import Sequence

from pypto import _symbolic
from tilewright._core import Sym

from .casting import cast
from .core import Int, Ints, Tensor, is_constant, is_float, product, sym, widened
from .index_maps import (
    axes,
    channels_to_first,
    channels_to_last,
    digits,
    is_channels_last,
    reindex,
    reindex_or_fill,
    row_major,
)
from .layout import flip, merge_dims, pad, permute, reshape_corner, transpose, unsqueeze
from .matrix import matmul
from .reduction import sum
from .sliding import Slide, counts, fold, margins, padded_dims, reduce_taps, sources, unfold, unpadded

_FEW_FILTERS = 32
"""In a group. Fewer would leave most of the columns of a matmul's panel empty."""
_LONG_RUN = 8
"""Neighbouring taps that are worth copying as a vector."""
_LARGE_IMAGE = 1024
"""Windows that make enough tiles without those of the next image."""


def _is_below(size: Int, limit: Int) -> bool:
    return isinstance(size, int) and isinstance(limit, int) and size < limit


def _is_pointwise(slides: Sequence[Slide]) -> bool:
    return all(is_constant(slide.taps, 1) and slide.stride == 1 and not slide.is_padded for slide in slides)


def _is_depthwise(input: Tensor, weight: Tensor, groups: int) -> bool:
    """Each filter then has one channel of its own, which leaves no matrix worth multiplying."""
    has_one_each = is_constant(weight.shape[0], groups) and is_constant(weight.shape[1], 1)
    return has_one_each and is_float(input) and is_float(weight)


def _has_few_windows(weight: Tensor, windows: Int) -> bool:
    """Whether it is cheaper to give the windows the weight's order than to give the weight theirs."""
    is_misordered = not is_channels_last(weight) and not is_constant(product(weight.shape[2:]), 1)
    return is_misordered and _is_below(windows, weight.shape[0])


def _padded_copy(input: Tensor, amounts: Ints) -> Tensor:
    """In row-major memory, even where there is nothing to add."""
    if not all(is_constant(amount, 0) for amount in amounts):
        return pad(input, amounts)
    return reshape_corner(merge_dims(input, [*input.shape[:-2], product(input.shape[-2:])]), input.shape)


def _group(axis: Sym, groups: int) -> Sym:
    return axis if groups > 1 else Sym(0)


def _image_and_window(image: Sym, position: Sym, batch: Int, windows: Ints, apart: bool) -> list[Sym]:
    """A matmul's positions count through the windows of one image if the images are `apart`, and else of them all."""
    return [image, *digits(position, windows)] if apart else digits(position, [batch, *windows])


def _as_rows(input: Tensor, slides: Sequence[Slide], groups: int, apart: bool, taps_last: bool = False) -> Tensor:
    """`[groups, images, positions, K]`, where K counts through each tap's channels, or each channel's taps."""
    batch, per_group = input.shape[0], input.shape[1] // groups
    windows, taps = counts(input, slides), [slide.taps for slide in slides]
    if taps_last:
        input, slides = pad(input, margins(slides)), unpadded(slides)
    elif not _is_pointwise(slides) and (
        not is_channels_last(input) or (padded_dims(slides) and _is_below(per_group, 2 * _LONG_RUN))
    ):
        # In the copy, the channels of neighbouring taps are one run.
        input = channels_to_first(_padded_copy(channels_to_last(input), [0, 0, *margins(slides)]))
        slides = unpadded(slides)
    outer = [groups, batch, product(windows)] if apart else [groups, 1, batch * product(windows)]
    shape = [*outer, per_group, *taps] if taps_last else [*outer, *taps, per_group]
    group, image, position, *inner = axes(len(shape))
    channel, tap = (inner[0], inner[1:]) if taps_last else (inner[-1], inner[:-1])
    image, *window = _image_and_window(image, position, batch, windows, apart)
    index = [image, _group(group, groups) * sym(per_group) + channel, *sources(slides, window, tap)]
    rows = reindex_or_fill(input, shape, index, padded_dims(slides), 0)
    return (reshape_corner if is_constant(product(taps), 1) else merge_dims)(rows, [*outer, per_group * product(taps)])


def _as_columns(input: Tensor, slides: Sequence[Slide], groups: int, apart: bool, taps_last: bool) -> Tensor:
    """`[images, groups, K, positions]`."""
    batch, per_group = input.shape[0], input.shape[1] // groups
    windows, taps = counts(input, slides), [slide.taps for slide in slides]
    images, together = (batch, 1) if apart else (1, batch)
    merged = [images, groups, per_group * product(taps), together * product(windows)]
    if _is_pointwise(slides) and apart:
        return reshape_corner(input, merged)
    input = _padded_copy(input, margins(slides)) if is_channels_last(input) else pad(input, margins(slides))
    inner = [per_group, product(taps)] if taps_last else [product(taps), per_group]
    shape = [images, groups, *inner, together, *windows]
    image, group, first, second, member, *window = axes(len(shape))
    channel, tap = (first, second) if taps_last else (second, first)
    index = [image if apart else member, _group(group, groups) * sym(per_group) + channel]
    return merge_dims(reindex(input, shape, index + sources(unpadded(slides), window, digits(tap, taps))), merged)


def _by_taps(weight: Tensor, groups: int) -> Tensor:
    """`[groups, filters of a group, channels of a group, taps]`."""
    filters, per_group, *taps = weight.shape
    return reshape_corner(weight, [groups, filters // groups, per_group, product(taps)])


def _filters(weight: Tensor, groups: int, taps_last: bool) -> Tensor:
    """`[groups, filters of a group, K]`. It is a copy if the weight lies in the other order."""
    split = _by_taps(weight, groups)
    _, filters, channels, taps = split.shape
    if taps_last or is_constant(taps, 1) or is_constant(channels, 1):
        return reshape_corner(split, [groups, filters, channels * taps])
    if is_channels_last(weight):
        return reshape_corner(transpose(split, 2, 3), [groups, filters, taps * channels])
    if _is_below(taps, 4):
        return merge_dims(transpose(split, 2, 3), [groups, filters, taps * channels])
    # The copy has to transpose in any case, so it also spares the matmul from doing so.
    return transpose(merge_dims(permute(split, [0, 3, 2, 1]), [groups, taps * channels, filters]), 1, 2)


def _as_images(sums: Tensor, batch: Int, windows: Ints, apart: bool) -> Tensor:
    """From `[groups, images, positions, filters of a group]` to `[N, filters, *windows]`."""
    groups, _, _, per_group = sums.shape
    image, channel, *window = axes(2 + len(windows))
    group, filter = [Sym(0), channel] if is_constant(groups, 1) else digits(channel, [groups, per_group])
    place = [image, row_major(window, windows)] if apart else [Sym(0), row_major([image, *window], [batch, *windows])]
    return reindex(sums, [batch, groups * per_group, *windows], [group, *place, filter])


def _per_tap(weight: Tensor, channels_last: bool) -> Tensor:
    """A depthwise weight, ready to broadcast with `[N, C, *windows, *taps]`."""
    channels, _, *taps = weight.shape
    flat = reshape_corner(weight, [channels, product(taps)])
    if channels_last:
        flat = transpose(_padded_copy(transpose(cast(flat, widened(flat).dtype), 0, 1), []), 0, 1)
    return reshape_corner(flat, [channels] + [1] * len(taps) + taps)


def correlate(input: Tensor, weight: Tensor, slides: Sequence[Slide], groups: int) -> Tensor:
    """What PyTorch calls a convolution."""
    batch, filters, windows = input.shape[0], weight.shape[0], counts(input, slides)
    channels_last = is_channels_last(input)
    if _is_depthwise(input, weight, groups):
        return reduce_taps(unfold(input, slides, windows, 0) * _per_tap(weight, channels_last), channels_last)
    input, weight = cast(input, input.dtype), cast(weight, weight.dtype)
    is_large = not _is_below(product(windows), _LARGE_IMAGE)
    taps_last = not is_channels_last(weight)
    has_small_groups = groups > 1 and _is_below(filters // groups, _FEW_FILTERS)
    is_planar = _is_pointwise(slides) and not channels_last
    if has_small_groups or is_planar or _has_few_windows(weight, batch * product(windows)):
        apart = is_large or is_planar or has_small_groups
        sums = matmul(_filters(weight, groups, taps_last), _as_columns(input, slides, groups, apart, taps_last))
        return _as_images(permute(sums, [1, 0, 3, 2]), batch, windows, apart)
    # The result of a planar input is likely to be stored so, which a tile can do only within one image.
    apart = is_large and not channels_last
    taps_last = (
        taps_last and not channels_last and slides[-1].dilation == 1 and _is_below(_LONG_RUN - 1, slides[-1].taps)
    )
    right = transpose(_filters(weight, groups, taps_last), 1, 2)
    sums = matmul(_as_rows(input, slides, groups, apart, taps_last), unsqueeze(right, 1))
    return _as_images(sums, batch, windows, apart)


def spread_sizes(sizes: Ints, slides: Sequence[Slide], extras: Ints) -> list[Int]:
    """Those of a transposed convolution's result."""
    return [
        (size - 1) * slide.stride + slide.span + extra - slide.before - slide.after
        for size, slide, extra in zip(sizes, slides, extras)
    ]


def _mirrored(weight: Tensor, groups: int) -> Tensor:
    """The weight of the plain convolution that a transposed one with strides of 1 amounts to."""
    channels, per_group, *taps = weight.shape
    grouped = reshape_corner(flip(weight, range(2, weight.dim)), [groups, channels // groups, per_group, *taps])
    return reshape_corner(transpose(grouped, 1, 2), [groups * per_group, channels // groups, *taps])


def _by_phases(input: Tensor, weight: Tensor, slides: Sequence[Slide], sizes: Ints) -> Tensor:
    """A sub-pixel convolution: the results at each remainder of the strides are a plain one, with some of the taps."""
    channels, filters = weight.shape[:2]
    strides, taps = [slide.stride for slide in slides], [slide.taps // slide.stride for slide in slides]
    shape = [product(strides) * filters, channels, *taps]
    row, channel, *tap = axes(len(shape))
    *phase, filter = digits(row, [*strides, filters])
    own = [(sym(count - 1) - at) * sym(stride) + first for count, at, stride, first in zip(taps, tap, strides, phase)]
    plain = [
        Slide(count, before=count - 1, after=_symbolic.max((size - 1 + slide.before) // slide.stride + 1 - length, 0))
        for count, slide, size, length in zip(taps, slides, sizes, input.shape[2:])
    ]
    sums = correlate(input, reindex(weight, shape, [channel, filter, *own]), plain, 1)
    image, filter, *element = axes(input.dim)
    places = [at + sym(slide.before) for at, slide in zip(element, slides)]
    row = row_major([*(at % sym(stride) for at, stride in zip(places, strides)), filter], [*strides, filters])
    windows = [at // sym(stride) for at, stride in zip(places, strides)]
    return reindex(sums, [input.shape[0], filters, *sizes], [image, row, *windows])


def correlate_transposed(input: Tensor, weight: Tensor, slides: Sequence[Slide], groups: int, sizes: Ints) -> Tensor:
    """The transpose of `correlate` in its input, which had those sizes."""
    batch, _, *windows = input.shape
    taps = weight.shape[2:]
    inverse = [
        Slide(slide.taps, 1, slide.dilation, slide.span - 1 - slide.before, size - count + slide.before)
        for slide, size, count in zip(slides, sizes, windows)
    ]
    if all(slide.stride == 1 for slide in slides) and all(_is_below(-1, amount) for amount in margins(inverse)):
        return correlate(input, _mirrored(weight, groups), inverse, groups)
    if _is_depthwise(input, weight, groups):
        channels_last = is_channels_last(input)
        products = reshape_corner(input, input.shape + [1] * len(taps)) * _per_tap(weight, channels_last)
        return fold(products, slides, sizes, channels_last)
    if groups == 1 and all(slide.dilation == 1 and is_constant(slide.taps % slide.stride, 0) for slide in slides):
        return _by_phases(input, weight, slides, sizes)
    # Each element times the whole weight is a window of the result, so no zero is multiplied.
    channels, filters = weight.shape[0] // groups, weight.shape[1]
    right = _filters(cast(weight, weight.dtype), groups, taps_last=False)
    left = _as_rows(cast(input, input.dtype), [Slide(1)] * len(taps), groups, apart=False)
    sums = matmul(left, reshape_corner(right, [groups, 1, channels, product(taps) * filters]))
    shape = [batch, groups * filters, *windows, *taps]
    image, channel, *rest = axes(len(shape))
    group, filter = [Sym(0), channel] if groups == 1 else digits(channel, [groups, filters])
    row = row_major([image, *rest[: len(taps)]], [batch, *windows])
    column = row_major([*rest[len(taps) :], filter], [*taps, filters])
    return fold(reindex(sums, shape, [group, Sym(0), row, column]), slides, sizes, channels_last=True)


def weight_gradient(input: Tensor, gradient: Tensor, slides: Sequence[Slide], groups: int) -> Tensor:
    """The transpose of `correlate` in its weight."""
    per_group, filters, taps = input.shape[1] // groups, gradient.shape[1], [slide.taps for slide in slides]
    if is_constant(per_group, 1) and is_constant(filters, groups):
        products = unfold(input, slides, gradient.shape[2:], 0) * reshape_corner(
            gradient, gradient.shape + [1] * len(taps)
        )
        if is_channels_last(input):
            sums = permute(sum(channels_to_last(products), range(input.dim - 1)), [len(taps), *range(len(taps))])
        else:
            sums = sum(products, [0, *range(2, input.dim)])
        return unsqueeze(sums, 1)
    left = _as_rows(cast(gradient, gradient.dtype), [Slide(1)] * len(taps), groups, apart=False)
    sums = matmul(left, _as_rows(cast(input, input.dtype), slides, groups, apart=False), a_trans=True)
    return channels_to_first(reshape_corner(sums, [filters, *taps, per_group]))
