"""The rotary embeddings of Qwen2.5-VL: of text, with three positions for each token, and of image patches."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

import pypto
from pypto import DYNAMIC, STATIC, Tensor

from ..._kernels.annotations import Heads, Rows
from ..._kernels.rope import rotate_half
from ..._operator import Arguments, Operator, Workload
from .._arguments import FLOATS, match, require_even_width, require_shape
from .._plain import inputs, stock

SECTIONS = (16, 24, 24)

Tables: Any = Tensor([STATIC, DYNAMIC, DYNAMIC, STATIC])


def merged(tables: Tensor, sections: tuple[int, ...]) -> Tensor:
    if tables.shape[0] == 1:
        return tables[0]
    edges = [0, *itertools.accumulate(sections * 2)]
    return pypto.concat([tables[i % len(sections), :, :, edges[i] : edges[i + 1]] for i in range(len(edges) - 1)], -1)


@pypto.frontend.jit
def rotate_text(x: Heads, cos: Tables, sin: Tables, sections: tuple[int, ...], y: Heads) -> None:
    y[:] = rotate_half(x, merged(cos, sections)[:, None], merged(sin, sections)[:, None])


@pypto.frontend.jit
def rotate_tokens(x: Rows, cos: Rows, sin: Rows, y: Rows) -> None:
    y[:] = rotate_half(x, cos[:, None], sin[:, None])


def _rotated(
    name: str, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, sections: Sequence[int] | None
) -> torch.Tensor:
    dims, tables = ("T N D", "T D") if cos.dim() == 2 else ("B N S D", "B S D" if cos.dim() == 3 else "axes B S D")
    size = match(**{name: (x, dims, FLOATS)}, cos=(cos, tables, FLOATS), sin=(sin, tables, FLOATS))
    require_even_width(size["D"])
    y = x.new_empty(x.shape)
    if cos.dim() == 2:
        rotate_tokens(x, cos, sin, y)
    elif cos.dim() == 3:
        rotate_text(x, cos[None], sin[None], (), y)
    else:
        sections = tuple(SECTIONS if sections is None else sections)
        require_shape(
            len(sections) == size["axes"] and 2 * sum(sections) == size["D"] and min(sections) >= 0,
            "`sections` must have a size for each table, and they must add up to half of a head's width",
        )
        rotate_text(x, cos, sin, sections, y)
    return y


@pypto.custom_op("pypto_gym::mrope")
def mrope(
    q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, sections: Sequence[int] | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Rotates in the half layout. Consecutive sections of each half use the tables of time, height and width.

    Args:
        q: float [B, N, S, D].
        k: float [B, Nk, S, D].
        cos, sin: float [3, B, S, D], or [B, S, D] if they are merged already.
        sections: their sizes, which add up to D / 2. By default 16, 24 and 24.

    Returns:
        q, k: rotated, as new tensors.
    """
    return _rotated("q", q, cos, sin, sections), _rotated("k", k, cos, sin, sections)


@pypto.custom_op("pypto_gym::rope")
def rope(
    q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, sections: Sequence[int] | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Rotates packed tokens, such as image patches, in the half layout. With the shapes of `mrope`, it is `mrope`.

    Args:
        q: float [T, N, D].
        k: float [T, Nk, D].
        cos, sin: float [T, D].

    Returns:
        q, k: rotated, as new tensors.
    """
    return _rotated("q", q, cos, sin, sections), _rotated("k", k, cos, sin, sections)


def reference_rotation(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    widened = x.float()
    first, second = widened.chunk(2, -1)
    return (widened * cos.float() + torch.cat([-second, first], -1) * sin.float()).to(x.dtype)


def reference(
    q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, sections: Sequence[int] | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    if cos.dim() == 4:
        sizes = list(sections or SECTIONS) * 2
        cos, sin = (
            torch.cat([part[i % len(tables)] for i, part in enumerate(tables.split(sizes, -1))], -1)
            for tables in (cos, sin)
        )
    return reference_rotation(q, cos[:, None], sin[:, None]), reference_rotation(k, cos[:, None], sin[:, None])


def text_example() -> Arguments:
    return inputs.normal(2, 3, 19, 128), inputs.normal(2, 1, 19, 128), *inputs.rotary_tables(3, 2, 19, width=128)


def vision_example() -> Arguments:
    return inputs.normal(37, 3, 80), inputs.normal(37, 3, 80), *inputs.rotary_tables(37, width=80, dtype=torch.float32)


def text_workload() -> Workload:
    q, k = inputs.normal(1, 16, 1024, 128), inputs.normal(1, 2, 1024, 128)
    cos, sin = inputs.rotary_tables(3, 1, 1024, width=128)
    rivals = {}
    if model := stock.modeling("qwen2_5_vl"):
        rivals["transformers"] = partial(model.apply_rotary_pos_emb, q, k, cos[0], sin[0])  # It is spared the merging.
    return Workload((q, k, cos, sin), "1024 tokens, 16/2 heads", rivals=rivals)


def vision_workload() -> Workload:
    arguments = *inputs.normal(2, 1024, 16, 80), *inputs.rotary_tables(1024, width=80, dtype=torch.float32)
    rivals = {}
    if model := stock.modeling("qwen2_5_vl"):
        rivals["transformers"] = partial(model.apply_rotary_pos_emb_vision, *arguments)
    return Workload(arguments, "1024 patches, 16 heads", rivals=rivals)


OPERATORS = [
    Operator("gutenocr_3b", "mrope", mrope, reference, text_example, text_workload),
    Operator("spatial_ssrl_3b", "rope", rope, reference, vision_example, vision_workload),
]
