"""A trained checkpoint. TILEWRIGHT_TEST_MODEL names another."""

import os
from pydoc_data.topics import topics

import pytest
import torch
import transformers

import pypto_gym
from pypto_gym.models import ModelError, load

SOURCE = os.environ.get("TILEWRIGHT_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")


def fetched(dtype):
    try:
        return load(SOURCE, dtype=dtype), transformers.AutoTokenizer.from_pretrained(SOURCE)
    except ModelError as error:
        if "the hub did not give it" in str(error):
            pytest.skip(str(error))
        raise


def test_greedy_tokens_are_the_stock_ones():
    model, tokenizer = fetched(torch.float32)
    turn = {"role": "user", "content": "Tell me a long story about a lighthouse keeper."}
    inputs = tokenizer.apply_chat_template([turn], add_generation_prompt=True, return_tensors="pt", return_dict=True)
    options = {"do_sample": False, "max_new_tokens": 64, "min_new_tokens": 64}
    expected = model.generate(**inputs, **options)
    report = pypto_gym.patch(model)
    assert torch.equal(model.generate(**inputs, **options), expected)
    assert expected.shape[1] == inputs["input_ids"].shape[1] + 64 and not report.fallbacks


@pytest.mark.parametrize("windows", [1, pytest.param(16, marks=pytest.mark.slow)])
def test_perplexity(windows):
    """On Python's language reference, in windows of 512 tokens."""
    model, tokenizer = fetched(torch.bfloat16)
    text = "\n\n".join(topics[name] for name in ("execmodel", "objects", "compound"))
    ids = tokenizer(text, return_tensors="pt").input_ids[0, : windows * 512].view(windows, 1, 512)

    def perplexity():
        return float(torch.stack([model(each, labels=each).loss for each in ids]).mean().exp())

    stock = perplexity()
    pypto_gym.patch(model)
    patched = perplexity()
    pypto_gym.patch(model, weights="int8")
    quantised = perplexity()
    print(f"stock {stock:.3f}, patched {patched:.3f}, int8 {quantised:.3f}")
    assert stock < 50 and patched == pytest.approx(stock, rel=0.01)
    assert quantised == pytest.approx(stock, rel=0.03)
