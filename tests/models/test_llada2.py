"""LLaDA2, from a checkpoint with its own names. The oracle is GLM-4.5's code, with a block-causal mask and no cache."""

import json
import shutil

import pytest
import torch
from safetensors.torch import save_file
from servers import save_chatty, serving
from tiny_models import SIZES, assert_close, tiny, tokens

import pypto_gym
from pypto_gym.models import ModelError, load

MASK, END, BLOCK = 210, 209, 8
CONFIG = SIZES | {
    "model_type": "llada2_moe",
    "auto_map": {"AutoModelForCausalLM": "modeling_llada2_moe.LLaDA2MoeModelLM"},
    "num_experts": 8,
    "num_shared_experts": 1,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 28,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 2.5,
    "first_k_dense_replace": 1,
    "rope_theta": 600000,
    "rope_scaling": None,
    "partial_rotary_factor": 0.5,
    "use_sliding_window": False,
    "sliding_window": 4,
    "use_qkv_bias": False,
    "mask_token_id": MASK,
    "eos_token_id": END,
    "block_length": BLOCK,
}
NAMES = {
    "embed_tokens": "word_embeddings",
    "self_attn.o_proj": "attention.dense",
    "self_attn.q_norm": "attention.query_layernorm",
    "self_attn.k_norm": "attention.key_layernorm",
    "e_score_correction_bias": "expert_bias",
}


@pytest.fixture(scope="module")
def oracle():
    rope = {"rope_type": "default", "rope_theta": 6e5, "partial_rotary_factor": 0.5}
    return tiny("glm4_moe", attention_bias=False, rms_norm_eps=1e-6, rope_parameters=rope)


