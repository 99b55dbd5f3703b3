"""A file's tokenizer. It splits text as llama.cpp does."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from .._errors import ModelError
from .._requirements import import_transformers
from .file import GgufFile
from .header import Array, damaged, gguf

_KINDS = gguf.TokenType
_SPACE = "\u2581"
_ROLES = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
_TEMPLATE = "tokenizer.chat_template"
# A file names only one or two of the tokens at which its model stops.
_ENDS = {"<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>"}
_ENDS |= {"</s>", "<|EOT|>", "<\uff5cend\u2581of\u2581sentence\uff5c>"}
# Its "<|end|>" only ends its reasoning, and the answer follows.
_ENDS_OF_GPT_OSS = {"<|return|>", "<|call|>", "<|endoftext|>"}

_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
# The pre-tokenizers that transformers' table lacks. Each pattern splits what the one before it has left.
_SPLITS = {
    **dict.fromkeys(("gpt-2", "phi-2", "mpt", "olmo", "trillion", "a.x-4.0", "mellum"), (_WORDS,)),
    **dict.fromkeys(("smollm", "starcoder", "refact", "command-r", "minerva-7b"), (r"\p{N}", _WORDS)),
    "default": (r"[\p{P}\$\+<=>\^~\|]+", _WORDS, r"\p{N}+", "[0-9]{3}"),
    "deepseek-coder": ("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+", r"\p{N}"),
}
# These take a word that is in the vocabulary whole, whatever the merges say, and begin with a BOS by default.
_LIKE_LLAMA3 = {"llama3", "llama-v3", "llama-bpe", "falcon3", "midm-2.0", "tekken", "pixtral"}


def _list(file: GgufFile, name: str, holds_text: bool) -> Array:
    array: Array = file.get(f"tokenizer.ggml.{name}", Array)
    if (array.dtype is None) != holds_text:
        raise damaged(file.path, f"the field tokenizer.ggml.{name} holds values of the wrong type")
    if name != "merges" and array.length != file.get("tokenizer.ggml.tokens", Array).length:
        raise damaged(file.path, f"the field tokenizer.ggml.{name} does not have a value for each token")
    return array


def _token_kinds(file: GgufFile) -> np.ndarray:
    """Less those of the tokens at the end that only fill up the embedding."""
    if "tokenizer.ggml.token_type" not in file.fields:
        return np.full(_list(file, "tokens", True).length, _KINDS.NORMAL)
    kinds = _list(file, "token_type", False).numbers()
    return kinds[: np.flatnonzero(kinds != _KINDS.UNUSED).max(initial=-1) + 1]


def _pre_tokenizer_name(file: GgufFile) -> str:
    return file.get("tokenizer.ggml.pre", str, "") or "default"


def _byte_level(file: GgufFile, backend: Any, ids: dict[str, int]) -> None:
    name = _pre_tokenizer_name(file)
    theirs = importlib.import_module("transformers.integrations.gguf.gguf_tokenizer_mapping").GGUF_PRE_TOKENIZER_SPLITS
    if name not in _SPLITS and name not in theirs:
        raise ModelError(f"'{file.path}' has the pre-tokenizer {name!r}, which is not supported")
    splits = [pre_tokenizers.Split(Regex(each), "isolated") for each in _SPLITS.get(name) or [theirs[name]]]
    merges = [tuple(merge.split(" ")) for merge in _list(file, "merges", True).strings()]
    backend.model = models.BPE(ids, merges, ignore_merges=name in _LIKE_LLAMA3)
    backend.pre_tokenizer = pre_tokenizers.Sequence([*splits, pre_tokenizers.ByteLevel(False, use_regex=False)])
    backend.decoder = decoders.ByteLevel()


def _sentencepiece(file: GgufFile, backend: Any, ids: dict[str, int], unknown: str | None) -> None:
    """Any two tokens merge if they make a third, those with the highest score first."""
    scores = _list(file, "scores", False).numbers().tolist()
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(ids, key=lambda token: (-scores[ids[token]], -len(token)))
        for cut in range(len(token) - 1, 0, -1)
        if token[:cut] in ids and token[cut:] in ids
    ]
    backend.model = models.BPE(ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True)
    encoding = [normalizers.Replace(" ", _SPACE)]
    decoding = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if file.get("tokenizer.ggml.add_space_prefix", bool, True):
        encoding.insert(0, normalizers.Prepend(_SPACE))
        decoding.append(decoders.Strip(" ", left=1))
    backend.normalizer, backend.decoder = normalizers.Sequence(encoding), decoders.Sequence(decoding)


def _whole_tokens(tokens: list[str], kinds: np.ndarray, is_phi3: bool) -> list[Any]:
    """Those that are found in the text before it is split. Most of Phi-3's take the spaces after them along."""
    return [
        AddedToken(
            tokens[index],
            special=bool(kinds[index] != _KINDS.USER_DEFINED) or tokens[index] in _ENDS,
            normalized=False,
            rstrip=is_phi3 and tokens[index] not in ("<unk>", "<s>", "<|endoftext|>"),
        )
        for index in np.flatnonzero(np.isin(kinds, (_KINDS.CONTROL, _KINDS.USER_DEFINED, _KINDS.UNKNOWN)))
    ]


