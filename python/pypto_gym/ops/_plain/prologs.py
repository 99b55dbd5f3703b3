"""Steps and inputs that the prologs of DeepSeek V3.2 and V4 share."""

import torch


def hadamard(size: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    """Sylvester's matrix, scaled to be orthogonal. `size` is a power of two."""
    signs = torch.ones(1, 1)
    while len(signs) < size:
        signs = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), signs)
    return (signs / size**0.5).to(dtype)


def head_weights(x: torch.Tensor, w_weights: torch.Tensor, width: int) -> torch.Tensor:
    return (x.float() @ w_weights.float() * (w_weights.shape[1] * width) ** -0.5).half()


def write_slots(cache: torch.Tensor, slots: torch.Tensor, rows: torch.Tensor) -> None:
    """`cache` is [pages, page size, 1, width], and `rows` is [tokens, width]."""
    cache[slots // cache.shape[1], slots % cache.shape[1], 0] = rows.to(cache.dtype)


def random_slots(tokens: int, pages: int, page_size: int) -> torch.Tensor:
    return torch.randperm(pages * page_size)[:tokens]


def unused_cache(pages: int, page_size: int, width: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.full((pages, page_size, 1, width), torch.nan if dtype.is_floating_point else -128, dtype=dtype)
