"""What a checkpoint's config says of its quantised weights. The rest is read from their tensors."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from .._errors import ModelError
from .._json_files import Field, JsonFile

# Where AutoGPTQ and AutoAWQ kept their settings before config.json had them.
_OWN_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq"}
_COMPRESSED_FORMATS = ("pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "dense")


@dataclass(frozen=True)
class Scheme:
    """A checkpoint may mix several widths and sizes.

    Attributes:
        method: "gptq", "awq", "compressed-tensors", "fp8" or "mxfp4".
        widths: the bits of its integer codes.
        row_groups, column_groups: how many rows and columns share a scale, unless one or all do.
        stored_zero_bias: how far its zero points are stored below their values.
        may_borrow: whether its writer may have taken that from whole words, so that a 0 borrows from its neighbour.
        reorders: whether the groups' columns may be scattered.
    """

    method: str
    widths: tuple[int, ...] = ()
    row_groups: tuple[int, ...] = ()
    column_groups: tuple[int, ...] = ()
    is_symmetric: bool = False
    stored_zero_bias: int = 0
    may_borrow: bool = False
    reorders: bool = False


@dataclass(frozen=True)
class _Settings:
    """An object in a JSON file."""

    file: JsonFile
    place: Field

    @property
    def values(self) -> dict[str, Any]:
        values = self.file.value_of(self.place) if self.place else self.file.settings
        if not isinstance(values, dict):
            raise self.file.error("it must be an object", self.place)
        return values

    def inner(self, key: str) -> _Settings:
        if key not in self.values:
            raise self.file.error(f'it has no "{key}"', self.place)
        return _Settings(self.file, (*self.place, key))

    def error(self, cause: str, key: str) -> ModelError:
        return self.file.error(cause, (*self.place, key))

    def choice(self, keys: str, choices: Collection[Any], what: str, default: Any = None) -> Any:
        """The value of the first of the keys that is there."""
        key = next((key for key in keys.split() if self.values.get(key) is not None), None)
        if key is None:
            return default
        value = self.values[key]
        value = value.lower() if isinstance(value, str) else value
        if value not in tuple(choices):
            supported = ", ".join(map(repr, choices))
            raise self.error(f"the {what} {value!r} is not supported. These are: {supported}", key)
        return value

    def sizes(self, key: str) -> tuple[int, ...]:
        """A size of -1 stands for all."""
        value = self.values.get(key)
        sizes = value if isinstance(value, list) else [] if value in (None, -1) else [value]
        if not all(type(size) is int and size > 0 for size in sizes):
            raise self.error("a size must be a positive integer", key)
        return tuple(sizes)

    def refuse(self, key: str, what: str) -> None:
        if self.values.get(key):
            raise self.error(f"{what} are not supported", key)


def _gptq(settings: _Settings) -> Scheme:
    version = settings.choice("checkpoint_format format", ("gptq", "gptq_v2"), "GPTQ layout", "gptq")
    settings.refuse("is_marlin_format", "weights in Marlin's layout")
    settings.refuse("adapter", "weights that need an adapter")
    settings.refuse("rotation", "rotated weights")
    settings.choice("bits", (2, 4, 8), "width")
    return Scheme(
        "gptq",
        (2, 4, 8),
        column_groups=settings.sizes("group_size"),
        is_symmetric=bool(settings.values.get("sym", True)),
        stored_zero_bias=int(version == "gptq"),
        may_borrow=version == "gptq" and "gptqmodel" in str(settings.values.get("meta")).lower(),
        reorders=bool(settings.values.get("desc_act")),
    )


def _awq(settings: _Settings) -> Scheme:
    for key in ("version", "checkpoint_format", "format"):
        settings.choice(key, ("gemm",), "AWQ layout")
    if settings.values.get("backend") == "llm-awq":
        raise settings.error("the layout of 'llm-awq' is not supported", "backend")
    settings.choice("bits w_bit", (4,), "width")
    return Scheme("awq", (4,), column_groups=settings.sizes("group_size") + settings.sizes("q_group_size"))


def _fp8(settings: _Settings) -> Scheme:
    block = settings.sizes("weight_block_size")
    return Scheme("fp8", row_groups=block[:1], column_groups=block[1:])


def _compressed_tensors(settings: _Settings) -> Scheme:
    settings.choice("format", (*_COMPRESSED_FORMATS, "mixed-precision"), "layout")
    settings.refuse("transform_config", "transformed weights")
    if settings.values.get("sparsity_config"):
        settings.inner("sparsity_config").choice("format", ("dense",), "sparse layout")
    widths: list[int] = []
    rows: list[int] = []
    columns: list[int] = []
    reorders = False
    groups = settings.inner("config_groups")
    for group in map(groups.inner, groups.values):
        group.choice("format", _COMPRESSED_FORMATS, "layout")
        if group.values.get("weights"):
            weights = group.inner("weights")
            is_integer = weights.choice("type", ("int", "float"), "type", "int") == "int"
            bits = weights.choice("num_bits", (2, 4, 8) if is_integer else (8,), "width", 8)
            strategy = weights.choice("strategy", ("tensor", "channel", "group", "block"), "strategy")
            block = weights.sizes("block_structure") if strategy == "block" else ()
            widths += [bits] * is_integer
            rows += block[:1]
            columns += block[1:] + weights.sizes("group_size")
            reorders |= weights.values.get("actorder") in ("group", "dynamic", True)
    return Scheme("compressed-tensors", tuple(widths), tuple(rows), tuple(columns), reorders=reorders)


_READERS: dict[str, Callable[[_Settings], Scheme]] = {
    "gptq": _gptq,
    "awq": _awq,
    "compressed-tensors": _compressed_tensors,
    "fp8": _fp8,
    "fbgemm_fp8": _fp8,
    "mxfp4": lambda _: Scheme("mxfp4"),
}


def scheme_of(config: JsonFile) -> Scheme | None:
    """None if the weights are floats."""
    top = _Settings(config, ())
    holders = [top, top.inner("text_config")] if isinstance(config.settings.get("text_config"), dict) else [top]
    for holder in holders:
        for key in ("quantization_config", "compression_config"):
            if holder.values.get(key):
                settings = holder.inner(key)
                method = settings.choice("quant_method", _READERS, "quantisation method")
                if method is None:
                    raise holder.error('it has no "quant_method"', key)
                return _READERS[method](settings)
    for name, method in _OWN_FILES.items():
        if (path := config.path.with_name(name)).is_file():
            settings = _Settings(JsonFile(path), ())
            return _READERS[settings.choice("quant_method", _READERS, "quantisation method", method)](settings)
    return None
