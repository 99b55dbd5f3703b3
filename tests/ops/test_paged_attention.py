import types

import pytest
import torch
import torch.nn.functional as F
import transformers
from operator_checks import (
    angles,
    assert_each_refused,
    assert_lengths_only_launch,
    assert_near,
    entry_of,
    modeling,
    observed,
    randomised,
    relative_error,
    with_last,
)

from pypto_gym._checking import check
from pypto_gym.ops._plain import formulas, inputs
from pypto_gym.ops.paged_attention import (
    _attention,
    _attention_fusion,
    _attention_pre_quant,
    _page_attention_quant,
    attention,
    attention_fusion,
    gqa_decode_attn,
    incre_flash_attention,
    incre_flash_attention_gqa_antiquant,
    page_attention_quant,
)
from pypto_gym.ops.paged_attention import _incre_flash_attention_gqa_antiquant as _antiquant

glm = pytest.mark.model("glm_v4_5")
gemma = pytest.mark.model("gemma4_31b_it")


def gathered_sdpa(q, k_cache, v_cache, block_table, kv_len):
    """`q` is [B, N, S, D], and the caches [pages, P, Nk, D]."""
    results = []
    for queries, pages, length in zip(q.float(), block_table, kv_len.tolist()):
        k, v = (cache.float()[pages].flatten(0, 1)[:length].transpose(0, 1) for cache in (k_cache, v_cache))
        seen = torch.ones(q.shape[2], length, dtype=torch.bool).tril(length - q.shape[2])
        results.append(F.scaled_dot_product_attention(queries, k, v, seen, enable_gqa=True))
    return torch.stack(results)


@pytest.mark.model("glm_v4_5", "experimental/attention")
def test_decode_is_pytorchs_though_unused_slots_hold_nan():
    q, k_cache, v_cache, *tables = arguments = _attention.example()
    assert k_cache.isnan().any() and v_cache.isnan().any()
    expected = gathered_sdpa(q[:, :, None], k_cache, v_cache, *tables)[:, :, 0]
    assert_near(attention(*arguments), expected)
    assert_near(incre_flash_attention(*_attention.head_major(arguments)), expected)


@pytest.mark.model("experimental/attention")
def test_an_fp8_cache_is_pytorchs_on_its_values():
    q, k_cache, v_cache, sk, sv, *tables = arguments = _antiquant.example()
    k, v = ((cache.transpose(1, 2).float() * scale).bfloat16() for cache, scale in ((k_cache, sk), (v_cache, sv)))
    assert_near(incre_flash_attention_gqa_antiquant(*arguments), gathered_sdpa(q, k, v, *tables))


@pytest.mark.model("experimental/ops_transformer")
def test_fp8_weights_are_within_their_accuracy_of_pytorchs():
    q, sq, k_cache, v_cache, sk, sv, *tables = arguments = _page_attention_quant.example()
    queries = (q.float() * sq).unflatten(0, (5, 2)).transpose(1, 2)
    expected = gathered_sdpa(queries, k_cache.float() * sk, v_cache, *tables) * sv.repeat_interleave(3, 1)[:, :, None]
    assert relative_error(page_attention_quant(*arguments), expected.transpose(1, 2).flatten(0, 1)) < 0.02


@gemma
@pytest.mark.parametrize("window", [None, 100, 1024])
def test_unpaged_decode_is_gemmas(window):
    q, k, v = entry_of("paged_attention", "gqa_decode_attn").example()
    layer = types.SimpleNamespace(num_key_value_groups=2, training=False)
    recent = (x[None, :, -(window or 291) :].float() for x in (k, v))
    expected, _ = modeling("gemma4").eager_attention_forward(
        layer, q[None, :, None].float(), *recent, None, scaling=1.0
    )
    assert_near(gqa_decode_attn(q, k, v, window=window), expected[0, 0])