@pytest.fixture(scope="module")
def folder(oracle, tmp_path_factory):
    weights, saved = oracle.state_dict(), {}
    for name, weight in weights.items():
        if name.endswith("q_proj.weight"):
            stacked = torch.cat([weights[name.replace("q_proj", f"{part}_proj")] for part in "qkv"])
            saved[name.replace("self_attn.q_proj", "attention.query_key_value")] = stacked
        elif ".experts." in name:
            prefix, _, kind = name.rpartition(".")
            parts = kind.removesuffix("_proj").split("_")
            for expert, stacked in enumerate(weight):
                saved |= {
                    f"{prefix}.{expert}.{part}_proj.weight": own.clone()
                    for part, own in zip(parts, stacked.chunk(len(parts)))
                }
        elif not name.endswith(("k_proj.weight", "v_proj.weight")):
            for ours, theirs in NAMES.items():
                name = name.replace(ours, theirs)
            saved[name] = weight
    folder = tmp_path_factory.mktemp("llada2")
    save_file(saved, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return folder


def block_logits(oracle, ids):
    blocks = torch.arange(ids.shape[1]) // BLOCK
    return oracle(ids, attention_mask=(blocks <= blocks[:, None])[None, None], use_cache=False).logits


def plain_diffusion(oracle, prompt, count, steps, threshold):
    """Runs the model on everything so far, in each round."""
    total = -(-(len(prompt) + count) // BLOCK) * BLOCK
    text = prompt + [None] * (total - len(prompt))
    for end in range(BLOCK, total + 1, BLOCK):
        while places := [place for place in range(end) if text[place] is None]:
            ids = torch.tensor([[MASK if token is None else token for token in text[:end]]])
            chances, choices = block_logits(oracle, ids)[0].softmax(-1).max(-1)
            sure = [place for place in places if chances[place] > threshold]
            if len(sure) < BLOCK // steps:
                sure = sorted(places, key=lambda place: -chances[place])[: BLOCK // steps]
            for place in sure:
                text[place] = int(choices[place])
    return text[: len(prompt) + count]


def test_logits(oracle, folder):
    model, ids = load(folder), tokens(2, 21)
    assert_close(model(ids).logits, block_logits(oracle, ids))
    report = pypto_gym.patch(model)
    assert_close(model(ids).logits, block_logits(oracle, ids))
    first = model(ids[:, :16], use_cache=True)
    assert_close(model(ids[:, 16:], cache=first.cache).logits, block_logits(oracle, ids)[:, 16:])
    assert not report.fallbacks and report.left.keys() == {"model.embed_tokens", "model.rotary_emb"}


@pytest.mark.parametrize(("length", "steps", "threshold"), [(11, 8, 0.95), (16, 2, 0.95), (3, 8, 0.04)])
def test_diffusion(oracle, folder, length, steps, threshold):
    model, ids = load(folder), tokens(1, length)
    model.config.eos_token_id = None
    report = pypto_gym.patch(model)
    expected = plain_diffusion(oracle, ids[0].tolist(), 19, steps, threshold)
    assert model.generate(ids, max_new_tokens=19, steps=steps, threshold=threshold)[0].tolist() == expected
    assert not report.fallbacks

    model.config.eos_token_id = end = expected[length + 9]
    ended = model.generate(ids, max_new_tokens=19, steps=steps, threshold=threshold)
    assert ended[0].tolist() == expected[: expected.index(end, length) + 1]


def test_it_saves_what_it_loads(folder, tmp_path):
    model, ids = load(folder), tokens(1, 9)
    model.save_pretrained(tmp_path)
    assert torch.equal(load(tmp_path)(ids).logits, model(ids).logits)


def test_a_batch_is_refused(folder):
    with pytest.raises(ModelError, match="one sequence at a time"):
        load(folder).generate(tokens(2, 5))


def with_fields(folder, destination, **fields):
    shutil.copytree(folder, destination, dirs_exist_ok=True)
    (destination / "config.json").write_text(json.dumps(fields | CONFIG, indent=2))
    return destination


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("expert_capacity", 4),
        ("expert_capacity", 0),
        ("block_size", 32),
        ("moe_capacity_factor", 1.25),
        ("router_temperature", 0.5),
        ("topk_method", "greedy"),
        ("scoring_func", "softmax"),
        ("moe_router_enable_expert_bias", False),
        ("router_dtype", "bf16"),
        ("norm_softmax", True),
        ("delete_token_id", 208),
    ],
)
def test_a_field_that_would_be_ignored_is_refused(folder, tmp_path, name, value):
    with pytest.raises(ModelError, match=f'config.json., line 2 ."{name}": .* is not supported'):
        load(with_fields(folder, tmp_path, **{name: value}))


def test_fields_that_change_nothing_are_taken(oracle, folder, tmp_path):
    fields = {"expert_capacity": None, "router_dtype": "fp32", "moe_router_enable_expert_bias": True, "top_k": 50}
    fields |= {"router_aux_loss_coef": 0.01, "norm_topk_prob": True, "output_dropout": 0.0, "trained_by": "us"}
    ids = tokens(1, 9)
    assert_close(load(with_fields(folder, tmp_path, **fields))(ids).logits, block_logits(oracle, ids))


def test_a_label_is_for_its_own_position(oracle, folder):
    ids, labels = tokens(2, 16), tokens(16, 2).T
    labels[:, :5] = -100
    expected = torch.nn.functional.cross_entropy(block_logits(oracle, ids).mT, labels)
    assert_close(load(folder)(ids, labels=labels).loss, expected)


def test_generate_takes_the_names_of_the_model_card(oracle, folder):
    model, ids = load(folder), tokens(1, 5)
    model.config.eos_token_id = None
    expected = plain_diffusion(oracle, ids[0].tolist(), 9, 8, 0.95)
    for options in (
        {"inputs": ids, "gen_length": 9, "eos_early_stop": True, "temperature": 0.0},
        {"input_ids": ids, "max_new_tokens": 9, "do_sample": False, "temperature": 0.7},
    ):
        assert model.generate(**options)[0].tolist() == expected


def test_sampling(oracle, folder):
    """With one round, each token is drawn from the logits of a block of masks."""
    model, ids = load(folder), tokens(1, BLOCK)
    model.config.eos_token_id = None
    logits = block_logits(oracle, torch.cat([ids, torch.full_like(ids, MASK)], 1))[0, BLOCK:]

    def drawn(**options):
        torch.manual_seed(3)
        return model.generate(ids, gen_length=BLOCK, steps=1, **options)[0, BLOCK:].tolist()

    for options in ({"do_sample": True}, {"temperature": 0.6}, {"do_sample": True, "temperature": 2.0}):
        torch.manual_seed(3)
        expected = torch.multinomial((logits / options.get("temperature", 1)).softmax(-1), 1)
        assert drawn(**options) == expected[:, 0].tolist()
    assert drawn(do_sample=True, top_k=1) == drawn(do_sample=True, top_p=1e-6) == logits.argmax(-1).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gen_length": 4, "max_new_tokens": 5}, "max_new_tokens and gen_length mean the same"),
        ({"input_ids": torch.ones(1, 2).long()}, "inputs and input_ids mean the same"),
        ({"do_sample": True, "temperature": 0.0}, "sampling needs one above 0"),
        ({"gen_length": 0}, "must be positive"),
    ],
)
def test_bad_arguments_of_generate(folder, options, message):
    with pytest.raises(ModelError, match=message):
        load(folder).generate(tokens(1, 5), **options)


def test_the_server_answers_by_diffusion(folder, tmp_path):
    model, tokenizer = load(folder), save_chatty(tmp_path)[1]
    expected = tokenizer.decode(model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=10)[0, 3:])
    with serving(model, tokenizer) as server:
        assert server.ask({"prompt": [5, 6, 7], "max_tokens": 10})[1]["choices"][0]["text"] == expected
        assert (
            server.ask({"prompt": [5], "min_p": 0.1})[0] == server.ask({"prompt": [5], "presence_penalty": 1})[0] == 400
        )
