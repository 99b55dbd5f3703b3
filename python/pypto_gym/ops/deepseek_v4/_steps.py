"""Tile code that DeepSeek V4's operators share."""

from pypto import Tensor

from ..._kernels.rope import rotate_trailing


def rotate_tail(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotates as many of the last channels as the tables are wide. Each entry stands twice in them."""
    return rotate_trailing(x, cos[..., ::2], sin[..., ::2], int(cos.shape[-1]))
