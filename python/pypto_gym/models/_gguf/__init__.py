"""Models in GGUF files. docs/gguf.md is the guide."""

import os
from pathlib import Path
from typing import Any

import torch

Source = str | os.PathLike[str]

MAGIC = b"GGUF"


def is_gguf(source: Source) -> bool:
    """By its name, or else by its first bytes, since Ollama's files have no suffix."""
    path = Path(os.path.expanduser(source))
    if path.suffix.lower() == ".gguf":
        return not path.is_dir()
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


# These import the rest only when they are called, since other checkpoints do not need the package gguf.
def read_config(source: Source) -> Any:
    from . import architectures, file

    return architectures.read_config(file.GgufFile(source))


def reserve_memory(source: Source) -> None:
    """For a caller that has other work to do before it calls `load`, on the same thread."""
    from . import file, weights

    weights.reserve_memory(file.GgufFile(source))


def load_tokenizer(source: Source) -> Any:
    from . import file, tokenizer

    return tokenizer.read_tokenizer(file.GgufFile(source))


def load(source: Source, dtype: torch.dtype | None) -> Any:
    from . import file, model

    return model.load_model(file.GgufFile(source), dtype)