def _chat_template(file: GgufFile) -> str | dict[str, str] | None:
    """transformers renders them in Jinja's sandbox. It saves them under their names, so those must be plain words."""
    default = file.get(_TEMPLATE, str, None)
    names = [key.removeprefix(f"{_TEMPLATE}.") for key in file.fields if key.startswith(f"{_TEMPLATE}.")]
    others = {name: file.get(f"{_TEMPLATE}.{name}", str) for name in names if name.isidentifier()}
    return {"default": default, **others} if default and others else default


def _has_vocabulary(file: GgufFile) -> bool:
    return "tokenizer.ggml.tokens" in file.fields


def read_tokenizer(file: GgufFile) -> Any:
    if not _has_vocabulary(file):
        raise ModelError(f"'{file.path}' has no tokenizer")
    kind = file.get("tokenizer.ggml.model", str)
    if kind not in ("gpt2", "llama"):
        raise ModelError(f"'{file.path}' has a tokenizer of the kind {kind!r}, and only 'gpt2' and 'llama' are read")
    with file.explained("tokenizer"):
        # transformers copies the backend that it is given through JSON, so that is filled afterwards.
        tokenizer = import_transformers().TokenizersBackend(
            tokenizer_object=Tokenizer(models.BPE()),
            chat_template=_chat_template(file),
            model_max_length=file.setting("context_length", int, None),
            model_input_names=["input_ids", "attention_mask"],
            clean_up_tokenization_spaces=False,
        )
        kinds = _token_kinds(file)
        tokens = _list(file, "tokens", True).strings()[: len(kinds)]
        ids, backend = dict(zip(tokens, range(len(tokens)))), tokenizer.backend_tokenizer
        roles = {role: file.token_id(name, len(tokens)) for role, name in _ROLES.items()}
        named = {role: tokens[index] for role, index in roles.items() if index is not None}
        if kind == "gpt2":
            _byte_level(file, backend, ids)
        else:
            named = {role: token for role, token in zip(_ROLES, ("<s>", "</s>", "<unk>")) if token in ids} | named
            _sentencepiece(file, backend, ids, named.get("unk_token"))
        backend.add_tokens(_whole_tokens(tokens, kinds, kind == "llama" and file.architecture == "phi3"))
        for role, token in named.items():
            setattr(tokenizer, role, token)
        usually_begins = kind == "llama" or _pre_tokenizer_name(file) in _LIKE_LLAMA3
        tokenizer.add_bos_token = "bos_token" in named and file.get(
            "tokenizer.ggml.add_bos_token", bool, usually_begins
        )
        tokenizer.add_eos_token = "eos_token" in named and file.get("tokenizer.ggml.add_eos_token", bool, False)
    tokenizer.name_or_path = str(file.path)
    return tokenizer


def end_tokens(file: GgufFile, vocabulary_size: int) -> list[int]:
    """The ids of all that end a text or a turn."""
    ends = [file.token_id(role, vocabulary_size) for role in ("eos", "eot", "eom")]
    if _has_vocabulary(file):
        with file.explained("tokenizer"):
            tokens, kinds = _list(file, "tokens", True), _token_kinds(file)[:vocabulary_size]
            whole = np.flatnonzero(np.isin(kinds, (_KINDS.CONTROL, _KINDS.USER_DEFINED))).tolist()
            wanted = _ENDS_OF_GPT_OSS if file.architecture == "gpt-oss" else _ENDS
            ends += [index for index in whole if tokens.string(index) in wanted]
    return [each for each in dict.fromkeys(ends) if each is not None]
