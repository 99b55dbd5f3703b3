"""Models and tokenizers from GGUF files, against what llama.cpp made of the same files."""

import contextlib
import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from gguf_edits import SAMPLES, rewritten, widened

import pypto_gym
from pypto_gym.models import ModelError, load, load_tokenizer
from tilewright._benchmarks import gguf_files, llama_cpp_baseline
from tilewright._cli import main

LOGITS = dict(np.load(SAMPLES / "logits.npz"))
IDS = torch.from_numpy(LOGITS.pop("ids"))[None]
WIDENED = {name.split()[1]: LOGITS.pop(name) for name in list(LOGITS) if name.startswith("widened")}
TOKENS = json.loads((SAMPLES / "tokens.json").read_text())
SMALL, WIDE = SAMPLES / "qwen2-q5_0.gguf", SAMPLES / "llama3-q4_k_m.gguf"


def difference(actual, expected):
    """The worst token's. Rounding activations to int8 makes it about 2%, and a misplaced weight 30% or more."""
    expected = torch.as_tensor(expected).float()
    return float(((actual.float() - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


def last_logits(model):
    return model(IDS, logits_to_keep=4).logits[0]


def is_mapped(path):
    return str(path) in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("name", LOGITS)
def test_the_logits_are_those_of_llama_cpp(name, interpreted):
    model = load(SAMPLES / name, dtype=torch.float32)
    assert difference(last_logits(model), LOGITS[name]) < 0.05


@pytest.mark.parametrize("name", WIDENED)
def test_floats_are_restored_as_quantised_weights_are(name, tmp_path):
    model = load(widened(SAMPLES / name, tmp_path / name))
    assert model.dtype == torch.float32 and difference(last_logits(model), WIDENED[name]) < 0.003


@pytest.mark.parametrize(
    "name", [pytest.param(each, marks=[] if each == SMALL.name else pytest.mark.slow) for each in LOGITS]
)
@pytest.mark.filterwarnings("error::tilewright.KernelWarning")
def test_a_patched_model_decodes_as_llama_cpp_does(name):
    # With heads this narrow, linear attention magnifies bf16's rounding to 8%.
    dtype = torch.float32 if name.startswith("qwen35") else None
    model = load(SAMPLES / name, dtype=dtype)
    report = pypto_gym.patch(model)
    cache = model(IDS[:, :-4], use_cache=True).cache
    steps = [model(each, cache=cache).logits[0] for each in IDS[:, -4:].split(1, 1)]
    assert model.dtype == (dtype or torch.bfloat16) and report.replaced["model"] == "DecoderStack"
    assert difference(torch.cat(steps), LOGITS[name]) < 0.05


def test_quantised_weights_are_held_once_and_not_widened(interpreted, tmp_path):
    path = shutil.copy(WIDE, tmp_path / "model.gguf")
    model = load(path)
    held = sum(each.nbytes for each in (*model.parameters(), *model.buffers()))
    assert held < 1.05 * sum(each.n_bytes for each in gguf.GGUFReader(WIDE).tensors)
    assert model.lm_head.weight is model.model.embed_tokens.weight and not is_mapped(path)


@pytest.mark.parametrize(("kind", "dtype"), [("F16", torch.float16), ("BF16", torch.bfloat16)])
def test_floats_stay_in_the_file_which_is_never_written(kind, dtype, tmp_path):
    path = widened(SMALL, tmp_path / "model.gguf", gguf.GGMLQuantizationType[kind])
    before, model = path.read_bytes(), load(path)
    assert {each.dtype for each in model.parameters()} == {dtype} and is_mapped(path)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert difference(last_logits(model), LOGITS[SMALL.name]) < 0.05
    model.lm_head.weight.zero_()
    assert path.read_bytes() == before


def test_experts_may_be_partly_floats(interpreted, tmp_path):
    source = SAMPLES / "qwen3moe-mxfp4_moe.gguf"
    (up,) = (each for each in gguf.GGUFReader(source).tensors if "ffn_up_exps" in each.name)
    floats = {up.name: gguf.dequantize(up.data, up.tensor_type)}
    model = load(rewritten(source, tmp_path / "model.gguf", tensors=floats), dtype=torch.float32)
    assert difference(last_logits(model), LOGITS[source.name]) < 0.05


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("gemma2", {"gemma2.attn_logit_softcapping": None}),
        ("gemma2", {"gemma2.attention.sliding_window_pattern": [False, True]}),
        ("gemma3", {"gemma3.rope.scaling.factor": None}),
        ("gemma3", {"gemma3.rope.freq_base_swa": 1e6}),
        ("gemma3", {"gemma3.attention.sliding_window_pattern": 3}),
        ("gemma3", {"gemma3.attention.sliding_window": None}),
        ("smollm3", {"smollm3.rope.freq_base": 1e4}),
    ],
)
def test_the_deep_samples_depend_on_their_fields(name, fields, tmp_path):
    source = widened(SAMPLES / f"{name}-q8_0.gguf", tmp_path / "widened.gguf")
    model = load(rewritten(source, tmp_path / "model.gguf", fields))
    assert difference(last_logits(model), WIDENED[f"{name}-q8_0.gguf"]) > 0.01


def test_gpt_oss_goes_on_after_its_reasoning(tmp_path, interpreted):
    source = SAMPLES / "gptoss-mxfp4_moe.gguf"
    tokens = gguf.GGUFReader(source).fields["tokenizer.ggml.tokens"].contents()
    first, end = tokens.index("<|endoftext|>"), tokens.index("<|im_end|>")
    tokens[first : first + 2] = "<|return|>", "<|end|>"
    model = load(rewritten(source, tmp_path / "model.gguf", {"tokenizer.ggml.tokens": tokens}))
    assert model.generation_config.eos_token_id == [end, first]


def test_the_scaling_of_llama_3_is_recovered(interpreted):
    scaling = {"factor": 32, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 8192}
    assert load(WIDE).config.rope_parameters == {"rope_type": "llama3", "rope_theta": 5e5, **scaling}


@pytest.mark.parametrize("name", TOKENS)
def test_the_tokens_are_those_of_llama_cpp(name):
    tokenizer = load_tokenizer(SAMPLES / name)
    assert {text: tokenizer(text).input_ids for text in TOKENS[name]} == TOKENS[name]
    for text in TOKENS[name]:
        assert "<|" in text or tokenizer.decode(TOKENS[name][text], skip_special_tokens=True) == text


def test_a_saved_tokenizer_is_the_same(tmp_path):
    load_tokenizer(WIDE).save_pretrained(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert {text: tokenizer(text).input_ids for text in TOKENS[WIDE.name]} == TOKENS[WIDE.name]


def test_special_tokens_and_the_chat_template(interpreted):
    tokenizer = load_tokenizer(SMALL)
    ids = tokenizer.apply_chat_template([{"role": "user", "content": "<think>hi"}]).input_ids
    assert tokenizer.decode(ids) == "<|im_start|>user\n<think>hi<|im_end|>\n"
    assert tokenizer.decode(ids, skip_special_tokens=True) == "user\n<think>hi\n"
    ends = load(SMALL).generation_config.eos_token_id
    assert tokenizer.convert_ids_to_tokens(ends) == ["<|im_end|>", "<|endoftext|>"]


def test_a_chat_template_cannot_reach_python(tmp_path, capsys):
    template = "{{ messages.__class__.__base__.__subclasses__() }}"
    path = rewritten(SMALL, tmp_path / "model.gguf", {"tokenizer.chat_template": template})
    assert main(["generate", str(path), "--prompt", "hi"]) == 1
    assert f"the chat template of '{path}' could not be loaded" in capsys.readouterr().err


def test_only_templates_with_plain_names_are_kept(tmp_path):
    fields = {"tokenizer.chat_template.tool_use": "tools", "tokenizer.chat_template.../outside": "text"}
    assert list(load_tokenizer(rewritten(SMALL, tmp_path / "a.gguf", fields)).chat_template) == ["default", "tool_use"]


def test_generate_takes_a_file_of_any_name(tmp_path, capsys):
    path = shutil.copy(SMALL, tmp_path / "sha256-模型 1")
    model, tokenizer = load(path), load_tokenizer(path)
    pypto_gym.patch(model)
    inputs = tokenizer.apply_chat_template([{"role": "user", "content": "hi"}], return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=6)[0, inputs.input_ids.shape[1] :]
    assert main(["generate", str(path), "--prompt", "hi", "--max-new-tokens", "6"]) == 0
    assert capsys.readouterr().out == tokenizer.decode(tokens, skip_special_tokens=True) + "\n"


def test_every_part_of_a_hub_file_is_fetched(monkeypatch, interpreted):
    def download(repository, name):
        assert repository == "some-one/model-GGUF"
        return str(SAMPLES / name.removeprefix("Q8/"))

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    model = load("some-one/model-GGUF/Q8/qwen3-q8_0-00002-of-00002.gguf", dtype=torch.float32)
    assert difference(last_logits(model), LOGITS["qwen3-q8_0-00001-of-00002.gguf"]) < 0.05
    with pytest.raises(ModelError, match=r"there is no file 'other/model/a\.gguf', and the hub did not give it"):
        load("other/model/a.gguf")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["q2_k", "q3_k_m", "q4_k_s", "q5_k_m", "q6_k", "iq4_xs"])
def test_other_mixes_of_the_quantiser(kind, tmp_path):
    pytest.importorskip("llama_cpp")
    path = tmp_path / "model.gguf"
    gguf_files.quantise(widened(WIDE, tmp_path / "wide.gguf"), path, kind)
    model = load(path)
    pypto_gym.patch(model)
    with contextlib.closing(llama_cpp_baseline.LlamaCpp(path, 1, 32, False)) as baseline:
        assert difference(last_logits(model), baseline.logits(IDS, 4)[0]) < 0.05


@pytest.mark.slow
def test_the_benchmark_of_a_file(tmp_path):
    pytest.importorskip("llama_cpp")
    results = tmp_path / "results.json"
    options = ["--rounds", "7", "--rows", "a token|prefill|perplexity", "--json", str(results)]
    assert main(["bench", "model", str(WIDE), *options]) == 0
    rows = {row["name"].partition(": ")[2]: row for row in json.loads(results.read_text())["rows"]}
    assert list(rows) == ["a token", "prefill", "a token after 4096", "perplexity"]
    assert len(rows["a token"]["samples"]["reading its bytes"]) == 7 and rows["perplexity"]["met"]


@pytest.mark.parametrize(
    ("isa", "features", "message"),
    [
        ("avx512-vnni", "AVX2 = 1 | FMA = 1", "llama.cpp leaves out AVX512, AVX512_VNNI"),
        ("avx2", "AVX2 = 1 | FMA = 1 | AVX_VNNI = 1", "TILEWRIGHT_ISA leaves out AVX_VNNI"),
        ("avx2", "SSE3 = 1 | AVX2 = 0", "llama.cpp leaves out AVX2, FMA"),
    ],
)
def test_an_unfair_race_is_refused(isa, features, message):
    llama_cpp_baseline.check_pairing("avx2", "CPU : SSE3 = 1 | AVX2 = 1 | FMA = 1 | REPACK = 1 |")
    with pytest.raises(llama_cpp_baseline.BenchmarkError, match=message):
        llama_cpp_baseline.check_pairing(isa, features)
