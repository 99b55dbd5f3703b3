"""The modules of a model that was loaded in quantised form. Their own `forward` runs kernels, so they need no patch."""

from __future__ import annotations

from typing import Any, NoReturn

import torch
from torch import nn

import pypto

from .._kernels.linear import linear
from .._kernels.operands import Operand
from . import _expert_layouts as layouts
from ._errors import ModelError
from ._modes import narrowed
from ._packed_weight import PackedWeight, in_floats, operand_of

_GATE_AND_UP = ("gate_proj", "up_proj")


def _project(x: torch.Tensor, matrix: Operand, bias: torch.Tensor | None = None) -> torch.Tensor:
    if matrix.words is None and matrix.scale is None:
        return nn.functional.linear(x, matrix.elements, bias)
    return linear(narrowed(x), matrix._replace(bias=bias))


class PackedLinear(nn.Linear):  # type: ignore[misc]
    def __init__(self, weight: PackedWeight, bias: nn.Parameter | None) -> None:
        nn.Module.__init__(self)
        self.out_features, self.in_features = weight.shape
        self.weight = weight
        self.register_parameter("bias", bias)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if input.shape[-1:] != (self.in_features,):
            raise ModelError(f"the layer takes {self.in_features} features, but its input is {list(input.shape)}")
        rows = input.reshape(-1, self.in_features).contiguous()
        return _project(rows, self.weight.operand(), self.bias).view(*input.shape[:-1], self.out_features)


class PackedEmbedding(nn.Embedding):  # type: ignore[misc]
    """Its rows are multiplied by `embed_scale` if it has one, as in Gemma."""

    def __init__(self, weight: PackedWeight, padding_idx: int | None, embed_scale: float | None) -> None:
        nn.Module.__init__(self)
        self.num_embeddings, self.embedding_dim = weight.shape
        self.weight, self.padding_idx, self.embed_scale = weight, padding_idx, embed_scale

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if input.dtype not in (torch.int32, torch.int64):
            raise ModelError(f"an embedding takes integers, not {input.dtype}")
        rows = self.weight.rows(input.reshape(-1).long().contiguous()).view(*input.shape, self.embedding_dim)
        return rows if self.embed_scale is None else rows * rows.new_tensor(self.embed_scale)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}"


