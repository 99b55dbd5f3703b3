"""A trained checkpoint. TILEWRIGHT_TEST_MODEL names another."""

import os
import re
from pathlib import Path
from pydoc_data.topics import topics

import pytest
import torch
import transformers

import pypto_gym
from pypto_gym.models import ModelError, load

SOURCE = os.environ.get("TILEWRIGHT_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")


def fetched(dtype, source=SOURCE):
    try:
        return load(source, dtype=dtype), transformers.AutoTokenizer.from_pretrained(source)
    except ModelError as error:
        if "the hub did not give it" in str(error):
            pytest.skip(str(error))
        raise


@pytest.mark.parametrize(
    "source", [SOURCE, pytest.param("HuggingFaceTB/SmolLM2-360M-Instruct", marks=pytest.mark.slow)]
)
@pytest.mark.filterwarnings("error::tilewright.KernelWarning")
def test_the_readmes_patch_gives_the_stock_tokens(source):
    stock, tokenizer = fetched(torch.float32, source)
    turn = {"role": "user", "content": "Tell me a long story about a lighthouse keeper."}
    inputs = tokenizer.apply_chat_template([turn], add_generation_prompt=True, return_tensors="pt", return_dict=True)
    options = {"do_sample": False, "max_new_tokens": 64, "min_new_tokens": 64}
    expected = stock.generate(**inputs, **options)
    del stock

    snippet = re.search(
        r"```python\n(import pypto_gym.*?)```", (Path(__file__).parents[2] / "README.md").read_text(), re.DOTALL
    )[1]
    scope = {}
    exec(re.sub(r'"HuggingFaceTB/.*?"', lambda _: repr(source), snippet), scope)
    model = scope["model"].float()
    assert torch.equal(model.generate(**inputs, **options), expected)
    assert expected.shape[1] == inputs["input_ids"].shape[1] + 64
    assert model.get_decoder().forward.report.replaced["model"] == "DecoderStack"


def reference_text(tokenizer, windows):
    """Python's language reference, in windows of 512 tokens."""
    text = "\n\n".join(topics[name] for name in ("execmodel", "objects", "compound"))
    return tokenizer(text, return_tensors="pt").input_ids[0, : windows * 512].view(windows, 1, 512)


def perplexity(model, ids):
    return float(torch.stack([model(each, labels=each, use_cache=True).loss for each in ids]).mean().exp())


@pytest.mark.parametrize("windows", [1, pytest.param(16, marks=pytest.mark.slow)])
def test_perplexity(windows):
    model, tokenizer = fetched(torch.bfloat16)
    ids = reference_text(tokenizer, windows)
    stock = perplexity(model, ids)
    pypto_gym.patch(model)
    patched = perplexity(model, ids)
    pypto_gym.patch(model, weights="int8")
    quantised = perplexity(model, ids)
    pypto_gym.patch(model, kv_cache="int8")
    small_cache = perplexity(model, ids)
    print(f"stock {stock:.3f}, patched {patched:.3f}, int8 {quantised:.3f}, int8 cache {small_cache:.3f}")
    assert small_cache != patched and small_cache == pytest.approx(stock, rel=0.01)
    assert stock < 50 and patched == pytest.approx(stock, rel=0.01)
    assert quantised == pytest.approx(stock, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(("weights", "most"), [("int8", 1.01), ("q8_0", 1.01), ("q4_k_m", 1.06), ("q4_0", 1.25)])
def test_perplexity_of_a_model_that_is_quantised_as_it_loads(weights, most):
    """llama.cpp's files of SmolLM2-135M cost 4% in Q4_K_M, and have the same values in Q8_0 and Q4_0."""
    stock, tokenizer = fetched(torch.bfloat16)
    model, ids = load(SOURCE, weights=weights), reference_text(tokenizer, 16)
    for each in (stock, model):
        pypto_gym.patch(each)
    size, actual = sum(each.nbytes for each in (*model.parameters(), *model.buffers())), perplexity(model, ids)
    print(f"{weights}: {size / 2**20:.0f} MiB, {actual:.3f}")
    assert actual < most * perplexity(stock, ids)
