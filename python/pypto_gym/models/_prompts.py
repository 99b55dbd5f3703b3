"""Makes a model's inputs of a user's text and images."""

import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import _gguf
from ._errors import ModelError
from ._loading import Source, explained, read_config
from ._requirements import import_transformers


def _open_image(path: Path) -> Any:
    """Opened here, since transformers would fetch a name that looks like an address."""
    images, operations = (importlib.import_module(f"PIL.{name}") for name in ("Image", "ImageOps"))
    try:
        with images.open(path) as image:
            return operations.exif_transpose(image).convert("RGB")
    except (OSError, images.DecompressionBombError) as error:
        raise ModelError(f"'{path}' cannot be read as an image: {getattr(error, 'strerror', None) or error}") from None


class Prompter:
    def __init__(self, source: str, config: Any, has_images: bool, trust_remote_code: bool) -> None:
        transformers, self._source = import_transformers(), os.path.expanduser(source)
        if has_images and getattr(config, "vision_config", None) is None:
            raise ModelError(f"'{source}' takes no images")
        if _gguf.is_gguf(source):
            self._encoder = self.tokenizer = _gguf.load_tokenizer(source)
            return
        with explained("processor" if has_images else "tokenizer", source):
            kind = transformers.AutoProcessor if has_images else transformers.AutoTokenizer
            self._encoder = kind.from_pretrained(self._source, config=config, trust_remote_code=trust_remote_code)
        self.tokenizer = getattr(self._encoder, "tokenizer", self._encoder)
        # With no files to read, transformers makes a tokenizer that has only its special tokens.
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise ModelError(f"'{source}' has no tokenizer")

    def encode(self, text: str, images: Sequence[Path] = (), system: str | None = None) -> dict[str, Any]:
        """As the user's turn of a chat, if the model has a template for one."""
        if any("\ud800" <= letter <= "\udfff" for letter in text + (system or "")):
            raise ModelError("the prompt is not valid in the terminal's encoding")
        pictures = [{"type": "image", "image": _open_image(path)} for path in images]
        with explained("chat template", self._source):
            if not pictures and not self._encoder.chat_template:
                encoded = self._encoder(text if system is None else f"{system}\n\n{text}", return_tensors="pt")
            else:
                turn = {"role": "user", "content": [*pictures, {"type": "text", "text": text}] if pictures else text}
                content = [{"type": "text", "text": system}] if pictures else system
                turns = [turn] if system is None else [{"role": "system", "content": content}, turn]
                encoded = self._encoder.apply_chat_template(
                    turns, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
                )
        if encoded["input_ids"].numel() == 0:
            raise ModelError("the prompt is empty")
        return {name: value for name, value in encoded.items() if pictures or name in ("input_ids", "attention_mask")}


def load_tokenizer(source: Source, *, trust_remote_code: bool = False) -> Any:
    """The transformers tokenizer, with its chat template, of anything that `load` takes."""
    if _gguf.is_gguf(source):
        return _gguf.load_tokenizer(source)
    return Prompter(os.fspath(source), read_config(source, trust_remote_code), False, trust_remote_code).tokenizer


def context_of(config: Any) -> int:
    """The most tokens that the model takes. Some, such as BLOOM and Mamba, have no limit."""
    text = config.get_text_config()
    return getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", None) or sys.maxsize


def room_after(inputs: dict[str, Any], config: Any) -> int:
    """How many new tokens fit in the context."""
    length, context = inputs["input_ids"].shape[1], context_of(config)
    if length >= context:
        raise ModelError(f"the prompt has {length} tokens, and the model's context holds {context} with the answer")
    return int(context - length)