class PackedExperts(nn.Module):  # type: ignore[misc]
    """Stacks of weights: `gate_up_proj`, or `gate_proj` and `up_proj`; and `down_proj`. Some may still be floats.

    Each matrix is [outputs, inputs]. gpt-oss's experts have biases, `alpha` and `limit`, and the others `act_fn`.
    """

    def __init__(self, stock: nn.Module) -> None:
        super().__init__()
        self.num_experts, is_clamped = len(stock.down_proj), layouts.is_clamped(stock)
        self.gate_up_proj, self.down_proj = (
            nn.Parameter(each.detach().mT, each.requires_grad) if is_clamped else each
            for each in (stock.gate_up_proj, stock.down_proj)
        )
        for name in (*layouts.BIASES, "alpha", "limit") if is_clamped else ("act_fn",):
            setattr(self, name, getattr(stock, name))

    @property
    def has_clamped_gate(self) -> bool:
        return hasattr(self, "limit")

    def weight_names(self) -> list[str]:
        return [*(("gate_up_proj",) if hasattr(self, "gate_up_proj") else _GATE_AND_UP), "down_proj"]

    def part_gate_from_up(self) -> None:
        if isinstance(joined := getattr(self, "gate_up_proj", None), nn.Parameter):
            for name, half in zip(_GATE_AND_UP, joined.detach().chunk(2, 1)):
                setattr(self, name, nn.Parameter(half, joined.requires_grad))
            del self.gate_up_proj

    def forward(
        self, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        *gate_up, down = (operand_of(getattr(self, name)) for name in self.weight_names())
        total = torch.zeros_like(hidden_states, dtype=torch.float32)
        for expert in top_k_index.unique().tolist():
            tokens, places = torch.where(top_k_index == expert)
            biases = (self.gate_up_proj_bias, self.down_proj_bias) if self.has_clamped_gate else ()
            first_bias, down_bias = [each[expert] for each in biases] or (None, None)
            both = [_project(hidden_states[tokens], stack.select(expert), first_bias) for stack in gate_up]
            y = _project(self._hidden_units(both), down.select(expert), down_bias)
            total.index_add_(0, tokens, y.float() * top_k_weights[tokens, places, None].float())
        return total.to(hidden_states.dtype)

    def _hidden_units(self, both: list[torch.Tensor]) -> torch.Tensor:
        if self.has_clamped_gate:
            gate, up = both[0].clamp(max=self.limit).unflatten(1, (-1, 2)).unbind(2)
            return (up.clamp(min=-self.limit) + 1) * gate * (gate * self.alpha).sigmoid()
        gate, up = both if len(both) == 2 else both[0].chunk(2, 1)
        return self.act_fn(gate) * up


def _is_plain_embedding(module: nn.Module) -> bool:
    is_scaled = type(module).__name__.endswith("ScaledWordEmbedding") and hasattr(module, "scalar_embed_scale")
    return (type(module) is nn.Embedding or is_scaled) and module.max_norm is None


def can_be_packed(model: nn.Module, name: str) -> bool:
    """Other weights, such as a router's, are read as floats. So is the one that latent attention absorbs."""
    path, _, attribute = name.rpartition(".")
    module = model.get_submodule(path)
    if attribute != "weight":
        return attribute not in layouts.BIASES and (isinstance(module, PackedExperts) or layouts.is_known(module))
    if type(module) in (nn.Linear, PackedLinear):
        return not path.endswith("kv_b_proj")
    return isinstance(module, PackedEmbedding) or _is_plain_embedding(module)


def _refuse_to_save(*args: Any, **kwargs: Any) -> NoReturn:
    raise ModelError("a model with quantised weights cannot be saved as a checkpoint. Load it from its source again")


def _tell_the_owners(model: nn.Module, name: str) -> None:
    """The transformers models that hold this weight must neither save it nor tie it as a tensor."""
    parts = name.split(".")
    for depth in range(len(parts) - 1):
        owner, inner = model.get_submodule(".".join(parts[:depth])), ".".join(parts[depth:])
        if hasattr(owner, "save_pretrained"):
            owner.save_pretrained = _refuse_to_save
        for table in ("_tied_weights_keys", "all_tied_weights_keys"):
            if isinstance(ties := getattr(owner, table, None), dict):
                setattr(
                    owner, table, {target: source for target, source in ties.items() if inner not in (target, source)}
                )


def _weight_for(model: nn.Module, operand: Operand, like: Any) -> PackedWeight:
    """The embedding's or the head's own, if it holds these very codes."""
    ends = (model.get_input_embeddings(), model.get_output_embeddings()) if hasattr(model, "lm_head") else ()
    for held in (getattr(end, "weight", None) for end in ends):
        if isinstance(held, PackedWeight) and held.operand().data.data_ptr() == operand.data.data_ptr():
            return held
    return PackedWeight(operand, like.shape, like.dtype)


def _replace(model: nn.Module, path: str, module: nn.Module) -> None:
    module.train(model.get_submodule(path).training)
    module._is_hf_initialized = True
    model.set_submodule(path, module)


def install_packed(model: nn.Module, name: str, packed: pypto.Packed | Operand) -> None:
    """Puts a quantised matrix, or stack, in the place of the weight of that name. The model may be on the meta device.

    An embedding and a head that are given the same one are tied. A weight that cannot be packed is dequantised.
    """
    operand = packed if isinstance(packed, Operand) else Operand(words=packed.words, layout=packed.layout)
    path, _, attribute = name.rpartition(".")
    module, is_packable = model.get_submodule(path), can_be_packed(model, name)
    if is_packable and attribute != "weight":
        if not isinstance(module, PackedExperts):
            _replace(model, path, module := PackedExperts(module))
        if attribute in _GATE_AND_UP:
            module.part_gate_from_up()
    old = getattr(module, attribute)
    found = [*operand.shape[:-1], operand.shape[-1] if operand.order is None else old.shape[-1]]
    if found != list(old.shape):
        raise ModelError(f"the weight {name} is {found}, but the model's config makes it {list(old.shape)}")
    if not is_packable or (operand.words is None and operand.scale is None):
        setattr(module, attribute, nn.Parameter(in_floats(operand, old.shape[-1], old.dtype), old.requires_grad))
        return
    weight = _weight_for(model, operand, old)
    if isinstance(module, PackedExperts | PackedLinear | PackedEmbedding):
        delattr(module, attribute)
        setattr(module, attribute, weight)
    elif isinstance(module, nn.Linear):
        _replace(model, path, PackedLinear(weight, module.bias))
    else:
        _replace(model, path, PackedEmbedding(weight, module.padding_idx, getattr(module, "scalar_embed_scale", None)))
    _tell_the_owners(model, name)