@gemma
def test_the_mean_of_heads_is_exact_only_if_they_are_equal():
    entry = entry_of("paged_attention", "gqa_decode_attn")
    q, k, v = entry.example()
    check(entry, (q, k, v, 1.0, None, 4))
    assert relative_error(gqa_decode_attn(q, k, v, mean_heads=4), gqa_decode_attn(q, k, v)) > 0.5
    k, v = (x[:2].repeat_interleave(4, 0) for x in (k, v))
    assert_near(gqa_decode_attn(q, k, v, mean_heads=4), gqa_decode_attn(q, k, v), 1e-3)


@glm
def test_token_by_token_it_is_glms_attention():
    sizes = {"hidden_size": 203, "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 20}
    config = transformers.Glm4MoeConfig(
        **sizes, num_hidden_layers=1, intermediate_size=8, vocab_size=8, use_qk_norm=True, attention_bias=True
    )
    model = randomised(transformers.Glm4MoeModel(config))
    layer, tokens = model.layers[0].self_attn, 9
    seen = observed(model, tokens)
    projections = layer.q_proj, layer.k_proj, layer.v_proj
    weight, scale = formulas.quantise_int8(torch.cat([each.weight for each in projections]))
    deq = scale.flatten() / 20
    qbias = (torch.cat([each.bias for each in projections]) / deq).round().int()
    norm = model.layers[0].input_layernorm.weight, torch.zeros(203), torch.full([203], 20.0), torch.zeros(203)
    head_norms = layer.q_norm.weight, torch.zeros(20), layer.k_norm.weight, torch.zeros(20)
    caches = torch.full((2, 1, 128, 2, 20), torch.nan)
    for position, x in enumerate(seen["input_layernorm"][0][0].split(1)):
        turn = angles(torch.tensor([position]), 10)[:, None]
        where = inputs.indices([[0]]), inputs.indices([position + 1]), inputs.indices([position])
        o, r = attention_fusion(
            x / 2, x / 2, *norm, weight.T, qbias, deq, *head_norms, turn.cos(), turn.sin(), *caches, *where
        )
        assert torch.equal(r, x)
        assert relative_error(o.flatten(), seen["self_attn.o_proj"][0][0, position]) < 0.03


@pytest.mark.parametrize(
    ("name", "arguments_of"),
    [
        ("attention", lambda length: _attention.arguments([length] * (1 + length % 3))),
        ("incre_flash_attention", lambda length: _attention.head_major(_attention.arguments([length, 3]))),
        ("incre_flash_attention_gqa_antiquant", lambda length: _antiquant.arguments([length, 3], 1 + length % 3)),
        ("page_attention_quant", lambda length: _page_attention_quant.arguments([length, 3], 1 + length % 3)),
        ("gqa_decode_attn", lambda length: (inputs.normal(16, 20) / 4, *inputs.normal(2, 8, length, 20))),
        ("attention_pre_quant", lambda length: (*_attention_pre_quant.arguments(length), 1e-5, 2)),
        ("attention_fusion", lambda length: _attention_fusion.arguments([length] * (1 + length % 3))),
    ],
)
def test_any_length_only_launches(name, arguments_of):
    assert_lengths_only_launch(entry_of("paged_attention", name), arguments_of)


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("attention", 3),
        ("incre_flash_attention", 3),
        ("incre_flash_attention_gqa_antiquant", 5),
        ("page_attention_quant", 6),
        ("attention_fusion", 17),
    ],
)
def test_what_is_not_in_the_cache_is_refused(name, table):
    entry = entry_of("paged_attention", name)
    arguments = entry.example()
    pages, lengths = arguments[table : table + 2]
    cases = [
        (table, pages + 99, "page in the block table"),
        (table + 1, with_last(lengths, 257), "page in the block table"),
        (table + 1, with_last(lengths, 10**6), "past the end"),
        (table + 1, with_last(lengths, -1), "negative"),
        (table + 1, lengths[1:], "'kv_len' must be"),
    ]
    assert_each_refused(entry.op, arguments, cases)


@glm
def test_a_bad_slot_leaves_the_caches_unchanged():
    arguments = _attention_fusion.example()
    cases = [(19, with_last(arguments[19], bad), "slot is outside") for bad in (-1, 128 * len(arguments[15]))]
    assert_each_refused(attention_fusion, arguments, cases)
