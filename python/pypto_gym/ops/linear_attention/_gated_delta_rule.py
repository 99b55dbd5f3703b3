"""The gated delta rule, on padded and on packed sequences."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import pypto

from ..._kernels.delta_rule import chunked_delta_rule
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, INDICES, match, require_groups, require_shape
from .._plain import inputs, stock
from .._results import new_result


def _match(rows: str, given: Sequence[torch.Tensor], **more: Any) -> dict[str, Any]:
    q, k, v, g, beta = given
    size = match(
        q=(q, f"{rows} Nqk Dk", FLOATS),
        k=(k, f"{rows} Nqk Dk", FLOATS),
        v=(v, f"{rows} Nv Dv", FLOATS),
        g=(g, f"{rows} Nv", FLOATS),
        beta=(beta, f"{rows} Nv", FLOATS),
        **more,
    )
    require_groups(size["Nv"], size["Nqk"])
    require_shape(size["Nv"] > 0 and size["Dk"] > 0, "there must be at least one head, and its keys must not be empty")
    return size


@pypto.custom_op("pypto_gym::gated_delta_rule")
def gated_delta_rule(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    initial_state: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """For each token and head in turn: `St *= exp(g)`, then `St += kᵀ @ (beta * (v - k @ St))`, then `out = q @ St`.

    First `q` and `k` are multiplied by `rsqrt(Σx² + 1e-6)`, and `q` also by `Dk^-0.5`. A token whose `g` and `beta` are
    0 leaves the state as it is, which suits padding. The working memory does not depend on the length.

    Args:
        q, k: float [B, S, Nqk, Dk]. Each head serves Nv / Nqk adjacent heads of `v`.
        v: float [B, S, Nv, Dv].
        g: float [B, S, Nv]. The logarithm of the decay, at most 0.
        beta: float [B, S, Nv].
        initial_state: float [B, Nv, Dk, Dv]. By default zeros.

    Returns:
        out: like `v`.
        state: fp32 [B, Nv, Dk, Dv].
    """
    size = _match("B S", (q, k, v, g, beta), initial_state=(initial_state, "B Nv Dk Dv", FLOATS))
    out = new_result(v, [size["B"] * size["S"], size["Nv"], size["Dv"]])
    state = new_result(v, [size["B"], size["Nv"], size["Dk"], size["Dv"]], torch.float32)
    chunked_delta_rule(*(each.flatten(0, 1) for each in (q, k, v, g, beta)), out, state, size["S"], initial_state)
    return out.view(v.shape), state


@pypto.custom_op("pypto_gym::gated_delta_rule_ragged")
def gated_delta_rule_ragged(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    cu: torch.Tensor,
    initial_state: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """`gated_delta_rule` on packed sequences, with the states transposed.

    Args:
        q, k: float [T, Nqk, Dk].
        v: float [T, Nv, Dv].
        g, beta: float [T, Nv].
        cu: int [B + 1]. Prefix sums of the lengths.
        initial_state: float [B, Nv, Dv, Dk]. By default zeros.

    Returns:
        out: like `v`.
        state: fp32 [B, Nv, Dv, Dk].
    """
    size = _match("T", (q, k, v, g, beta), cu=(cu, "B+1", INDICES), initial_state=(initial_state, "B Nv Dv Dk", FLOATS))
    batch = size["B+1"] - 1
    require_shape(batch >= 0 and size.get("B", batch) == batch, "'cu' must have one more element than there are states")
    out = new_result(v, v.shape)
    state = new_result(v, [batch, size["Nv"], size["Dv"], size["Dk"]], torch.float32)
    chunked_delta_rule(q, k, v, g, beta, out, state.mT, 0, None if initial_state is None else initial_state.mT, cu)
    return out, state


def normalised(q: torch.Tensor, k: torch.Tensor, heads: int) -> tuple[torch.Tensor, torch.Tensor]:
    q, k = (x.float() * (x.float().square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    q = q * q.shape[-1] ** -0.5
    copies = heads // q.shape[-2]
    return (q, k) if copies == 1 else (q.repeat_interleave(copies, -2), k.repeat_interleave(copies, -2))


def reference(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    initial_state: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    batch, length, heads, width = v.shape
    q, k = normalised(q, k, heads)
    state = torch.zeros(batch, heads, k.shape[-1], width)
    if initial_state is not None:
        state += initial_state
    out = torch.empty_like(v)
    for token in range(length):
        key = k[:, token, :, None]
        state = state * g[:, token, :, None, None].float().exp()
        state = state + key.mT * (beta[:, token, :, None, None].float() * (v[:, token, :, None].float() - key @ state))
        out[:, token] = (q[:, token, :, None] @ state)[:, :, 0]
    return out, state


def ragged_reference(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    cu: torch.Tensor,
    initial_state: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    out, states = torch.empty_like(v), torch.empty(len(cu) - 1, *v.shape[1:], k.shape[-1])
    for sequence in range(len(states)):
        rows = slice(int(cu[sequence]), int(cu[sequence + 1]))
        initial = None if initial_state is None else initial_state[sequence, None].mT
        outputs, state = reference(
            q[None, rows], k[None, rows], v[None, rows], g[None, rows], beta[None, rows], initial
        )
        out[rows], states[sequence] = outputs[0], state[0].mT
    return out, states


def chunked(*given: torch.Tensor, size: int = 64) -> tuple[torch.Tensor, torch.Tensor]:
    """PyTorch's fastest way for one sequence of whole chunks: all heads of a chunk at once, in the cache."""
    q, k, v, g, beta, state = given
    results = []
    for q_chunk, k_chunk, values, gates, rates in zip(*(each.split(size) for each in (q, k, v, g, beta))):
        queries, keys = (each.transpose(0, 1) for each in normalised(q_chunk, k_chunk, v.shape[1]))
        log_decay, rates = gates.T.float().cumsum(-1)[..., None], rates.T[..., None]
        decay, since_start = (log_decay - log_decay.mT).clamp(max=0).exp().tril(), log_decay.exp()
        errors = rates * (values.transpose(0, 1) - since_start * (keys @ state))
        system = keys @ keys.mT * decay * rates
        updates = torch.linalg.solve_triangular(system, errors, upper=False, unitriangular=True)
        out = torch.baddbmm(since_start * (queries @ state), queries @ keys.mT * decay, updates)
        state = (state * since_start[:, -1:]).baddbmm_((keys * decay[:, -1, :, None]).mT, updates)
        results.append(out.transpose(0, 1).to(v.dtype))
    return torch.cat(results), state


