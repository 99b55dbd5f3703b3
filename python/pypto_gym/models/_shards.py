"""Weights that transformers has spread over the ranks of `torch.distributed`."""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from ._errors import Decline


def _is_spread(tensor: torch.Tensor) -> bool:
    return type(tensor).__name__ == "DTensor"


def local(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's part."""
    return tensor._local_tensor if _is_spread(tensor) else tensor


class Shard(NamedTuple):
    """This rank holds `length` entries along `dim`, from `first`."""

    dim: int
    first: int
    length: int
    group: Any

    def add_up(self, part: torch.Tensor) -> torch.Tensor:
        dist.all_reduce(part, group=self.group)
        return part

    def join_columns(self, part: torch.Tensor, total: int) -> torch.Tensor:
        """The last ranks may hold fewer."""
        ranks = dist.get_world_size(self.group)
        padded = torch.nn.functional.pad(part, (0, -(-total // ranks) - part.shape[1]))
        parts = [torch.empty_like(padded) for _ in range(ranks)]
        dist.all_gather(parts, padded, group=self.group)
        return torch.cat(parts, 1)[:, :total].contiguous()


def shard_of(weight: torch.Tensor) -> Shard | None:
    if not _is_spread(weight):
        return None
    mesh = weight.device_mesh
    cuts = [(axis, each) for axis, each in enumerate(weight.placements) if mesh.size(axis) > 1]
    cuts = [(axis, each) for axis, each in cuts if not each.is_replicate()]
    if not cuts:
        return None
    axis, cut = cuts[0]
    if len(cuts) > 1 or type(cut).__name__ != "Shard":
        raise Decline(f"its weight is spread over the ranks as {weight.placements}")
    dim = cut.dim % weight.dim()
    longest = -(-weight.shape[dim] // mesh.size(axis))
    return Shard(dim, mesh.get_local_rank(axis) * longest, local(weight).shape[dim], mesh.get_group(axis))


def is_exchange(function: Any) -> bool:
    """Whether this is a `forward` or a hook with which transformers exchanges results between the ranks."""
    return str(getattr(function, "__globals__", {}).get("__name__")).startswith("transformers.distributed.")
