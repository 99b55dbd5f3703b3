"""Checks the JSON files that a checkpoint has beside config.json, whose fields transformers uses unchecked."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ._diagnosis import require_usable
from ._json_files import JsonFile
from ._requirements import import_transformers

GENERATION = ("generation_config.json",)
WEIGHTS = (*GENERATION, "*.index.json")
TOKENIZER = ("tokenizer_config.json", "tokenizer.json", "vocab.json", "added_tokens.json", "special_tokens_map.json")
PROCESSOR = (*TOKENIZER, "*processor_config.json", "chat_template.json")

_KINDS: dict[str, Callable[[Any], bool]] = {
    "a number": lambda value: type(value) in (int, float),
    "true or false": lambda value: type(value) in (bool, int),
    "a string": lambda value: type(value) is str,
    "an object": lambda value: type(value) is dict,
    "a string or an object": lambda value: type(value) in (str, dict),
    '"left" or "right"': lambda value: value in ("left", "right"),
    "a token's id, or a list of them": lambda value: all(
        type(each) is int for each in (value if type(value) is list else [value])
    ),
}
# For each pattern of files, what the fields must be if they are not null. Their names are regular expressions.
_FIELDS = {
    "generation_config.json": {
        "(bos|eos|pad)_token_id": "a token's id, or a list of them",
        "temperature|top_[kp]|(min|typical)_p|(repetition|length)_penalty|num_beams": "a number",
        "(max|min)_(length|new_tokens)|no_repeat_ngram_size|num_return_sequences": "a number",
        "do_sample|use_cache": "true or false",
    },
    "tokenizer_config.json": {
        "model_max_length": "a number",
        "tokenizer_class": "a string",
        "(bos|eos|pad|unk)_token": "a string or an object",
        "(padding|truncation)_side": '"left" or "right"',
        "added_tokens_decoder": "an object",
    },
    "tokenizer.json": {"model": "an object"},
    "*.index.json": {"weight_map|metadata": "an object"},
}
_REQUIRED = {"tokenizer.json": ("model", "added_tokens"), "*.index.json": ("weight_map", "metadata")}


def _check(file: JsonFile, pattern: str) -> None:
    for name in _REQUIRED.get(pattern, ()):
        if file.settings.get(name) is None:
            raise file.error(f'it has no "{name}"')
    for names, kind in _FIELDS.get(pattern, {}).items():
        for name, value in file.settings.items():
            if value is not None and re.fullmatch(names, name) and not _KINDS[kind](value):
                raise file.error(f"it must be {kind}", (name,))
    if pattern in GENERATION:
        require_usable(file, import_transformers().GenerationConfig.from_dict)


def check_files(folder: Path, patterns: Sequence[str]) -> None:
    for pattern in patterns:
        for path in sorted(folder.glob(pattern)):
            _check(JsonFile(path), pattern)
