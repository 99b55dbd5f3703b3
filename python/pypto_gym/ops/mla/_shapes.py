"""The prologs' checks of their arguments, and their results."""

from typing import Any

import torch

from .._arguments import FLOATS, INDICES, Dtypes, match, require_shape
from .._results import new_result


def match_latent(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, **others: Any) -> dict[str, Any]:
    """`others` go to `match`, and must give the sizes `C` and `C+R`."""
    size = match(x=(x, "T H", FLOATS), cos=(cos, "T R", FLOATS), sin=(sin, "T R", FLOATS), **others)
    require_shape(size["R"] % 2 == 0, "the rotary width must be even")
    require_shape(size["C+R"] == size["C"] + size["R"], "'w_dkv' must have C + R columns")
    return size


def match_prolog(
    x: torch.Tensor,
    w_dq: torch.Tensor,
    w_uq: torch.Tensor,
    w_uk: torch.Tensor,
    w_dkv: torch.Tensor,
    gamma_q: torch.Tensor,
    gamma_kv: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    *,
    down: Dtypes = FLOATS,
    up: Dtypes = FLOATS,
    **others: Any,
) -> dict[str, Any]:
    """`down` are the dtypes of `w_dq` and `w_dkv`, and `up` those of `w_uq`."""
    size = match_latent(
        *(x, cos, sin),
        w_dq=(w_dq, "H Rq", down),
        w_uq=(w_uq, "Rq N*(Dn+R)", up),
        w_uk=(w_uk, "N Dn C", FLOATS),
        w_dkv=(w_dkv, "H C+R", down),
        gamma_q=(gamma_q, "Rq", FLOATS),
        gamma_kv=(gamma_kv, "C", FLOATS),
        **others,
    )
    columns = size["N"] * (size["Dn"] + size["R"])
    require_shape(size["N*(Dn+R)"] == columns > 0, "'w_uq' must have Dn + R columns for each of N heads")
    return size


def cache_patterns(
    slot: torch.Tensor, kv_cache: torch.Tensor, kr_cache: torch.Tensor, kv_dtypes: Dtypes = FLOATS
) -> dict[str, Any]:
    return {
        "slot": (slot, "T", INDICES),
        "kv_cache": (kv_cache, "nb P 1 C", kv_dtypes),
        "kr_cache": (kr_cache, "nb P 1 R", FLOATS),
    }


def new_queries(x: torch.Tensor, size: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    return new_result(x, [size["T"], size["N"], size["C"]]), new_result(x, [size["T"], size["N"], size["R"]])
