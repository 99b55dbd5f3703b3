"""Each adapter against transformers' own code."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_models import MODELS, assert_close, error, left_padded, logits_in_chunks, pair, tiny, tokens, with_image

import pypto_gym
from pypto_gym.models import DecoderLayer, load
from pypto_gym.models._adapters import ADAPTERS

pytestmark = pytest.mark.filterwarnings("error::tilewright.KernelWarning")

# A prompt, steps of decoding, a continued prompt, and one more step. The windows are shorter than the first.
CHUNKS = [11, 1, 1, 1, 4, 1]
WITH_TOWERS = ["gemma3", "gemma4", "qwen2_5_vl", "qwen3_vl", "qwen3_5"]


def test_every_adapter_has_a_model_here():
    assert {type(tiny(name)).__module__.split(".")[2] for name in MODELS} == set(ADAPTERS)


@pytest.mark.parametrize("name", MODELS)
def test_prefill_and_decode_give_the_stock_logits(name):
    model, stock, report = pair(name)
    ids = tokens(1, sum(CHUNKS))
    assert_close(logits_in_chunks(model, ids, CHUNKS), logits_in_chunks(stock, ids, CHUNKS))
    assert_close(model(input_ids=ids, use_cache=False).logits, stock(input_ids=ids, use_cache=False).logits)

    assert not report.fallbacks and not report.lossy
    decoder = next(path for path, module in model.named_modules() if module is model.get_decoder())
    assert (report.replaced[decoder], report.replaced["lm_head"]) == ("DecoderStack", "Linear")
    assert {path for path in report.left if path.startswith(decoder)} == {
        f"{decoder}.embed_tokens",
        f"{decoder}.rotary_emb",
    }


@pytest.mark.parametrize("name", MODELS)
def test_a_padded_batch_gives_the_stock_logits(name):
    model, stock, report = pair(name)
    ids, mask = left_padded(19, 9, 15)
    actual, expected = (logits_in_chunks(each, ids, CHUNKS, mask) for each in (model, stock))
    assert_close(actual[mask.bool()], expected[mask.bool()])
    assert actual.isfinite().all() and not report.fallbacks


@pytest.mark.parametrize("name", ["qwen3", "gemma4", "deepseek_v2", "qwen3_next"])
def test_later_steps_of_decoding_run_no_layer_in_python(name, monkeypatch):
    model, stock, _ = pair(name)
    ids, runs, run = tokens(2, 12), [], DecoderLayer._run
    monkeypatch.setattr(DecoderLayer, "_run", lambda *given: runs.append(1) or run(*given))
    chunks = [7, 1, 1, 1, 1, 1]
    assert_close(logits_in_chunks(model, ids, chunks), logits_in_chunks(stock, ids, chunks))
    assert len(runs) == 3 * 2, "each layer runs for the prompt, for the first step, and to be captured"


@pytest.mark.parametrize("name", ["qwen3", "deepseek_v2"])
def test_lengths_past_a_tile_and_past_the_spare_room(name):
    model, stock, _ = pair(name)
    chunks = [530, *[1] * 70]
    ids, mask = left_padded(600, 37)
    assert_close(logits_in_chunks(model, ids[:1], chunks), stock(input_ids=ids[:1]).logits)
    expected = stock(input_ids=ids[1:, -37:]).logits
    assert_close(logits_in_chunks(model, ids, [570, *[1] * 30], mask)[1:, -37:], expected)


def test_a_window_slides_past_the_spare_room():
    model, stock, _ = pair("gemma4_text")
    ids = tokens(1, 150)
    assert_close(logits_in_chunks(model, ids, [3, *[1] * 147]), stock(input_ids=ids).logits)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("qwen3", torch.bfloat16),
        ("qwen3", torch.float16),
        ("glm4_moe", torch.bfloat16),  # Its router stays in FP32.
        *(
            pytest.param(name, dtype, marks=pytest.mark.slow)
            for name in sorted(MODELS.keys() - {"qwen3"})
            for dtype in (torch.bfloat16, torch.float16)
            if (name, dtype) != ("glm4_moe", torch.bfloat16)
        ),
    ],
)
def test_narrow_floats_are_as_close_to_fp32_as_the_stock_code(name, dtype):
    model, stock, report = pair(name, dtype)
    stock.set_experts_implementation("eager")  # PyTorch's grouped matmul needs rows of whole 16 bytes.
    ids = tokens(4, sum(CHUNKS))
    actual, theirs = (logits_in_chunks(each, ids, CHUNKS) for each in (model, stock))
    exact = logits_in_chunks(stock.float(), ids, CHUNKS)
    # The median, since a token near a tie between two experts may go either way.
    ours, theirs = ((each - exact).norm(dim=-1).median() for each in (actual, theirs))
    assert actual.dtype == dtype and ours < 1.2 * theirs and not report.fallbacks


@pytest.mark.parametrize("name", WITH_TOWERS)
def test_images(name):
    model, stock, report = pair(name)
    inputs = with_image(model)
    options = {"max_new_tokens": 4, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    actual, expected = (torch.cat(each.generate(**inputs, **options).logits) for each in (model, stock))
    assert_close(actual, expected)
    assert not report.fallbacks
    other = torch.cat(model.generate(**inputs | {"pixel_values": inputs["pixel_values"].flip(-1)}, **options).logits)
    assert error(other, expected) > 1e-2, "the image must matter"


@pytest.mark.parametrize(
    "changes",
    [
        {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 211},
        {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 12},
        {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2, "num_kv_shared_layers": 2},
    ],
)
def test_variants_of_gemma_that_are_not_fused_say_so_and_stay_right(changes):
    model, ids = tiny("gemma4_text", **changes), tokens(1, sum(CHUNKS))
    expected = logits_in_chunks(model, ids, CHUNKS)
    report = pypto_gym.patch(model)
    assert_close(logits_in_chunks(model, ids, CHUNKS), expected)
    assert "model.layers.0" in report.left and report.replaced["model.layers.0.mlp"] == "GatedMlp"


def test_an_fp8_checkpoint_is_widened_as_it_loads(tmp_path):
    """As MiniMax publishes its weights, with a scale for each block."""
    stock = tiny("minimax_m2")
    stock.config.quantization_config = {"quant_method": "fp8", "weight_block_size": [4, 4]}
    stock.save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    for name in [name for name in weights if name.endswith(("_proj.weight", "w1.weight", "w2.weight", "w3.weight"))]:
        scales = 2.0 ** torch.randint(-9, -5, [size // 4 for size in weights[name].shape])
        weights[name] = (weights[name] / torch.kron(scales, torch.ones(4, 4))).to(torch.float8_e4m3fn)
        weights[f"{name}_scale_inv"] = scales
    save_file(weights, tmp_path / "rounded")
    (tmp_path / "rounded").replace(tmp_path / "model.safetensors")

    model, ids = load(tmp_path), tokens(1, 9)
    expected = model(ids).logits
    report = pypto_gym.patch(model)
    assert_close(logits_in_chunks(model, ids, [7, 1, 1]), expected)
    assert (expected - stock(ids).logits).norm(dim=-1).median() < 0.3 * expected.norm(dim=-1).median()
    assert report.replaced["model"] == "DecoderStack" and not report.fallbacks
