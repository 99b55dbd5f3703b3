"""Makes the files beside it with llama.cpp's converter and quantiser, and records what llama.cpp makes of them.

    pip install llama-cpp-python sentencepiece
    python tests/models/gguf_samples/make.py LLAMA_CPP_SOURCE [SAMPLE ...]

They were made with llama-cpp-python 0.3.38, and the source that it comes with.
"""

import codecs
import contextlib
import ctypes
import io
import json
import runpy
import sys
import tempfile
from pathlib import Path

import llama_cpp
import numpy as np
import sentencepiece
import tokenizers
import torch
import transformers

HERE = Path(__file__).parent
VOCABULARY, LENGTH, KEPT = 333, 24, 4
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
TEXTS = [
    "Beautiful is better than ugly. It's 2024, and THEY'LL pay $1,234,567!",
    "  two spaces\t\ta tab\r\n\r\n    indented  \n",
    "你好 e\u0301 é 🦙 ½ ٣ \x00\xa0",
    "<|im_start|>user\n better<|im_end|> is<think>than </s> <|end|>  never",
    " ",
]

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES |= {"num_key_value_heads": 1, "head_dim": 32, "max_position_embeddings": 256, "tie_word_embeddings": True}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
HYBRID = {
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "full_attention_interval": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "rope_parameters": {"rope_theta": 1e2, "partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]},
}
NARROW = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "head_dim": 16}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 32}
MULTIPLIERS = {"embedding_multiplier": 3.0, "residual_multiplier": 0.6, "attention_multiplier": 0.4}
GEMMA = NARROW | {"sliding_window": 8, "query_pre_attn_scalar": 16, "final_logit_softcapping": 3.0}
# For each file, whose name ends in its mix of formats: the model, its pre-tokenizer, and the converter's options.
SAMPLES = {
    "llama3-q4_k_m": (
        {"model_type": "llama", "hidden_size": 256, "intermediate_size": 256, "max_position_embeddings": 131072}
        | {"num_attention_heads": 8, "rope_parameters": LLAMA3 | {"original_max_position_embeddings": 8192}},
        "llama-bpe",
    ),
    "llama-q5_1": (
        {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False}
        | {"rope_parameters": LLAMA3 | {"original_max_position_embeddings": 16}},
        "smollm",
    ),
    "qwen2-q5_0": (
        {"model_type": "qwen2"}
        | {"rope_parameters": {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 32}},
        "qwen2",
        "--fuse-qkv",
    ),
    "qwen3-q8_0": (
        {"model_type": "qwen3", "rope_parameters": {"rope_type": "linear", "factor": 2.0}},
        "qwen2",
        "--split-max-tensors=8",
    ),
    "qwen3moe-mxfp4_moe": ({"model_type": "qwen3_moe", "norm_topk_prob": True} | EXPERTS, "qwen2"),
    "qwen35-iq4_nl": ({"model_type": "qwen3_5_text"} | HYBRID, "qwen35", "--no-mtp"),
    "qwen35moe-q4_0": (
        {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 64} | HYBRID | EXPERTS,
        "qwen35",
        "--no-mtp",
        "--fuse-gate-up-exps",
    ),
    "phi3-q4_1": (
        {
            "model_type": "phi3",
            "original_max_position_embeddings": 16,
            "rope_parameters": {"rope_type": "longrope", "rope_theta": 1e4, "partial_rotary_factor": 0.75}
            | {"short_factor": [1.0] * 12, "long_factor": [1.0 + index for index in range(12)]},
        },
        None,
    ),
    "mixtral-q8_0": ({"model_type": "mixtral"} | LOCAL_EXPERTS, None),
    "smollm3-q8_0": (
        {"model_type": "smollm3", "num_hidden_layers": 4, "rope_parameters": {"rope_theta": 1e2}} | NARROW,
        "smaug-bpe",
    ),
    "granite-q8_0": ({"model_type": "granite", "logits_scaling": 1.7} | MULTIPLIERS | NARROW, "refact"),
    "olmo2-q8_0": ({"model_type": "olmo2", "tie_word_embeddings": False} | NARROW, "dbrx"),
    "gemma2-q8_0": ({"model_type": "gemma2", "num_hidden_layers": 2, "attn_logit_softcapping": 2.0} | GEMMA, None),
    "gemma3-q8_0": (
        {"model_type": "gemma3_text", "num_hidden_layers": 6, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
        | GEMMA,
        None,
    ),
    "gptoss-mxfp4_moe": (
        {"model_type": "gpt_oss", "num_hidden_layers": 2, "sliding_window": 8, "tie_word_embeddings": False}
        | LOCAL_EXPERTS,
        "gpt-4o",
    ),
}


def corpus():
    with contextlib.redirect_stdout(io.StringIO()):
        import this
    return [*codecs.decode(this.s, "rot13").splitlines(), *["1234567 2024 $1,234  'LL\n\n    \t"] * 9]


def save_byte_level(folder):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    # Words are not split here, so that the tokens show how each pre-tokenizer splits them.
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    options = {"initial_alphabet": backend.pre_tokenizer.alphabet(), "max_token_length": 6, "show_progress": False}
    backend.train_from_iterator(corpus(), tokenizers.trainers.BpeTrainer(vocab_size=VOCABULARY - 7, **options))
    backend.add_special_tokens(SPECIAL)
    backend.add_tokens([tokenizers.AddedToken("<think>", normalized=False)])
    options = {"bos_token": SPECIAL[0], "eos_token": SPECIAL[2], "chat_template": TEMPLATE}
    transformers.TokenizersBackend(tokenizer_object=backend, **options).save_pretrained(folder)


def save_sentencepiece(folder):
    options = {"model_type": "bpe", "byte_fallback": True, "remove_extra_whitespaces": False, "minloglevel": 2}
    options |= {"vocab_size": VOCABULARY - 3, "control_symbols": ["<|endoftext|>", "<|end|>"]}
    with open(folder / "tokenizer.model", "wb") as file:
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(corpus()), model_writer=file, **options)
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')


