"""Writes a kernel, registers it with PyTorch, swaps it into a model, and takes gradients through it.

python examples/own_kernel_in_a_model.py
"""

import torch
from transformers import Qwen3Config, Qwen3ForCausalLM
from transformers.models.qwen3.modeling_qwen3 import Qwen3MLP

import pypto
import pypto_gym
from pypto_gym.models import Block, Rule, compare

Rows = pypto.Tensor([pypto.DYNAMIC, ...])


# 1. The kernel: `silu(gate) * up`. Its backward is derived.


@pypto.frontend.jit
def gate_rows(gate: Rows, up: Rows, y: Rows) -> None:
    y[:] = pypto.silu(gate) * up


# 2. The operator, which autograd and torch.compile understand.


@pypto.custom_op("example::silu_gate")
def silu_gate(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(up)
    gate_rows(gate, up, y)
    return y


# 3. The fused module, which replaces each of the model's feed-forward layers.


class TrainableMlp(Block):
    differentiable = True

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        mlp, rows = self.module, x.flatten(0, -2)
        return mlp.down_proj(silu_gate(mlp.gate_proj(rows), mlp.up_proj(rows))).view(x.shape)


def gradients(model: Qwen3ForCausalLM, ids: torch.Tensor) -> torch.Tensor:
    loss = model(input_ids=ids, labels=ids).loss
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(model.parameters()))])


def main() -> float:
    torch.manual_seed(0)
    sizes = {"hidden_size": 52, "intermediate_size": 76, "num_hidden_layers": 2, "vocab_size": 211}
    model = Qwen3ForCausalLM(Qwen3Config(**sizes, num_attention_heads=4, num_key_value_heads=2, head_dim=20))
    ids = torch.randint(211, (2, 33))
    expected = gradients(model, ids)

    report = pypto_gym.patch(model, rules=[Rule(Qwen3MLP, TrainableMlp)])
    print(compare(model, input_ids=ids))
    error = float((gradients(model, ids) - expected).norm() / expected.norm())
    print(report)
    print(f"The gradients differ from the stock model's by {error:.1e}")
    return error


if __name__ == "__main__":
    main()
