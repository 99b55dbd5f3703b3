"""Windows that slide over the last dims of `[N, C, ...]`, for convolution and pooling. A tap is a place in a window."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from pypto import _symbolic
from tilewright._core import Sym

from .casting import cast
from .core import Int, Ints, Operand, Tensor, is_constant, is_float, product, sym, widened
from .index_maps import axes, channels_to_first, channels_to_last, is_channels_last, reindex_or_fill
from .layout import pad
from .reduction import sum

_MOST_TESTED_TAPS = 16
"""For a larger window, a padded copy costs less than testing whether each tap is inside."""


@dataclasses.dataclass(frozen=True)
class Slide:
    """How windows go along one dim."""

    taps: Int
    stride: int = 1
    dilation: int = 1
    before: Int = 0
    after: Int = 0

    @property
    def span(self) -> Int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return not (is_constant(self.before, 0) and is_constant(self.after, 0))

    def count(self, size: Int) -> Int:
        """How many windows fit."""
        return (size + self.before + self.after - self.span) // self.stride + 1


def counts(input: Tensor, slides: Sequence[Slide]) -> list[Int]:
    return [slide.count(size) for slide, size in zip(slides, input.shape[2:], strict=True)]


def margins(slides: Sequence[Slide]) -> list[Int]:
    """The amounts that `pad` takes."""
    return [amount for slide in reversed(slides) for amount in (slide.before, slide.after)]


def unpadded(slides: Sequence[Slide]) -> list[Slide]:
    """The same windows, over a padded copy."""
    return [dataclasses.replace(slide, before=0, after=0) for slide in slides]


def sources(slides: Sequence[Slide], window: Sequence[Sym], tap: Sequence[Sym]) -> list[Sym]:
    """Where a tap of a window lies in the input, or outside it."""
    return [
        start * sym(slide.stride) + offset * sym(slide.dilation) - sym(slide.before)
        for slide, start, offset in zip(slides, window, tap, strict=True)
    ]


def padded_dims(slides: Sequence[Slide]) -> list[int]:
    return [2 + dim for dim, slide in enumerate(slides) if slide.is_padded]


def unfold(input: Tensor, slides: Sequence[Slide], windows: Ints, fill: Operand) -> Tensor:
    """`[N, C, *windows, *taps]`, with `fill` where a tap is outside the input."""
    shape = [*input.shape[:2], *windows, *(slide.taps for slide in slides)]
    if not is_channels_last(input):
        # Vectors run along the rows, so edges are cheaper to copy once than to test at every tap.
        input, slides = pad(input, margins(slides), value=fill), unpadded(slides)
    elif padded_dims(slides) and isinstance(taps := product(shape[input.dim :]), int) and taps > _MOST_TESTED_TAPS:
        moved = channels_to_last(cast(input, widened(input).dtype) if is_float(input) else input)
        input, slides = channels_to_first(pad(moved, [0, 0, *margins(slides)], value=fill)), unpadded(slides)
    at = axes(len(shape))
    index = at[:2] + sources(slides, at[2 : input.dim], at[input.dim :])
    return reindex_or_fill(input, shape, index, padded_dims(slides), fill)


def reduce_taps(values: Tensor, channels_last: bool, reduce: Callable[[Tensor, Sequence[int]], Tensor] = sum) -> Tensor:
    """Reduces `[N, C, *windows, *taps]` to `[N, C, *windows]`, which gets that order in memory."""
    first = values.dim // 2 + 1
    if channels_last:
        return channels_to_first(reduce(channels_to_last(values), range(first - 1, values.dim - 1)))
    return reduce(values, range(first, values.dim))


def fold(values: Tensor, slides: Sequence[Slide], sizes: Ints, channels_last: bool) -> Tensor:
    """The transpose of `unfold`: each element of `[N, C, *sizes]` is the sum of the taps that lie on it."""
    at = axes(values.dim)
    candidates, windows, taps, covers = [], [], [], Sym(1)
    for slide, element, candidate in zip(slides, at[2:], at[2 + len(slides) :]):
        place, stride, last = element + sym(slide.before), sym(slide.stride), sym(slide.taps - 1)
        if slide.dilation == 1:
            candidates.append(_symbolic.ceildiv(slide.taps, slide.stride))
            window, tap = place // stride - candidate, place % stride + candidate * stride
            if not is_constant(slide.taps % slide.stride, 0):
                covers, tap = covers * tap.is_between(Sym(0), last), tap.clamp(Sym(0), last)
        else:
            candidates.append(slide.taps)
            start = place - candidate * sym(slide.dilation)
            window, tap, covers = start // stride, candidate, covers * (start % stride).is_between(Sym(0), Sym(0))
        windows.append(window)
        taps.append(tap)
    shape, index = [*values.shape[:2], *sizes, *candidates], [*at[:2], *windows, *taps]
    return reduce_taps(reindex_or_fill(values, shape, index, range(2, 2 + len(slides)), 0, covers), channels_last)
