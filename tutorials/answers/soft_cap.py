"""Only the forward formula is needed. The cap's gradient, like the slope's, is derived."""

import pypto
from pypto import Tensor


def soft_cap(scores: Tensor, distance: Tensor, cap: Tensor) -> Tensor:
    return cap * pypto.tanh(scores / cap) - distance / 2
