"""Latent attention and the indexer, put together as DeepSeek's models use them."""

from functools import partial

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
    observed,
    one_page,
    randomised,
    relative_error,
    with_last,
)

from pypto_gym.ops import mla
from pypto_gym.ops._plain import formulas, hif8, inputs, prologs
from pypto_gym.ops.mla import _decode, _prolog_fp8
from pypto_gym.ops.sparse_attention import lightning_indexer_quant, sparse_flash_attention_quant

TOKENS, HEADS, NOPE, ROPE, VALUE, RANK = 37, 3, 22, 12, 19, 44


class Layer:
    """The attention of a small model, with its weights as the prologs take them."""

    def __init__(self, kind, **more):
        config = kind.config_class(
            vocab_size=8,
            intermediate_size=8,
            num_hidden_layers=1,
            first_k_dense_replace=1,
            hidden_size=192,
            num_attention_heads=HEADS,
            num_key_value_heads=HEADS,
            q_lora_rank=128,
            kv_lora_rank=RANK,
            qk_nope_head_dim=NOPE,
            qk_rope_head_dim=ROPE,
            v_head_dim=VALUE,
            **more,
        )
        model = randomised(kind(config))
        self.module = attention = model.layers[0].self_attn
        self.seen = observed(model, TOKENS)
        self.x, self.expected = self.seen["input_layernorm"][1][0], self.seen["self_attn.o_proj"][0][0]
        self.w_uk, self.w_uv = attention.kv_b_proj.weight.view(HEADS, -1, RANK).split([NOPE, VALUE], 1)
        self.w_dq, self.w_uq = attention.q_a_proj.weight.T, attention.q_b_proj.weight.T
        self.w_dkv = attention.kv_a_proj_with_mqa.weight.T
        self.gains = attention.q_a_layernorm.weight, attention.kv_a_layernorm.weight
        self.turn = angles(torch.arange(TOKENS), ROPE)
        self.tables = self.turn.cos().repeat(1, 2), self.turn.sin().repeat(1, 2)

    def expanded(self, out):
        return torch.einsum("tnc,nvc->tnv", out.float(), self.w_uv).flatten(1)

    def attend(self, q_nope, q_rope, ckv, k_rope):
        q, k = torch.cat([q_nope, q_rope], -1).transpose(0, 1), torch.cat([ckv, k_rope], -1)
        out = F.scaled_dot_product_attention(q, k[None], ckv[None], is_causal=True, scale=self.module.scaling)
        return self.expanded(out.transpose(0, 1))


def empty_cache(width, dtype=torch.float32):
    return prologs.unused_cache(1, TOKENS, width, dtype)


def int8_columns(linear):
    codes, scale = formulas.quantise_int8(linear.weight)
    return codes.T, scale


@pytest.mark.model("deepseek_v2_lite_chat")
def test_keys_and_values_are_deepseek_v2s():
    layer = Layer(transformers.DeepseekV2Model)
    cos, sin = (table.repeat_interleave(2, 1) for table in (layer.turn.cos(), layer.turn.sin()))
    w_kvb = layer.module.kv_b_proj.weight.T
    ckv, k_rope, k_nope, v = mla.mla_kv_prolog(layer.x, layer.w_dkv, layer.gains[1], cos, sin, w_kvb, NOPE, VALUE)
    assert_near(ckv, layer.seen["self_attn.kv_a_layernorm"][1].view_as(ckv), 1e-5)
    q = layer.seen["self_attn.q_b_proj"][1].view(TOKENS, HEADS, -1).clone()
    torch.view_as_complex(turned := q[..., NOPE:].unflatten(-1, (-1, 2)).contiguous()).mul_(
        (1j * layer.turn[:, None]).exp()
    )
    q[..., NOPE:] = turned.flatten(-2)
    k = torch.cat([k_nope, k_rope[:, None].expand(-1, HEADS, -1)], -1)
    o = F.scaled_dot_product_attention(*(x.transpose(0, 1) for x in (q, k, v)), is_causal=True)
    assert_near(o.transpose(0, 1).flatten(1), layer.expected, 2e-5)


@pytest.mark.model("experimental/ops_transformer", "experimental/attention")
def test_absorbed_attention_is_deepseek_v2s():
    layer = Layer(transformers.DeepseekV2Model)
    w_uq = torch.cat([part.flatten(1) for part in layer.w_uq.unflatten(1, (HEADS, -1)).split([NOPE, ROPE], 2)], 1)
    weights = layer.w_dq, w_uq, layer.w_uk, layer.w_dkv
    q_nope, q_rope, ckv, k_rope = results = mla.mla_prolog(layer.x, *weights, *layer.gains, *layer.tables, 1e-6)
    assert_near(layer.attend(*results), layer.expected, 2e-5)
    last = q_nope[None, -1:], q_rope[None, -1:], ckv[None, None], k_rope[None, None]
    out = mla.incre_flash_attention_mla(*last, one_page(ckv)[1], inputs.indices([TOKENS]), layer.module.scaling)
    assert_near(layer.expanded(out[0]), layer.expected[-1:], 2e-5)


