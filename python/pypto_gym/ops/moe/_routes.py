"""The routers' checks of their arguments, and their results."""

import torch

from ..._kernels.routing import Routing
from .._arguments import require


def new_routes(
    like: torch.Tensor, experts: int, routing: Routing, dtype: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor]:
    """Checks `routing`, and allocates the weights and the ids for the rows of `like`."""
    require(routing.groups > 0 and experts % routing.groups == 0, "'groups' must divide the number of experts")
    require(0 < routing.kept_groups <= routing.groups, "'kept_groups' must be from 1 to 'groups'")
    candidates = experts // routing.groups * routing.kept_groups
    require(0 < routing.k <= candidates, "'k' must be from 1 to the number of experts in the kept groups")
    shape = like.shape[0], routing.k
    return like.new_empty(shape, dtype=dtype), like.new_empty(shape, dtype=torch.int32)
