import itertools

import pytest
import torch
import torch.nn.functional as F
from operator_checks import (
    assert_backward,
    assert_each_refused,
    assert_gradients,
    assert_lengths_only_launch,
    assert_near,
    entry_of,
    replaced,
    widened,
    with_last,
)

from pypto_gym.ops._plain import inputs
from pypto_gym.ops.dense_attention import (
    _flash_attention_mha,
    _flash_attention_score,
    attn_softmax,
    flash_attention_mha,
    flash_attention_score,
    pfa_flash_attention,
)
from pypto_gym.ops.sparse_attention import _bsa, bsa, bsa_grad

transformer_ops = pytest.mark.model("experimental/ops_transformer")
attention_ops = pytest.mark.model("experimental/attention")


def sdpa(q, k, v, mask=None, scale=None):
    return F.scaled_dot_product_attention(q.float(), k.float(), v.float(), mask, scale=scale, enable_gqa=True)


def packed_sdpa(q, k, v, cu_q, cu_k, heads):
    sequence_of_query, sequence_of_key = (torch.repeat_interleave(cu.diff()) for cu in (cu_q, cu_k))
    by_head = (x.unflatten(1, (heads, -1)).transpose(0, 1) for x in (q, k, v))
    return sdpa(*by_head, sequence_of_query[:, None] == sequence_of_key).transpose(0, 1).flatten(1)


@transformer_ops
def test_packed_attention_and_its_backward_are_pytorchs():
    arguments = widened(_flash_attention_mha.example())
    assert_near(flash_attention_mha(*arguments)[0], packed_sdpa(*arguments), 2e-5)
    assert_gradients(flash_attention_mha, packed_sdpa, arguments, [0, 1, 2], 5e-5)


@transformer_ops
@pytest.mark.parametrize("pse_type", [0, 1])
def test_a_mask_and_a_bias_are_pytorchs(pse_type):
    def oracle(q, k, v, mask, pse, *_):
        return sdpa(q, k, v, (pse * (0.3 if pse_type else 1)).masked_fill(mask, -torch.inf), 0.3)

    q, k, v, mask, pse = widened(_flash_attention_score.example()[:5])
    arguments = q, k, v, mask, pse, None, 1.0, 0.3, pse_type
    o, row_max, row_sum = flash_attention_score(*arguments)
    assert_near(o, oracle(*arguments), 2e-5)
    scores = q @ k.repeat_interleave(2, 1).mT * 0.3 + pse * (0.3 if pse_type else 1)
    assert_near((row_max + row_sum.log())[..., 0], scores.masked_fill(mask, -torch.inf).logsumexp(-1), 1e-6)
    assert_gradients(flash_attention_score, oracle, arguments, [0, 1, 2, 4], 5e-5)


@transformer_ops
def test_the_backward_of_dropout_is_autograds():
    def oracle(q, k, v, mask, pse, drop, keep_prob, scale, _):
        k, v = (x.float().repeat_interleave(2, 1) for x in (k, v))
        weights = ((q.float() @ k.mT + pse) * scale).masked_fill(mask, -torch.inf).softmax(-1)
        return (weights * drop / keep_prob @ v).to(q.dtype)

    assert_gradients(flash_attention_score, oracle, _flash_attention_score.arguments(203, 291), [0, 1, 2], 3e-2)


@transformer_ops
def test_hidden_rows_give_zeros_and_a_hidden_first_tile_is_harmless():
    arguments = _flash_attention_score.example()
    o, _, _ = flash_attention_score(*arguments)
    assert arguments[3][7].all() and not o[:, :, 7].any()
    assert arguments[3][9, :256].all() and o[:, :, 9].isfinite().all() and o[:, :, 9].any()


@attention_ops
def test_two_queries_of_five_keys_are_the_last_two():
    q, k = torch.zeros(1, 4, 2, 20).bfloat16(), inputs.normal(1, 2, 5, 20)
    v = torch.eye(5, 20).bfloat16().repeat(1, 2, 1, 1)
    weights = pfa_flash_attention(q, k, v, True, inputs.indices([2]), inputs.indices([5]))[0, 0, :, :5]
    assert_near(weights, torch.tensor([[0.25] * 4 + [0], [0.2] * 5]))


