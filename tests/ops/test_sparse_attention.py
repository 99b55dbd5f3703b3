import pytest
import torch
import torch.nn.functional as F
from operator_checks import (
    assert_each_refused,
    assert_gradients,
    assert_lengths_only_launch,
    assert_near,
    entry_of,
    with_last,
)

from pypto_gym.ops import sparse_attention as ops
from pypto_gym.ops._plain import inputs
from pypto_gym.ops.sparse_attention import _indexer, _quantised, _tnd

pytestmark = pytest.mark.model("deepseek_v32_exp", "experimental/ops_transformer")
E4M3 = torch.float8_e4m3fn
STORAGE = [
    ("sparse_flash_attention_quant", torch.int8, False),
    ("sparse_attention_antiquant_kv_split", E4M3, False),
    ("sparse_attention_antiquant", torch.int8, True),
    ("sparse_attention_antiquant_fp8", E4M3, True),
]


@pytest.mark.parametrize(("name", "code", "packed"), STORAGE)
def test_each_storage_is_pytorchs_attention_under_a_mask(name, code, packed):
    lengths = [666, 15]
    q_nope, q_rope, codes, ropes, scales, *rest = _quantised.arguments(code, False, lengths)
    idx, table, _, scale, page_size = rest
    fields = [codes, ropes, scales]
    if packed:
        padding = torch.zeros(len(codes), 16 if code == E4M3 else 0, dtype=torch.uint8)
        fields = [torch.cat([*(each.view(torch.uint8) for each in fields), padding], 1)]
    out = getattr(ops, name)(q_nope, q_rope, *fields, *rest)

    latents = (codes.float() * scales.repeat_interleave(128, 1)).bfloat16()
    for token, q in enumerate(torch.cat([q_nope, q_rope], 1).float().split(5)):
        keys = torch.cat([latents, ropes], 1).unflatten(0, (-1, page_size))[table[token // 2]].flatten(0, 1)
        keys = keys[: lengths[token // 2]].float()
        seen = torch.isin(torch.arange(len(keys)), idx[token])
        assert_near(out[token], F.scaled_dot_product_attention(q, keys, keys[:, :256], seen[None], scale=scale))


def gathering(q_nope, q_rope, ckv, k_rope, idx, q_ends, kv_ends, scale):
    """The examples' lists have no entries that the causal rule would cut."""
    rows = idx[:, 0].long()
    keys = torch.cat([ckv, k_rope], -1)[:, 0][rows]
    queries, listed = torch.cat([q_nope, q_rope], -1), (rows >= 0)[:, None]
    return F.scaled_dot_product_attention(queries, keys, keys[..., : ckv.shape[-1]], listed, scale=scale)


def test_a_repeated_row_counts_each_time_forward_and_backward():
    *floats, idx, q_ends, kv_ends, scale = _tnd.arguments()
    idx[0, 0, :40] = 7
    arguments = *(x.float() for x in floats), idx, q_ends, kv_ends, scale
    assert_near(ops.sparse_attention_tnd(*arguments)[0], gathering(*arguments), 2e-5)
    assert_gradients(ops.sparse_attention_tnd, gathering, arguments, range(4), 1e-4)


def test_a_token_reads_no_more_entries_than_it_has_keys():
    *floats, idx, q_ends, kv_ends, scale = _tnd.arguments([3], [5], holes=0)
    expected = ops.sparse_attention_tnd(*floats, idx, q_ends, kv_ends, scale)
    filled = ops.sparse_attention_tnd(*floats, idx.where(idx >= 0, 10**6), q_ends, kv_ends, scale)
    assert all(map(torch.equal, filled, expected))


def test_the_indexer_is_pytorchs_top_k():
    q, k, w = _indexer.example()
    scores = (torch.einsum("bsnd,blnd->bnsl", q.double(), k.double()).relu() * w).transpose(1, 2)
    idx = ops.lightning_indexer(q, k, w).long()
    assert_near(scores.gather(-1, idx).float(), scores.topk(8).values, 1e-6)
    assert torch.equal(ops.lightning_indexer(q, k, torch.zeros_like(w)), torch.arange(8).int().expand(2, 19, 3, 8))


@pytest.mark.parametrize(("name", "code", "packed"), STORAGE)
def test_any_length_only_launches_attention(name, code, packed):
    def arguments_of(length):
        return _quantised.arguments(code, packed, [length] * (1 + length % 3), kept=length)

    assert_lengths_only_launch(entry_of("sparse_attention", name), arguments_of)


def heads_of(length):
    return inputs.normal(2, length, 3, 44), inputs.normal(2, length + 1, 3, 44), inputs.normal(2, 3, length, 1)


def packed_of(length):
    return _tnd.arguments([min(length, 20), 1], [length + 9, 5], kept=length + 9)


@pytest.mark.parametrize(
    ("name", "arguments_of"),
    [
        ("lightning_indexer_quant", lambda length: _indexer.quant_arguments([length] * (1 + length % 3))),
        ("lightning_indexer", heads_of),
        ("sparse_attention_tnd", packed_of),
        ("sparse_attention_grad_tnd", lambda length: _tnd.with_results(packed_of(length))),
    ],
)
def test_any_length_only_launches(name, arguments_of):
    assert_lengths_only_launch(entry_of("sparse_attention", name), arguments_of)


def test_what_is_not_in_the_cache_is_refused():
    *_, idx, table, lengths, _, _ = arguments = entry_of("sparse_attention", "sparse_attention_antiquant").example()
    cases = [
        (3, torch.full_like(idx, 15), "index is out of range"),
        (3, torch.full_like(idx, -2), "index is out of range"),
        (4, table + 99, "page in the block table"),
        (5, with_last(lengths, 10**6), "past the end"),
        (2, arguments[2][:, :-4], "must have at least"),
    ]
    assert_each_refused(ops.sparse_attention_antiquant, arguments, cases)

    *_, idx, q_ends, kv_ends, _ = arguments = _tnd.arguments()
    cases = [
        (4, torch.full_like(idx, 445), "index is out of range"),
        (5, q_ends[[2, 1, 2, 3]], "must not decrease"),
        (6, kv_ends + 1, "end at the number of rows"),
    ]
    assert_each_refused(ops.sparse_attention_tnd, arguments, cases)

    arguments = _indexer.quant_arguments()
    cases = [(5, arguments[5] + 99, "page in the block table"), (6, with_last(arguments[6], 999), "past the end")]
    assert_each_refused(ops.lightning_indexer_quant, arguments, cases)