@pytest.mark.model("deepseek_v32_exp")
def test_the_quantised_operators_are_nearly_deepseek_v3_2s():
    layer = Layer(transformers.DeepseekV32Model, index_n_heads=5, index_head_dim=32, index_topk=12)
    indexer, (w_uq, w_uq_scale) = layer.module.indexer, int8_columns(layer.module.q_b_proj)
    caches = empty_cache(RANK, torch.int8), empty_cache(ROPE), empty_cache(4)
    index_caches = empty_cache(32, torch.int8), empty_cache(1, torch.float16)
    _, _, q_nope, q_rope, q, q_scale, weights = mla.mla_indexer_prolog_quant(
        *(layer.x, layer.w_dq, w_uq, layer.w_uk, layer.w_dkv, *layer.gains, *layer.tables, w_uq_scale),
        *(torch.arange(TOKENS), *caches, *int8_columns(indexer.wq_b), indexer.wk.weight.T),
        *(indexer.weights_proj.weight.T, indexer.k_norm.weight, indexer.k_norm.bias, prologs.hadamard(32)),
        *(*index_caches, 1e-6),
    )
    where = inputs.indices([[0]]), inputs.indices([TOKENS])
    ours = lightning_indexer_quant(q, q_scale, *index_caches, weights, *where, 12)[:, 0]
    theirs = layer.seen["self_attn.indexer"][-1][0].int()
    theirs = theirs.where(theirs <= torch.arange(TOKENS)[:, None], -1).sort(descending=True).values
    assert torch.equal(ours < 0, theirs < 0)
    assert (ours[24:, :, None] == theirs[24:, None]).any(2).float().mean() > 0.95

    rows = (cache.flatten(0, 2) for cache in caches)
    out = sparse_flash_attention_quant(q_nope, q_rope, *rows, theirs, *where, layer.module.scaling, TOKENS)
    assert relative_error(layer.expanded(out), layer.expected) < 0.02


@pytest.mark.model("experimental/ops_transformer")
@pytest.mark.parametrize(
    ("op", "form"),
    [(mla.mla_prolog_quant_hifp8_v3, _prolog_fp8.HIF8), (mla.mla_prolog_mxfp_quant_v3, _prolog_fp8.MXFP8)],
)
def test_the_fp8_prologs_are_nearly_deepseek_v3_2s(op, form):
    layer = Layer(transformers.DeepseekV32Model, index_n_heads=1, index_head_dim=32, index_topk=TOKENS)
    (w_dq, w_uq, w_dkv), scales = zip(*map(form.quantise, (layer.w_dq, layer.w_uq, layer.w_dkv)))
    caches = empty_cache(RANK), empty_cache(ROPE)
    given = layer.x, w_dq, w_uq, layer.w_uk, w_dkv, *layer.gains, *layer.tables, *scales, torch.arange(TOKENS)
    queries = op(*given, *caches, 1e-6)
    # Scaled to 32768, HiF8 keeps one bit of mantissa.
    allowed = 0.3 if form is _prolog_fp8.HIF8 else 0.1
    assert relative_error(layer.attend(*queries, *(cache.flatten(0, 2) for cache in caches)), layer.expected) < allowed


def test_the_references_hif8_has_the_published_values():
    published = {0x01: 2**-22, 0x07: 2**-16, 0x7E: 2**-15, 0x18: 0.5, 0x08: 1, 0x09: 1.125, 0x10: 2, 0x20: 4}
    published |= {0x40: 16, 0x6E: 32768, 0x88: -1}
    codes, values = torch.tensor(list(published), dtype=torch.uint8), torch.tensor(list(published.values()))
    assert torch.equal(hif8.decode(codes), values) and torch.equal(hif8.encode(values), codes)
    assert hif8.encode(torch.tensor([1.0625, 1e9, -1e-30])).tolist() == [0x09, 0x6E, 0x00]


WRITERS = [
    ("mla", "mla_prolog_quant", 10),
    ("mla", "mla_indexer_prolog_quant", 10),
    ("mla", "mla_prolog_quant_hifp8_v3", 12),
    ("mla", "mla_prolog_mxfp_quant_v3", 12),
    ("sparse_attention", "lightning_indexer_prolog_quant", 12),
]


@pytest.mark.parametrize(("family", "name", "slot"), WRITERS)
def test_a_bad_last_slot_leaves_the_caches_unchanged(family, name, slot):
    entry = entry_of(family, name)
    arguments = entry.example()
    assert_each_refused(entry.op, arguments, [(slot, with_last(arguments[slot], bad), "slot") for bad in (-1, 60)])


def test_a_bad_indexer_leaves_the_latent_caches_unchanged():
    arguments = entry_of("mla", "mla_indexer_prolog_quant").example()
    cases = [(index, arguments[index][1:], "must") for index in range(14, 23)]
    assert_each_refused(mla.mla_indexer_prolog_quant, arguments, cases)


def unseeded(entry):
    return entry.example.__wrapped__


@pytest.mark.parametrize(
    "entry",
    [
        *(entry_of("mla", "mla_prolog", group) for group in ("deepseek_v2_lite_chat", "experimental/ops_transformer")),
        *(entry_of(family, name) for family, name, _ in WRITERS),
    ],
    ids=lambda entry: entry.path,
)
def test_any_length_only_launches_a_prolog(entry):
    assert_lengths_only_launch(entry, unseeded(entry))


def test_any_length_only_launches_decode():
    arguments = partial(_decode.arguments, heads=5, width=76, rotary=12, page_size=24)
    assert_lengths_only_launch(entry_of("mla", "incre_flash_attention_mla"), lambda n: arguments([n, 3], 1 + n % 3))


def test_decode_refuses_what_is_not_in_the_cache():
    arguments = _decode.example()
    cases = [(4, arguments[4] + 99, "page in the block table"), (5, with_last(arguments[5], 999), "past the end")]
    assert_each_refused(mla.incre_flash_attention_mla, arguments, cases)
