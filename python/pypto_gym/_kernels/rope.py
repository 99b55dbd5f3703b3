"""Rotary position embedding: Su et al., "RoFormer" (2021). The results are FP32.

`cos` and `sin` are RoPE tables that broadcast to `x`. They have an entry for each pair of channels, or one for each
channel. A pair's two entries are usually equal, but need not be.
"""

from collections.abc import Callable

import pypto
from pypto import Tensor

from .tensors import evens_and_odds, fp32, halves

Rotation = Callable[[Tensor, Tensor, Tensor], Tensor]
_Split = Callable[[Tensor], tuple[Tensor, Tensor]]


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, split: _Split) -> tuple[Tensor, Tensor]:
    u, v = (fp32(each) for each in split(x))
    if cos.shape[-1] == x.shape[-1]:
        cos_u, cos_v, sin_u, sin_v = (fp32(each) for each in (*split(cos), *split(sin)))
    else:
        cos_u, sin_u = cos_v, sin_v = fp32(cos), fp32(sin)
    return u * cos_u - v * sin_u, v * cos_v + u * sin_v


def rotate_half(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """A pair is one channel of each half."""
    return pypto.concat(_rotate(x, cos, sin, halves), -1)


def rotate_pair(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """A pair is two neighbours."""
    return pypto.reshape(pypto.stack(_rotate(x, cos, sin, evens_and_odds), -1), x.shape)


def rotate_split(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """A pair is read from two neighbours, and written to one channel of each half."""
    return pypto.concat(_rotate(x, cos, sin, evens_and_odds), -1)


def rotate_leading(x: Tensor, cos: Tensor, sin: Tensor, width: int) -> Tensor:
    """`rotate_half` of the first `width` channels. The others stay as they are."""
    if width == x.shape[-1]:
        return rotate_half(x, cos, sin)
    return pypto.concat([rotate_half(x[..., :width], cos, sin), fp32(x[..., width:])], -1)


def rotate_trailing(x: Tensor, cos: Tensor, sin: Tensor, width: int) -> Tensor:
    """`rotate_pair` of the last `width` channels."""
    kept = x.shape[-1] - width
    return pypto.concat([fp32(x[..., :kept]), rotate_pair(x[..., kept:], cos, sin)], -1)
