from functools import partial

import pytest
import torch
import transformers
from operator_checks import (
    angles,
    assert_each_refused,
    assert_lengths_only_launch,
    assert_near,
    entry_of,
    modeling,
    observed,
    one_page,
    randomised,
    relative_error,
    with_last,
)

from pypto_gym.ops import deepseek_v4 as ops
from pypto_gym.ops._plain import formulas, inputs, prologs
from pypto_gym.ops.deepseek_v4 import _compressor, _sink_attention

pytestmark = pytest.mark.model("deepseek_v4")
TOKENS, WINDOW, ROPE = 43, 9, 12
RATIOS = {"compressed_sparse_attention": 4, "heavily_compressed_attention": 10}


def config_of(layer_type):
    return transformers.DeepseekV4Config(
        vocab_size=8,
        num_hidden_layers=1,
        layer_types=[layer_type],
        mlp_layer_types=["moe"],
        n_routed_experts=2,
        num_experts_per_tok=1,
        moe_intermediate_size=8,
        o_groups=1,
        hidden_size=204,
        q_lora_rank=75,
        num_attention_heads=3,
        head_dim=48,
        o_lora_rank=8,
        index_n_heads=5,
        index_head_dim=32,
        index_topk=4,
        compress_rates=RATIOS,
        sliding_window=WINDOW,
        partial_rotary_factor=ROPE / 48,
    )


def tables(positions, theta):
    turn = angles(positions, ROPE, theta).repeat_interleave(2, 1)
    return turn.cos(), turn.sin()


