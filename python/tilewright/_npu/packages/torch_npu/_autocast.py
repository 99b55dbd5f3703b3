"""`torch.autocast("npu")`, with the rules that PyTorch documents for accelerators."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

_IN_LOW_PRECISION = """
    addbmm addmm addmv addr baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d.input
    conv_transpose3d.input convolution einsum gru_cell linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv
    prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention
"""
_IN_FP32 = """
    acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss cosine_similarity cumprod cumsum dist
    erfinv exp expm1 group_norm hinge_embedding_loss huber_loss kl_div l1_loss layer_norm linalg_vector_norm log log10
    log1p log2 log_softmax.int logsumexp margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss nll_loss
    nll_loss2d pdist poisson_nll_loss pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor prod prod.dim_int reciprocal renorm
    rsqrt sinh smooth_l1_loss soft_margin_loss softmax.int softplus sum sum.dim_IntList tan triplet_margin_loss
"""
_IN_THE_WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"

_aten = torch.library.Library("aten", "IMPL")
_others = torch.library.Library("_", "IMPL")
_KEY = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)


def _is_eligible(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_npu and value.is_floating_point() and value.itemsize < 8


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, list | tuple):
        return [_cast(item, dtype) for item in value]
    return value.to(dtype) if _is_eligible(value) else value


def _low_precision(_: tuple[Any, ...] = ()) -> torch.dtype:
    return torch.get_autocast_dtype("npu")


def _widest(args: tuple[Any, ...]) -> torch.dtype:
    return functools.reduce(torch.promote_types, [each.dtype for each in args if _is_eligible(each)], _low_precision())


def _call(operation: Any, choose: Callable[[tuple[Any, ...]], torch.dtype], *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(_KEY):
        return operation(*_cast(args, choose(args)), **kwargs)


def register() -> None:
    _others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    rules = {_IN_LOW_PRECISION: _low_precision, _IN_FP32: lambda _: torch.float32, _IN_THE_WIDEST: _widest}
    for names, choose in rules.items():
        for name in names.split():
            packet, _, overload = name.partition(".")
            operation = getattr(getattr(torch.ops.aten, packet), overload or "default")
            _aten.impl(name, functools.partial(_call, operation, choose), "AutocastPrivateUse1")
