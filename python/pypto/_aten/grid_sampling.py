"""`grid_sample`. Positions and weights are found once for each pixel, and its channels are then gathered as a row."""

from __future__ import annotations

import enum
import functools
import itertools
import operator
from typing import NamedTuple

import torch

from pypto import _symbolic
from pypto._ops import core
from pypto._ops.binary import fmod, minimum, where
from pypto._ops.casting import cast
from pypto._ops.core import Int, Tensor, apply, widened
from pypto._ops.creation import ramp
from pypto._ops.index_maps import channels_to_first, channels_to_last, is_channels_last
from pypto._ops.indexing import take
from pypto._ops.layout import merge_dims, reshape_corner, unsqueeze
from pypto._ops.unary import floor
from pypto._types import DT_INT64

from .resampling import cubic_weights
from .table import Kind, NotLowered, lowers

aten = torch.ops.aten


class _Mode(enum.IntEnum):
    BILINEAR = 0
    NEAREST = 1
    BICUBIC = 2


class _Padding(enum.IntEnum):
    ZEROS = 0
    BORDER = 1
    REFLECTION = 2


class _Tap(NamedTuple):
    element: Tensor
    inside: Tensor
    weight: Tensor | float


def _padded(position: Tensor, size: Int, padding: int, align_corners: bool) -> Tensor:
    if padding == _Padding.ZEROS:
        return position
    if padding == _Padding.REFLECTION:
        edge, period = (0.0, _symbolic.max(2 * size - 2, 1)) if align_corners else (-0.5, 2 * size)
        phase = fmod(abs(position - edge), period)
        position = minimum(phase, period - phase) + edge
    # As in eager, NaN becomes 0.
    return minimum(where(position > 0, position, 0), size - 1)


def _taps(coordinate: Tensor, size: Int, mode: int, padding: int, align_corners: bool) -> list[_Tap]:
    def tap(position: Tensor, weight: Tensor | float) -> _Tap:
        inside = (position >= 0) & (position < size)
        return _Tap(cast(where(inside, position, 0), DT_INT64), inside, weight)

    half = (coordinate + 1) * 0.5
    position = half * (size - 1) if align_corners else half * size - 0.5
    if mode == _Mode.BICUBIC:
        lower = floor(position)
        weights = enumerate(cubic_weights(position - lower), -1)
        return [tap(_padded(lower + offset, size, padding, align_corners), weight) for offset, weight in weights]
    position = _padded(position, size, padding, align_corners)
    if mode == _Mode.NEAREST:
        return [tap(apply("rint", position), 1.0)]
    lower = floor(position)
    return [tap(lower, 1 - (position - lower)), tap(lower + 1, position - lower)]


@lowers(Kind.REDUCTION, aten.grid_sampler_2d.default)
def grid_sampler_2d(input: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    if not core.is_float(input) or grid.dtype is not input.dtype:
        raise NotLowered("an image and its grid must have one dtype, of floats")
    batch, channels, height, width = input.shape
    flatten = reshape_corner if is_channels_last(input) else merge_dims
    pixels = flatten(channels_to_last(input), [batch * height * width, channels])
    first_pixel = ramp([batch, 1, 1], [height * width, 0, 0], dtype=DT_INT64)

    def term(row: _Tap, column: _Tap) -> Tensor:
        found = widened(take(pixels, [0], [first_pixel + row.element * width + column.element]))
        value = where(unsqueeze(row.inside & column.inside, -1), found, 0)
        return value if mode == _Mode.NEAREST else value * unsqueeze(core.as_tensor(row.weight * column.weight), -1)

    rows, columns = (
        _taps(widened(core.as_tensor(grid[..., at])), size, mode, padding, align_corners)
        for at, size in ((1, height), (0, width))
    )
    return channels_to_first(functools.reduce(operator.add, itertools.starmap(term, itertools.product(rows, columns))))
