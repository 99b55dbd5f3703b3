"""Tile code that the prologs share."""

import pypto
from pypto import Tensor

from ..._kernels.linear import project
from ..._kernels.norm import rms
from ..._kernels.rope import Rotation, rotate_split
from ..._kernels.tensors import as_heads


def first_half(table: Tensor) -> Tensor:
    return table[:, : table.shape[1] // 2]


def absorb(nope: Tensor, w_uk: Tensor) -> Tensor:
    """Takes each head's query into the latent space, so that keys need never be expanded."""
    return pypto.transpose(project(pypto.transpose(nope, 0, 1), w_uk), 0, 1)


def finish_queries(projected: Tensor, w_uk: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """`q_nope` and `q_rope`, where each head's columns are together."""
    heads, width, _ = w_uk.shape
    queries = as_heads(projected, heads)
    return absorb(queries[..., :width], w_uk), rotate_split(queries[..., width:], cos[:, None], sin[:, None])


def finish_keys(
    projected: Tensor, gamma: Tensor, eps: float, rotate: Rotation, cos: Tensor, sin: Tensor
) -> tuple[Tensor, Tensor]:
    """`ckv` and `k_rope`."""
    rank = gamma.shape[0]
    return rms(projected[:, :rank], gamma, eps), rotate(projected[:, rank:], cos, sin)
