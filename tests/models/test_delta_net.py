"""Linear attention against a plain recurrence."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from tiny_models import assert_close, pair


def token_by_token(net, x):
    """One sequence, in fp64."""
    weights = {name: value.double() for name, value in net.state_dict().items()}
    recent = torch.zeros(net.conv_dim, net.conv_kernel_size).double()
    state = torch.zeros(net.num_v_heads, net.head_k_dim, net.head_v_dim).double()
    outputs = []
    for token in x.double():
        qkv, z, b, a = (weights[f"in_proj_{name}.weight"] @ token for name in ("qkv", "z", "b", "a"))
        recent = torch.cat([recent[:, 1:], qkv[:, None]], 1)
        *qk, v = F.silu((recent * weights["conv1d.weight"][:, 0]).sum(1)).split(
            [net.key_dim, net.key_dim, net.value_dim]
        )
        q, k = (each.view(net.num_k_heads, -1).repeat_interleave(net.num_v_heads // net.num_k_heads, 0) for each in qk)
        q, k = (each / (each.square().sum(1, keepdim=True) + 1e-6).sqrt() for each in (q, k))
        state = state * (-weights["A_log"].exp() * F.softplus(a + weights["dt_bias"])).exp()[:, None, None]
        errors = v.view(net.num_v_heads, -1) - torch.einsum("hk,hkv->hv", k, state)
        state = state + k[:, :, None] * (b.sigmoid()[:, None] * errors)[:, None]
        out = torch.einsum("hk,hkv->hv", q, state) * net.head_k_dim**-0.5
        out = F.rms_norm(out, [net.head_v_dim], weights["norm.weight"], net.layer_norm_epsilon)
        outputs.append(weights["out_proj.weight"] @ (out.flatten() * F.silu(z)))
    return torch.stack(outputs).float()


@pytest.fixture
def model():
    return pair("qwen3_5_text")[0]


@pytest.mark.parametrize("chunks", [[8], [5, 3], [1, 1, 2, 1, 3], [63, 1, 65]])
def test_chunks_equal_the_recurrence(model, chunks):
    net, cache = model.model.layers[0].linear_attn, transformers.DynamicCache(config=model.config)
    x = torch.randn(2, sum(chunks), 52)
    actual = torch.cat([net(chunk, cache=cache) for chunk in x.split(chunks, 1)], 1)
    assert_close(actual, torch.stack([token_by_token(net, each) for each in x]))