def save_model(settings, folder):
    ids = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(**SIZES | settings | ids, vocab_size=VOCABULARY)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        # So large that every weight and every position matters, and that routers seldom tie.
        if weight.dim() == 1:
            weight.data.uniform_(0.5, 1.5)
        else:
            is_router = name.endswith(("mlp.gate.weight", "mlp.router.weight"))
            weight.data.normal_(0, weight.shape[-1] ** -0.5 * (3 if is_router else 1))
        # Each layer adds less in a deep model, which would otherwise magnify the rounding of activations.
        if config.model_type.startswith("gemma") and name.endswith("norm.weight"):
            weight.data.mul_(0.3 if ".post_" in name else 1).sub_(1)
        elif config.model_type == "smollm3" and name.endswith(("o_proj.weight", "down_proj.weight")):
            weight.data.mul_(0.1)
    model.save_pretrained(folder)


def convert(source, folder, name, pre_tokenizer, *options):
    from conversion.base import TextModel

    TextModel.get_vocab_base_pre = lambda *_: pre_tokenizer  # It knows only the vocabularies of published models.
    sys.argv = ["", str(folder), "--outtype=f32", f"--outfile={folder}/wide.gguf", f"--model-name={name}", *options]
    runpy.run_path(f"{source}/convert_hf_to_gguf.py", run_name="__main__")
    parts = sorted(folder.glob("*.gguf"))
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{name.partition('-')[2].upper()}")
    options.keep_split = len(parts) > 1
    target = HERE / (name if options.keep_split else f"{name}.gguf")
    assert llama_cpp.llama_model_quantize(bytes(parts[0]), bytes(target), ctypes.byref(options)) == 0
    return min(HERE.glob(f"{name}*.gguf"))


def last_logits(path, ids):
    model = llama_cpp.Llama(str(path), n_ctx=256, logits_all=True, n_threads=1, verbose=False)
    model.eval(ids.tolist())
    return model.scores[LENGTH - KEPT : LENGTH].astype(np.float16)


def main(source, *names):
    sys.path[:0] = source, f"{source}/gguf-py", str(HERE.parent)
    from gguf_edits import widened

    ids = np.random.default_rng(0).integers(VOCABULARY - 7, size=LENGTH)
    logits, tokens = {"ids": ids}, {}
    if names:
        logits, tokens = dict(np.load(HERE / "logits.npz")), json.loads((HERE / "tokens.json").read_text())
    for name in names or SAMPLES:
        settings, pre_tokenizer, *options = SAMPLES[name]
        with tempfile.TemporaryDirectory() as place:
            save_model(settings, Path(place))
            (save_byte_level if pre_tokenizer else save_sentencepiece)(Path(place))
            path = convert(source, Path(place), name, pre_tokenizer, *options)
            logits[path.name] = last_logits(path, ids)
            if "-of-" not in path.name:
                logits[f"widened {path.name}"] = last_logits(widened(path, Path(place, "widened.gguf")), ids)
        model = llama_cpp.Llama(str(path), vocab_only=True, verbose=False)
        tokens[path.name] = {text: model.tokenize(text.encode(), special=True) for text in TEXTS}
    np.savez_compressed(HERE / "logits.npz", **logits)
    (HERE / "tokens.json").write_text(json.dumps(tokens) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