def tokens(
    rows: Sequence[int], key_heads: int, heads: int, key_width: int, width: int, dtype: torch.dtype
) -> Arguments:
    q, k = (inputs.normal(*rows, key_heads, key_width, dtype=dtype) for _ in range(2))
    g, beta = F.logsigmoid(torch.randn(*rows, heads) + 4), torch.rand(*rows, heads).to(dtype)
    return q, k, inputs.normal(*rows, heads, width, dtype=dtype), g, beta


def example(length: int = 75) -> Arguments:
    return *tokens([2, length], 3, 3, 20, 27, torch.bfloat16), torch.randn(2, 3, 20, 27)


def ragged_example(lengths: Sequence[int] = (75, 0, 1, 32)) -> Arguments:
    states = torch.randn(len(lengths), 4, 27, 20)
    return *tokens([sum(lengths)], 2, 4, 20, 27, torch.float32), inputs.prefix_sums(lengths), states


def _rivals(model: str, given: Arguments, state: torch.Tensor | None) -> dict[str, Any]:
    if not (module := stock.modeling(model)):
        return {}
    options = {"initial_state": state, "output_final_state": True, "use_qk_l2norm_in_kernel": True}
    return {"transformers": partial(module.torch_chunk_gated_delta_rule, *given, **options)}


def workload(heads: int) -> Workload:
    length = 512
    given = tokens([1, length], heads, heads, 128, 128, torch.bfloat16)
    return Workload(
        given,
        f"{length} tokens, {heads} heads",
        flops=6 * length * heads * 128 * 128,
        peer=lambda *given: chunked(*(each[0] for each in given), torch.zeros(heads, 128, 128)),
        rivals=_rivals("qwen3_5", given, None),
    )


def ragged_workload() -> Workload:
    length = 1024
    given, state = tokens([length], 16, 32, 128, 128, torch.float32), torch.randn(1, 32, 128, 128)
    return Workload(
        (*given, inputs.prefix_sums([length]), state),
        f"{length} tokens, 32 heads",
        flops=6 * length * 32 * 128 * 128,
        peer=lambda *given: chunked(*given[:5], given[6][0].mT),
        rivals=_rivals("qwen3_next", tuple(each[None] for each in given), state.mT.contiguous()),
    )


OPERATORS = [
    Operator("qwen3_5_9b", "gated_delta_rule", gated_delta_rule, reference, example, partial(workload, 32), 2e-5),
    Operator("qwen3_6_27b", "gated_delta_rule", gated_delta_rule, reference, example, partial(workload, 48), 2e-5),
    Operator(
        "qwen3_next",
        "gated_delta_rule",
        gated_delta_rule_ragged,
        ragged_reference,
        ragged_example,
        ragged_workload,
        2e-5,
    ),
]
