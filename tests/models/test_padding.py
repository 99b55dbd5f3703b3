"""Padding, packing and gaps in positions give transformers' logits at every position, those of padding included."""

import pytest
import torch
import transformers
from tiny_models import assert_close, pair, tokens

from tilewright import KernelWarning

MASKS = {
    "left": ["0000111111111111", "1111111111111111"],
    "right": ["1111100000000000", "1111111111111100"],
    "holes": ["1001101100011011", "0101010101010101"],
    "all": ["0000000000000000", "1111111111111111"],
}
POSITIONS = {"gap": [[*range(6), *range(40, 50)]], "packed": [[*range(6), 0, *range(9)], [*range(12), *range(4)]]}
CASES = [
    *({"attention_mask": torch.tensor([list(map(int, row)) for row in rows])} for rows in MASKS.values()),
    *({"position_ids": torch.tensor(rows)} for rows in POSITIONS.values()),
    {"position_ids": torch.tensor(POSITIONS["packed"]), "attention_mask": torch.ones(2, 16, dtype=torch.long)},
]


def logits_through_a_cache(model, ids, chunks, attention_mask=None, position_ids=None):
    cache, logits, end = transformers.DynamicCache(config=model.config), [], 0
    for length in chunks:
        start, end = end, end + length
        mask = None if attention_mask is None else attention_mask[:, :end]
        positions = None if position_ids is None else position_ids[:, start:end]
        logits.append(model(ids[:, start:end], attention_mask=mask, position_ids=positions, cache=cache).logits)
    return torch.cat(logits, 1)


@pytest.mark.parametrize(
    ("name", "attention"),
    [
        ("qwen3_next", "sdpa"),
        ("qwen3_5_text", "sdpa"),
        ("phi3", "sdpa"),
        ("deepseek_v2", "sdpa"),
        ("phi3", "eager"),
        pytest.param("qwen3_next", "eager", marks=pytest.mark.slow),
        pytest.param("deepseek_v2", "eager", marks=pytest.mark.slow),
    ],
)
def test_every_logit_is_the_stock_one(name, attention):
    model, stock, report = pair(name)
    for each in (model, stock):
        each.set_attn_implementation(attention)
    ids = tokens(2, 16)
    for case in CASES:
        assert_close(*(each(ids, use_cache=False, **case).logits for each in (model, stock)))
        for chunks in ([5, 4, 1, 1, 1, 3, 1], [1, 1, 1, 12, 1]):
            assert_close(*(logits_through_a_cache(each, ids, chunks, **case) for each in (model, stock)))
    assert not report.fallbacks


@pytest.mark.filterwarnings("ignore::tilewright.KernelWarning")
def test_gradients_change_no_logit():
    model, ids = pair("qwen3_5_text")[0], tokens(2, 16)
    for case in CASES:
        with torch.enable_grad():
            expected = model(ids, use_cache=False, **case).logits.detach()
        assert_close(model(ids, use_cache=False, **case).logits, expected)


def test_a_row_that_floats_hide_reaches_every_tile():
    model, stock, _ = pair("phi3")
    for each in (model, stock):
        each.set_attn_implementation("eager")
    ids, mask = tokens(1, 600), (torch.arange(600) >= 3).long()[None]
    assert_close(*(each(ids, attention_mask=mask).logits for each in (model, stock)))


@pytest.mark.filterwarnings("ignore::tilewright.KernelWarning")
def test_a_mask_for_each_type_of_layer():
    model, stock, _ = pair("qwen3_5_text")
    ids, logits = tokens(2, 7), []
    for each in (model, stock):
        cache = each(ids[:, :6], use_cache=True).cache
        masks = {"full_attention": None, "linear_attention": torch.tensor([[0], [1]])}
        logits.append(each(ids[:, 6:], attention_mask=masks, cache=cache).logits)
    assert_close(*logits)


@pytest.mark.parametrize(
    "borders", [{"cu_seq_lens_q": torch.tensor([0, 5, 12])}, {"seq_idx": (torch.arange(12) >= 5).int()[None]}]
)
def test_stated_borders_are_left_to_transformers(borders):
    """On a CPU it has no code for them."""
    model, stock, _ = pair("qwen3_5_text")
    with pytest.raises(ValueError, match="packed sequences"):
        stock(tokens(1, 12), use_cache=False, **borders)
    with pytest.raises(ValueError, match="packed sequences"), pytest.warns(KernelWarning, match=next(iter(borders))):
        model(tokens(1, 12), use_cache=False, **borders)
