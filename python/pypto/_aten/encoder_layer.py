"""The one operator that `nn.TransformerEncoderLayer` calls for inference, as the layers that it is made of."""

from __future__ import annotations

import torch
from torch import Tensor

from .table import decomposes

aten = torch.ops.aten
_KEY_PADDING = 1  # A mask's type.


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return aten.addmm(bias, x.flatten(0, 1), weight.t()).unflatten(0, x.shape[:2])


def _attention(qkv: Tensor, heads: int, is_hidden: Tensor | None) -> Tensor:
    query, key, value = qkv.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    result = aten.scaled_dot_product_attention(query, key, value, None if is_hidden is None else ~is_hidden)
    if is_hidden is not None:
        result = result.masked_fill(is_hidden.all(-1, keepdim=True), torch.nan)  # As the operator's softmax gives.
    return result.transpose(1, 2).flatten(2)


@decomposes(aten._transformer_encoder_layer_fwd.default)
def encoder_layer(
    src: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    """Any element of the mask that is not zero hides a key, even if it is a finite float."""
    if src.is_nested or 0 in src.shape or (mask is not None and mask_type is None):
        return NotImplemented
    is_hidden = None if mask is None else mask != 0
    if is_hidden is not None and mask_type == _KEY_PADDING:
        is_hidden = is_hidden[:, None, None]

    def attend(x: Tensor) -> Tensor:
        return _linear(_attention(_linear(x, qkv_weight, qkv_bias), num_heads, is_hidden), proj_weight, proj_bias)

    def feed_forward(x: Tensor) -> Tensor:
        activation = aten.gelu if use_gelu else aten.relu
        return _linear(activation(_linear(x, ffn_weight_1, ffn_bias_1)), ffn_weight_2, ffn_bias_2)

    x = src.contiguous()
    for block, *norm in ((attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2)):
        if norm_first:
            x = x + block(aten.layer_norm(x, [embed_dim], *norm, eps))
        else:
            x = aten.layer_norm(x + block(x), [embed_dim], *norm, eps)
    return x
