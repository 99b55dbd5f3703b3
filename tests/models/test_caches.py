"""What users can reach from a patched model's results, and what they can do with its caches."""

import copy
import io
import pickle

import pytest
import safetensors.torch
import torch
import transformers
from tiny_models import assert_close, logits_in_chunks, pair, tiny, tokens

import pypto_gym
from poison import POISON, poisoned_memory, storage_of

KINDS = ["qwen3", "gemma4_text", "deepseek_v2", "qwen3_5_text"]


def filled(model, ids, chunks):
    cache = transformers.DynamicCache(config=model.config)
    logits_in_chunks(model, ids, chunks, cache=cache)
    return cache


def tensors_in(cache):
    found = {}
    for index, layer in enumerate(cache.layers):
        if hasattr(layer, "conv_states"):
            found |= {f"{index}.conv": layer.conv_states[0], f"{index}.state": layer.recurrent_states[0]}
        else:
            found |= {f"{index}.keys": layer.keys, f"{index}.values": layer.values}
    return found


def assert_same_cache(actual, expected):
    assert actual.keys() == expected.keys()
    for name, tensor in actual.items():
        assert_close(tensor, expected[name])
        assert tensor.is_contiguous() and len(storage_of(tensor)) == tensor.nbytes


@pytest.mark.parametrize("name", KINDS)
def test_no_result_holds_what_the_allocator_left(name):
    model, cache = pair(name)[0], None
    with poisoned_memory():
        for length in (7, 1, 1, 1, 80, 1):
            result = model.model(input_ids=tokens(2, length), cache=cache, use_cache=True)
            cache, hidden = result.cache, result.last_hidden_state
            # Through `vars`, to see the buffers that kernels write.
            held = [each for layer in cache.layers for each in vars(layer).values() if torch.is_tensor(each)]
            for tensor in (*held, hidden, model.lm_head(hidden)):
                assert POISON not in storage_of(tensor)
        assert POISON not in pickle.dumps(cache)


@pytest.mark.parametrize("chunks", [[9], [6, 1, 1, 1]])
@pytest.mark.parametrize("name", KINDS)
def test_safetensors_saves_what_the_stock_model_leaves(name, chunks):
    model, stock, _ = pair(name)
    ids = tokens(2, 9)
    ours, theirs = (tensors_in(filled(each, ids, chunks)) for each in (model, stock))
    assert_same_cache(ours, theirs)
    assert_same_cache(safetensors.torch.load(safetensors.torch.save(ours)), theirs)


def through_a_file(cache):
    file = io.BytesIO()
    torch.save(cache, file)
    assert b"pypto_gym" not in file.getvalue()
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_a_file, lambda cache: pickle.loads(pickle.dumps(cache))])
def test_a_copy_is_a_stock_cache(duplicate):
    model, stock, _ = pair("gemma4_text")
    ids = tokens(2, 9)
    ours, theirs = duplicate(filled(model, ids, [7, 1, 1])), filled(stock, ids, [9])
    for layer, expected in zip(ours.layers, theirs.layers):
        assert type(layer) is type(expected) and vars(layer).keys() == vars(expected).keys()
    assert_same_cache(tensors_in(ours), tensors_in(theirs))


def halve_through_data(cache):
    cache.layers[0].values.data.mul_(0.5)


def replace_the_values(cache):
    cache.layers[1].values = torch.ones(3, 2, 8, 20)


CHANGES = {
    "crop": (3, lambda cache: cache.crop(-3)),
    "reorder": (3, lambda cache: cache.reorder_cache(torch.tensor([2, 2, 0]))),
    "select": (2, lambda cache: cache.batch_select_indices(torch.tensor([2, 0]))),
    "slice": (2, lambda cache: cache.batch_select_indices(slice(1, 3))),
    "repeat": (6, lambda cache: cache.batch_repeat_interleave(2)),
    "write": (3, halve_through_data),
    "replace": (3, replace_the_values),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_cache_holds_only_what_is_left_and_goes_on(change):
    model, stock, report = pair("qwen3")
    batch, apply = CHANGES[change]
    ids, more = tokens(3, 8), tokens(batch, 3)
    looked_at, ours, theirs = caches = [filled(each, ids, [5, 1, 1, 1]) for each in (model, model, stock)]
    for cache in caches:
        apply(cache)
    assert_same_cache(tensors_in(looked_at), tensors_in(theirs))
    expected = logits_in_chunks(stock, more, [1, 1, 1], cache=theirs)
    for cache in (looked_at, ours):
        assert_close(logits_in_chunks(model, more, [1, 1, 1], cache=cache), expected)
    assert not report.fallbacks


@pytest.mark.parametrize("name", KINDS)
def test_a_reset_cache_keeps_nothing(name):
    model, stock, _ = pair(name)
    cache, ids = filled(model, tokens(2, 9), [7, 1, 1]), tokens(2, 4)
    earlier = [storage_of(each)[:32] for each in tensors_in(copy.deepcopy(cache)).values()]
    logits_in_chunks(model, tokens(2, 1), [1], cache=cache)
    cache.reset()
    assert not any(each in pickle.dumps(cache) for each in earlier)
    logits_in_chunks(model, ids, [3, 1], cache=cache)
    assert_same_cache(tensors_in(cache), tensors_in(filled(stock, ids, [4])))


def test_a_sliding_layer_holds_about_a_window():
    window, chunks = 128, [1500, *[1] * 150, 700, 1]
    model, stock = (tiny("phi3", sliding_window=window) for _ in range(2))
    pypto_gym.patch(model)
    ids, cache = tokens(1, sum(chunks)), transformers.DynamicCache(config=model.config)
    logits = []
    for chunk in ids.split(chunks, 1):
        logits.append(model(input_ids=chunk, cache=cache).logits)
        keys = vars(cache.layers[0])["keys"]
        assert len(storage_of(keys)) < 2 * window * keys[:, :, 0].nbytes
    assert_close(torch.cat(logits, 1), stock(input_ids=ids).logits)


@pytest.mark.parametrize("name", ["qwen3", "gemma4_text"])
def test_generate_copies_no_layer_at_each_step(name):
    model, places = pair(name)[0], set()
    cache = transformers.DynamicCache(config=model.config)

    def note(_, scores):
        places.add(tuple(vars(layer)["keys"].untyped_storage().data_ptr() for layer in cache.layers))
        return scores

    model.generate(tokens(2, 5), cache=cache, max_new_tokens=20, logits_processor=[note])
    assert len(places) == 1


def test_a_compiled_model_takes_over_a_cache():
    model, stock, _ = pair("qwen3")
    ids = tokens(1, 8)
    cache = filled(model, ids[:, :7], [6, 1])
    logits = torch.compile(stock, fullgraph=True, backend="eager")(input_ids=ids[:, 7:], cache=cache).logits
    assert_close(logits, stock(input_ids=ids).logits[:, 7:])
    assert_same_cache(tensors_in(cache), tensors_in(filled(stock, ids, [8])))
