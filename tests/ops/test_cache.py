import pytest
import torch
from operator_checks import assert_near, assert_refused, entry_of, modeling, no_recording, replaced

from pypto_gym._checking import check, same_bits
from pypto_gym.ops._plain import inputs
from pypto_gym.ops.cache import _gather, _qkv_rms_norm_rope_cache, gather_pa_kv_cache, qkv_rms_norm_rope_cache

pytestmark = pytest.mark.model("experimental/vector")
GATHER, WRITE = entry_of("cache", "GatherPaKvCache"), entry_of("cache", "QkvRmsNormRopeCache")


@pytest.mark.parametrize("summed", [True, False])
def test_gathering_keeps_every_bit(summed):
    k_cache, v_cache, table, starts, offsets = GATHER.example()
    for cache in (k_cache, v_cache):
        cache.view(torch.int16).random_(-(2**15), 2**15)
    results = gather_pa_kv_cache(k_cache, v_cache, table, starts if summed else starts.diff(), offsets)
    for cache, rows in zip((k_cache, v_cache), results):
        expected = [
            cache.view(torch.int16)[table[sequence, offsets[sequence] // 16 + j // 16], j % 16]
            for sequence, length in enumerate(starts.diff())
            for j in range(length)
        ]
        assert same_bits(rows, torch.stack(expected))


def test_gathering_refuses_what_is_not_in_the_cache():
    _, _, table, starts, offsets = arguments = GATHER.example()
    for index, value, message in [
        (2, torch.full_like(table, 99), "page in the block table"),
        (2, torch.full_like(table, -1), "page in the block table"),
        (3, inputs.indices([0, 20, 10, 30, 40]), "must not decrease"),
        (3, inputs.indices([0, 60, 60, 60, 60]), "past the end"),
        (3, starts[:2], "prefix sums"),
        (4, offsets - 1, "offset is negative"),
    ]:
        assert_refused(gather_pa_kv_cache, replaced(arguments, index, value), message)
    assert_refused(gather_pa_kv_cache, (*arguments, 57), "end at the number of rows")


def test_written_keys_are_qwen3s():
    qwen3 = modeling("qwen3")
    qkv, gamma_q, gamma_k, cos, sin, slot, k_scale, _, k_cache, _ = arguments = WRITE.example()
    q = qkv_rms_norm_rope_cache(*arguments)
    normed = []
    for x, gamma in zip(qkv.double().view(37, 7, 48).split([3, 2, 2], 1), (gamma_q, gamma_k)):
        norm = qwen3.Qwen3RMSNorm(48)
        norm.weight.data = gamma
        normed.append(norm(x))
    expected_q, expected_k = qwen3.apply_rotary_pos_emb(*normed, cos, sin)
    assert_near(q, expected_q.flatten(1))
    stored = k_cache.transpose(1, 2).reshape(-1, 2, 48)[slot]
    assert (stored - (expected_k / k_scale).clamp(-128, 127)).abs().max() <= 0.501


def test_other_rows_stay_as_they_were():
    arguments = WRITE.example()
    slot, before = arguments[5], [cache.clone() for cache in arguments[8:]]
    qkv_rms_norm_rope_cache(*arguments)
    for old, new in zip(before, arguments[8:]):
        changed = (old != new).transpose(1, 2).flatten(2).any(2).flatten().nonzero()[:, 0]
        assert changed.tolist() == sorted(slot.tolist())


@pytest.mark.parametrize("bad", [-1, 19 * 16])
def test_a_bad_last_slot_leaves_the_caches_unchanged(bad):
    arguments = WRITE.example()
    arguments[5][-1] = bad
    assert_refused(qkv_rms_norm_rope_cache, arguments, "slot is outside")


def test_any_length_only_launches():
    for entry in (GATHER, WRITE):
        entry.op(*entry.example())
    with no_recording():
        for length in (0, 1, 16, 17, 300):
            check(GATHER, _gather.arguments([length, 3], [0, 40], 16, (2, 19), (1, 7)))
            check(WRITE, _qkv_rms_norm_rope_cache.arguments(length, 3, 2, 48, length // 16 + 1, 16))
