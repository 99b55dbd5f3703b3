"""Plain PyTorch that the prologs' references and examples share."""

from typing import NamedTuple

import torch

from ..._operator import Arguments
from .._plain import formulas, inputs


def rope(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, layout: str) -> torch.Tensor:
    """`x` is [T, heads, R]. Reads the first half of the tables."""
    pairs = cos.shape[1] // 2
    return formulas.rotate(x, cos[:, None, :pairs], sin[:, None, :pairs], layout)


def absorbed(nope: torch.Tensor, w_uk: torch.Tensor) -> torch.Tensor:
    return torch.einsum("tnd,ndc->tnc", nope.float(), w_uk.float())


def queries(
    projected: torch.Tensor, w_uk: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, dtype: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor]:
    nope, unrotated = projected.unflatten(1, (len(w_uk), -1)).tensor_split([w_uk.shape[1]], -1)
    return absorbed(nope, w_uk).to(dtype), rope(unrotated, cos, sin, "split").to(dtype)


def keys(
    projected: torch.Tensor, gamma: torch.Tensor, eps: float, cos: torch.Tensor, sin: torch.Tensor, layout: str
) -> tuple[torch.Tensor, torch.Tensor]:
    latent, unrotated = projected.tensor_split([len(gamma)], -1)
    return formulas.rms(latent, gamma, eps), rope(unrotated[:, None], cos, sin, layout)[:, 0]


class Sizes(NamedTuple):
    tokens: int
    hidden: int
    query_rank: int
    rank: int
    heads: int
    nope: int
    rope: int
    page_size: int

    @property
    def pages(self) -> int:
        return self.tokens // self.page_size + 2

    @property
    def flops(self) -> int:
        down = self.hidden * (self.query_rank + self.rank + self.rope)
        return (
            2 * self.tokens * (down + self.heads * (self.query_rank * (self.nope + self.rope) + self.nope * self.rank))
        )

    def arguments(self) -> Arguments:
        """From `x` to `sin`, all bf16."""
        return (
            inputs.normal(self.tokens, self.hidden),
            inputs.weights(self.hidden, self.query_rank),
            inputs.weights(self.query_rank, self.heads * (self.nope + self.rope)),
            inputs.weights(self.heads, self.nope, self.rank),
            inputs.weights(self.hidden, self.rank + self.rope),
            inputs.gain(self.query_rank),
            inputs.gain(self.rank),
            *inputs.rotary_tables(self.tokens, width=self.rope),
        )


SMALL = Sizes(tokens=37, hidden=203, query_rank=75, rank=44, heads=3, nope=21, rope=12, page_size=12)
# A decoding step of four sequences, with two tokens each.
V32 = Sizes(tokens=8, hidden=7168, query_rank=1536, rank=512, heads=128, nope=128, rope=64, page_size=128)
