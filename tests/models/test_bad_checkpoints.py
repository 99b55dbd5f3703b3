"""An error about a checkpoint's JSON names the file, the line and the cause."""

import json
import re
import shutil

import pytest
import torch
from tiny_models import save_with_tokenizer, tiny, tokens

from pypto_gym.models import ModelError, load
from pypto_gym.models._loading import read_config
from pypto_gym.models._prompts import Prompter

INDEX = "model.safetensors.index.json"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("saved"), tiny("qwen3", vocab_size=260)
    save_with_tokenizer(model, folder)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="100KB")
    return folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


def refusal(folder):
    with pytest.raises(ModelError) as caught:
        load(folder)
        Prompter(str(folder), read_config(folder), False, False).encode("hello")
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b'{\n "a": 1,\n "b": 2,\n}', "line 3, column 8: .* trailing comma"),
        (b'{\r\n "a": 1\r\n "b": 2}', "line 3, column 2: a comma is missing after line 2"),
        (b'{\r "a": 1, // one\r "b": 2}', "line 2, column 10: JSON has no comments"),
        (b"{\n 'a': 1}", "line 2, column 2: JSON takes only straight double quotes"),
        (b'{\n "a": True}', "line 2, column 7: JSON spells these true, false and null"),
        (b'{\n "a": 1,\n\n', "line 2, column 9: the file ends too early"),
        (b'{\n "a": "C:\\models"}', r"line 2, column 10: Invalid \\escape"),
        (b" \n", "it is empty"),
        (b"\n[1]", r"line 2 starts \[1\]"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a pointer of Git LFS"),
        (b'{\n "a": "caf\xe9"}', "line 2: the byte 0xe9 is not UTF-8"),
        ("{}".encode("utf-8-sig"), r"is in UTF-8 with a byte order mark \(BOM\)"),
        ("{}".encode("utf-16"), "is in UTF-16"),
    ],
)
def test_text_that_is_no_json_object(folder, text, message):
    (folder / "config.json").write_bytes(text)
    assert re.search(f"config.json'.*{message}", refusal(folder))


@pytest.mark.parametrize("name", ["generation_config.json", INDEX, "tokenizer_config.json", "tokenizer.json"])
def test_the_other_files(folder, name):
    text = (folder / name).read_text()
    (folder / name).write_text(text.replace("\n", "\n\n,", 1))
    assert f"{name}' is not a JSON object: line 3, column 1" in refusal(folder)
    (folder / name).write_text(text, "utf-8-sig")
    assert f"{name}' is in UTF-8 with a byte order mark" in refusal(folder)


def change(path, field, value):
    """Returns the field's line. `...` removes it."""
    settings = inner = json.loads(path.read_text())
    *outer, last = field.split(".")
    for key in outer:
        inner = inner[key]
    inner[last] = value
    if value is ...:
        del inner[last]
    text = json.dumps(settings, indent=2)
    path.write_text(text)
    return text.partition(f'"{last}":')[0].count("\n") + 1


@pytest.mark.parametrize(
    ("name", "field", "value", "cause"),
    [
        ("config.json", "hidden_size", "52", "expected int, got str"),
        ("config.json", "hidden_size", -1, "negative dimension"),
        ("config.json", "num_key_value_heads", 0, "by zero"),
        ("config.json", "hidden_act", "swishy", "not a known name"),
        ("config.json", "dtype", "float17", "float17"),
        ("config.json", "rope_parameters.rope_theta", "1e4", "'str'"),
        ("config.json", "rope_parameters.rope_type", "yarn", "factor"),
        ("config.json", "num_hidden_layers", 3, "layer_types"),
        ("config.json", "intermediate_size", 80, "[52, 76] and not [52, 80]"),
        ("config.json", "model_type", "qwn3", "is unknown"),
        ("config.json", "model_type", 3, "must be a string"),
        ("generation_config.json", "eos_token_id", "2", "must be a token's id"),
        ("generation_config.json", "do_sample", "false", "must be true or false"),
        ("generation_config.json", "max_new_tokens", -1, "greater than 0"),
        ("tokenizer_config.json", "model_max_length", "9", "must be a number"),
        (INDEX, "weight_map", [], "must be an object"),
    ],
)
def test_a_bad_value(folder, name, field, value, cause):
    line = change(folder / name, field, value)
    message = refusal(folder)
    assert f"{name}', " in message and f'line {line} ("{field}": {json.dumps(value)})' in message and cause in message


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("config.json", "model_type"),
        ("config.json", "hidden_size"),
        ("config.json", "num_key_value_heads"),
        (INDEX, "weight_map"),
        ("tokenizer.json", "model"),
    ],
)
def test_a_missing_field(folder, name, field):
    change(folder / name, field, ...)
    assert re.search(f'{name}\'.* has no "{field}"', refusal(folder))


def test_a_field_of_an_inner_config(tmp_path):
    tiny("qwen3_vl").save_pretrained(tmp_path)
    change(tmp_path / "config.json", "vision_config.hidden_size", "48")
    lines = (tmp_path / "config.json").read_text().splitlines()
    line = lines.index('    "hidden_size": "48",') + 1
    assert f'config.json\', line {line} ("vision_config.hidden_size": "48"): ' in refusal(tmp_path)


def test_line_ends_of_windows_change_nothing(saved, folder):
    for path in folder.glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    ids = tokens(1, 5)
    assert torch.equal(load(folder)(ids).logits, load(saved)(ids).logits)
