"""A GGUF file that cannot be used gets one error, of one line, that names it."""

import random
import shutil
import struct

import gguf
import numpy as np
import pytest
from gguf_edits import SAMPLES, rewritten, widened

from pypto_gym.models import ModelError, load, load_tokenizer
from tilewright._cli import main

pytestmark = pytest.mark.usefixtures("interpreted")

SOURCE = SAMPLES / "qwen2-q5_0.gguf"
READER = gguf.GGUFReader(SOURCE)
GATE = next(each for each in READER.tensors if each.name == "blk.0.ffn_gate.weight")
GATE_TYPE = GATE.field.offset + sum(part.nbytes for part in GATE.field.parts[:4])
TOKEN_COUNT = (field := READER.fields["tokenizer.ggml.tokens"]).offset + sum(part.nbytes for part in field.parts[:4])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


def refusal(path, call=load):
    with pytest.raises(ModelError) as caught:
        call(path)
    assert str(path) in str(caught.value) and "\n" not in str(caught.value)
    return str(caught.value)


def test_a_file_that_is_cut_anywhere(path):
    data = SOURCE.read_bytes()
    for length in (*range(40), *range(40, READER.data_offset, 97), READER.data_offset, len(data) - 1):
        path.write_bytes(data[:length])
        assert "is truncated or damaged" in refusal(path)
    path.write_bytes(data[: GATE.data_offset + 1])
    assert f"it has {GATE.data_offset + 1:,} of {len(data):,} bytes, which cuts off '{GATE.name}'" in refusal(path)


@pytest.mark.parametrize(
    ("offset", "data", "message"),
    [
        (0, b"<!DOCTYPE html>", "is no GGUF file: it begins with b'<!DOCTYPE html>"),
        (0, b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (4, struct.pack("<I", 4), "version 4 of GGUF"),
        (4, struct.pack(">I", 3), "big-endian"),
        (8, struct.pack("<Q", 1 << 60), "damaged"),
        (16, struct.pack("<Q", 1 << 60), "damaged"),
        (TOKEN_COUNT, struct.pack("<Q", 1 << 63), "its header goes on past its end"),
        (GATE_TYPE, struct.pack("<I", 200), f"the tensor '{GATE.name}' in the unknown type 200"),
        (GATE_TYPE, struct.pack("<I", gguf.GGMLQuantizationType.Q4_0), "does not begin where the one before it ends"),
        (GATE_TYPE, struct.pack("<I", gguf.GGMLQuantizationType.Q4_K), f"'{GATE.name}' cannot have the shape [96, 64]"),
        (GATE.data_offset + 22 * 50, np.float16("nan").tobytes(), f"'{GATE.name}' has a scale that is not finite"),
        (READER.data_offset, bytes(len(READER.data) - READER.data_offset), "norm.weight' is all zeros"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_bytes(offset, data, message, path):
    whole = SOURCE.read_bytes()
    path.write_bytes(whole[:offset] + data + whole[offset + len(data) :])
    assert message in refusal(path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"general.architecture": "mamba"}, "has the architecture 'mamba'. GGUF files are read for llama, qwen2"),
        ({"general.type": "adapter"}, "is not a whole model"),
        ({"qwen2.embedding_length": None}, "lacks the field qwen2.embedding_length"),
        ({"qwen2.attention.head_count": 0}, "must be positive, but is 0"),
        ({"qwen2.attention.head_count": [2, 2]}, "must be a whole number"),
        ({"qwen2.block_count": 1 << 30}, "tensors for 1073741824 layers"),
        ({"qwen2.block_count": 2}, "of the model's tensors, such as 'blk.1.attn_q.weight'"),
        ({"qwen2.feed_forward_length": 128}, "is [96, 64], but the file's fields make it [128, 64]"),
        ({"qwen2.rope.scaling.type": "other"}, "scales RoPE in a way that is not supported"),
        ({"qwen2.rope.dimension_count": 16}, "rotates only a part of each head"),
        ({"qwen2.expert_count": 8}, "model with experts"),
    ],
)
def test_bad_fields(fields, message, path):
    assert message in refusal(rewritten(SOURCE, path, fields))


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({GATE.name: None}, f"lacks 1 of the model's tensors, such as '{GATE.name}'"),
        ({"output.bias": np.ones(333, "f4")}, "'output.bias', for which Qwen2ForCausalLM has no place"),
        ({GATE.name: np.ones((96, 64), "i1")}, f"the tensor '{GATE.name}' in the type I8, which is not supported"),
        ({"output_norm.weight": np.full(64, np.inf, "f4")}, "has a value that is not finite"),
    ],
)
def test_bad_tensors(tensors, message, path):
    assert message in refusal(rewritten(SOURCE, path, tensors=tensors))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tokenizer.ggml.tokens": None}, "has no tokenizer"),
        ({"tokenizer.ggml.model": "bert"}, "a tokenizer of the kind 'bert'"),
        ({"tokenizer.ggml.pre": "new"}, "the pre-tokenizer 'new', which is not supported"),
        ({"tokenizer.ggml.merges": ["no such"]}, "the tokenizer of"),
        ({"tokenizer.ggml.merges": ["abc"]}, "the tokenizer of"),
        ({"tokenizer.ggml.merges": [1]}, "values of the wrong type"),
        ({"tokenizer.ggml.token_type": [1]}, "does not have a value for each token"),
    ],
)
def test_bad_tokenizers(fields, message, path):
    assert message in refusal(rewritten(SOURCE, path, fields), load_tokenizer)


def test_missing_and_renamed_parts(path, tmp_path):
    first = shutil.copy(SAMPLES / "qwen3-q8_0-00001-of-00002.gguf", tmp_path)
    with pytest.raises(ModelError, match=r"there is no file '.*qwen3-q8_0-00002-of-00002\.gguf'$"):
        load(first)
    assert "is a part of a split model" in refusal(shutil.copy(first, path))
    assert "has no config.json. Give a file, such as" in refusal(tmp_path)


def test_a_command_prints_only_the_error(path, capsys):
    path.write_bytes(SOURCE.read_bytes()[:-100])
    assert main(["generate", str(path), "--prompt", "hi"]) == 1
    assert capsys.readouterr() == ("", f"tilewright: {refusal(path)}\n")


@pytest.mark.parametrize("count", [40, pytest.param(1500, marks=pytest.mark.slow)])
def test_a_changed_byte_of_the_header_raises_nothing_else(count, tmp_path):
    source = widened(SOURCE, tmp_path / "floats.gguf")
    whole, end, choices, refusals = source.read_bytes(), gguf.GGUFReader(source).data_offset, random.Random(0), 0
    for number in range(count):
        data, path = bytearray(whole), tmp_path / f"{number}.gguf"
        # Most of the middle is the vocabulary.
        offset = choices.choice([choices.randrange(1000), choices.randrange(end), end - choices.randrange(1000)])
        data[offset] ^= 1 << choices.randrange(8)
        path.write_bytes(data)
        try:
            load(path), load_tokenizer(path)
        except ModelError as error:
            assert str(path) in str(error) and "\n" not in str(error)
            refusals += 1
        path.unlink()
    assert refusals > count / 3