@attention_ops
def test_prefill_and_its_backward_are_pytorchs():
    def oracle(q, k, v):
        return sdpa(q, k, v, torch.ones(203, 291, dtype=torch.bool).tril(291 - 203))

    arguments = torch.randn(2, 4, 203, 20), *torch.randn(2, 2, 2, 291, 20)
    assert_near(pfa_flash_attention(*arguments), oracle(*arguments), 2e-5)
    assert_gradients(pfa_flash_attention, oracle, arguments, [0, 1, 2], 5e-5)


@attention_ops
def test_block_sparse_attention_and_its_backward_are_pytorchs():
    def oracle(q, k, v, q_len, kv_len, blocks):
        seen = blocks.repeat_interleave(256, 2).repeat_interleave(512, 3)[..., :291, :1043]
        within = (torch.arange(291)[:, None] < q_len.view(-1, 1, 1, 1)) & (
            torch.arange(1043) < kv_len.view(-1, 1, 1, 1)
        )
        return sdpa(*(x.nan_to_num() for x in (q, k, v)), seen & within)

    arguments = widened(_bsa.example())
    assert_near(bsa(*arguments)[0], oracle(*arguments), 2e-5)
    assert_gradients(bsa, oracle, arguments, [0, 1, 2], 5e-5)
    results = bsa(*arguments)
    assert_backward(lambda do, *given: bsa_grad(*given, do, *results), oracle, arguments, 3, 5e-5)


@attention_ops
def test_hidden_blocks_are_not_read():
    q, k, v, q_len, kv_len, blocks = _bsa.arguments([70], [1043])
    blocks[:] = torch.tensor([True, False, True])
    k[:, :, 512:1024], v[:, :, 512:1024] = torch.nan, torch.nan
    assert bsa(q, k, v, q_len, kv_len, blocks)[0].isfinite().all()


@pytest.mark.model("gemma4_31b_it")
def test_softmax_of_a_long_row_and_its_backward_are_pytorchs():
    def oracle(scores, scale):
        return F.softmax(scores.double() * scale, -1).float()

    arguments = torch.randn(3, 70001) * 4, 0.7
    assert_near(attn_softmax(*arguments), oracle(*arguments), 1e-4)
    assert_gradients(attn_softmax, oracle, arguments, [0], 2e-4)


def padded(length):
    lengths = inputs.indices([length, 1])
    return inputs.normal(2, 4, length, 20), *inputs.normal(2, 2, 2, length + 3, 20), True, lengths, lengths + 3


def packed(length):
    return _flash_attention_mha.arguments([length, 3], [length + 1, length])


def masked(length):
    return _flash_attention_score.arguments(length, length + 1)


@pytest.mark.parametrize(
    ("family", "name", "arguments_of"),
    [
        ("dense_attention", "attn_softmax", lambda length: (inputs.normal(5, length), 0.7)),
        ("dense_attention", "pfa_flash_attention", padded),
        ("dense_attention", "flash_attention_mha", packed),
        ("dense_attention", "flash_attention_mha_grad", lambda n: _flash_attention_mha.grad_arguments(packed(n))),
        ("dense_attention", "flash_attention_score", masked),
        ("dense_attention", "flash_attention_score_grad", lambda n: _flash_attention_score.grad_arguments(masked(n))),
        ("sparse_attention", "BSA", lambda length: _bsa.arguments([length, 1], [2 * length, 5])),
    ],
)
def test_any_length_only_launches(family, name, arguments_of):
    assert_lengths_only_launch(entry_of(family, name), arguments_of)


def test_bad_lengths_are_refused():
    q, k, _, cu_q, cu_k, _ = arguments = _flash_attention_mha.example()
    cases = [
        (3, cu_q[[0, 3, 2, 3, 4, 5]], "must not decrease"),
        (4, with_last(cu_k, len(k) + 1), "end at the number of rows"),
        (1, k[:, :40], "'k' must be"),
        (5, 7, "multiple of 'num_heads'"),
    ]
    assert_each_refused(flash_attention_mha, arguments, cases)
    cases = [(index, inputs.indices([1, bad]), "length") for index, bad in itertools.product([4, 5], [-1, 99])]
    assert_each_refused(pfa_flash_attention, padded(37), [*cases, (0, inputs.normal(2, 3, 37, 20), "multiple")])
    arguments = _bsa.example()
    assert_each_refused(bsa, arguments, [(5, arguments[5][..., :2], "'block_mask' must be")])
    assert_each_refused(flash_attention_score, replaced(masked(5), 5, None), [(6, 0.5, "needs 'drop'")])