class Layer:
    """The attention of a small model, and what `mla_prolog_v4` makes of its input."""

    def __init__(self, layer_type):
        model = randomised(transformers.DeepseekV4Model(config_of(layer_type)))
        self.module = attention = model.layers[0].self_attn
        self.seen = observed(model, TOKENS)
        self.x = self.seen["self_attn.kv_proj"][0][0]
        self.tables = tables(torch.arange(TOKENS), 160000.0 if layer_type in RATIOS else 10000.0)
        self.weights = [each.weight.T for each in (attention.q_a_proj, attention.q_b_proj, attention.kv_proj)]
        self.gains = attention.q_a_norm.weight, attention.kv_norm.weight
        self.q, self.kv, self.qr = ops.mla_prolog_v4(self.x, *self.weights, *self.gains, *self.tables)
        self.ori_kv, self.table = one_page(self.kv)
        self.kv_len, self.cu_q = inputs.indices([TOKENS]), inputs.indices([0, TOKENS])

    def compressed(self, module, chunks=(TOKENS,), hadamard=None):
        """The entries of a compressor or an indexer, with the tokens cut into calls."""
        ratio, channels = module.position_bias.shape
        parameters = module.kv_proj.weight, module.gate_proj.weight, module.position_bias, module.kv_norm.weight
        states, start, entries = torch.full((2, 1, TOKENS, channels), torch.nan), 0, []
        for x in self.x.split(chunks):
            turns = tables((start // ratio + torch.arange(min(len(x), len(x) // ratio + 1))) * ratio, 160000.0)
            where = inputs.indices([start]), *states, self.table, self.table
            made = ops.compressor(x[None], *parameters, *where, *turns, hadamard)
            entries.append(made[: (start + len(x)) // ratio - start // ratio])
            start += len(x)
        return torch.cat(entries)

    def assert_is_the_models(self, out):
        cos, sin = (table[:, None, ::2] for table in self.tables)
        out[..., -ROPE:] = formulas.rotate(out[..., -ROPE:], cos, -sin, "pair")
        assert_near(out, self.seen["self_attn.o_a_proj"][0].view_as(out), 5e-5)


def test_a_window_layer_is_the_models():
    layer = Layer("sliding_attention")
    given = layer.q, layer.module.sinks, layer.ori_kv, layer.table, layer.kv_len, layer.cu_q
    layer.assert_is_the_models(ops.win_attention(*given, window=WINDOW))


@pytest.mark.parametrize("chunks", [[TOKENS], [1] * TOKENS, [3, 4, 17, 2, 17]], ids=len)
def test_a_heavily_compressed_layer_is_the_models_however_it_is_cut(chunks):
    layer = Layer("heavily_compressed_attention")
    cmp_kv, _ = one_page(layer.compressed(layer.module.compressor, chunks))
    given = layer.q, layer.module.sinks, layer.ori_kv, cmp_kv, layer.table, layer.table, layer.kv_len
    layer.assert_is_the_models(ops.compress_flash_attention(*given, window=WINDOW, ratio=10))


@pytest.mark.parametrize("chunks", [[TOKENS], [1] * TOKENS, [3, 4, 17, 2, 17]], ids=len)
def test_a_sparse_layer_is_the_models_however_it_is_cut(chunks):
    layer = Layer("compressed_sparse_attention")
    cmp_kv, _ = one_page(layer.compressed(layer.module.compressor, chunks))
    idx = layer.seen["self_attn.compressor.indexer"][-1][0]
    given = layer.q, layer.module.sinks, layer.ori_kv, cmp_kv, layer.table, layer.table, layer.kv_len, layer.cu_q
    layer.assert_is_the_models(ops.sparse_compress_flash_attention(*given, idx, window=WINDOW))


def test_int8_queries_and_the_indexers_scores_are_nearly_the_models():
    layer = Layer("compressed_sparse_attention")
    indexer, hadamard = layer.module.compressor.indexer, prologs.hadamard(32, torch.float32)
    w_qa, w_qb, w_kv = layer.weights
    w_qb, scale = formulas.quantise_int8(w_qb.T)
    q, kv, qr8, sq = ops.mla_prolog_quant_v4(layer.x, w_qa, w_qb.T, w_kv, *layer.gains, *layer.tables, scale)
    assert relative_error(q, layer.q) < 0.02 and relative_error(qr8 * sq, layer.qr) < 0.01
    assert_near(kv, layer.kv, 1e-6)

    w_q, scale = formulas.quantise_int8(indexer.q_b_proj.weight)
    w_weights = indexer.scorer.weights_proj.weight.T
    q, weights, q_scale = ops.lightning_indexer_prolog_quant_v4(
        qr8, sq, w_q.T, scale, layer.x, w_weights, *layer.tables, hadamard
    )
    products = q.view(TOKENS, 5, 32).float() @ layer.compressed(indexer, hadamard=hadamard).T
    scores = (products.relu() * (weights.float() * q_scale)[..., None]).sum(1)
    assert relative_error(scores, layer.seen["self_attn.compressor.indexer.scorer"][-1][0, :, : TOKENS // 4]) < 0.02


def test_the_mix_of_streams_is_the_models():
    module = randomised(modeling("deepseek_v4").DeepseekV4HyperConnection(config_of("sliding_attention")))
    x = torch.randn(37, 4, 204)
    post, mixing, y = module(x[None])
    for ours, theirs in zip(ops.hc_pre(x, module.fn, module.scale, module.base), (y, post, mixing)):
        assert_near(ours, theirs[0], 1e-5)


def test_pages_behind_the_window_may_be_freed():
    q, sinks, cache, table, *rest = _sink_attention.arguments("win_attention", [3], [701])
    expected = ops.win_attention(q, sinks, cache, table, *rest)
    table[0, : (701 - 3 - 36) // 24] = -1
    assert torch.equal(ops.win_attention(q, sinks, cache, table, *rest), expected)


@pytest.mark.parametrize(
    "name", ["mla_prolog_v4", "mla_prolog_quant_v4", "lightning_indexer_prolog_quant_v4", "compressor", "hc_pre"]
)
def test_any_length_only_launches(name):
    entry = entry_of("deepseek_v4", name)
    assert_lengths_only_launch(entry, entry.example.__wrapped__)


@pytest.mark.parametrize("name", ["win_attention", "compress_flash_attention", "sparse_compress_flash_attention"])
def test_any_length_only_launches_attention(name):
    arguments = partial(_sink_attention.arguments, name)
    assert_lengths_only_launch(
        entry_of("deepseek_v4", name), lambda n: arguments([min(n, 20)] * 2, [n, n + 30], kept=n)
    )


def test_a_refused_call_leaves_the_states_unchanged():
    arguments = _compressor.example()
    starts, gate_table = arguments[5], arguments[9]
    cases = [
        (5, with_last(starts, -1), "negative"),
        (5, with_last(starts, 34), "past the end"),
        (5, with_last(starts, 14), "page in the block table"),
        (9, gate_table + 99, "page in the block table"),
        (10, arguments[10][1:], "must"),
    ]
    assert_each_refused(ops.compressor, arguments, cases)


def test_attention_refuses_what_is_not_in_the_caches():
    arguments = entry_of("deepseek_v4", "sparse_compress_flash_attention").example()
    ori_table, cmp_table, kv_len, cu_q, idx = arguments[4:9]
    cases = [
        (4, ori_table + 99, "page in the block table"),
        (5, cmp_table + 99, "page in the block table"),
        (6, with_last(kv_len, 9999), "past the end"),
        (7, cu_q[[0, 3, 2, 3, 4]], "must not decrease"),
        (8, with_last(idx, 9999), "index is out of range"),
    ]
    assert_each_refused(ops.sparse_compress_flash_attention, arguments, cases)
