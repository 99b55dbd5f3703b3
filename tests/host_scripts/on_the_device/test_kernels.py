"""Kernels, operators and patched models take npu tensors, and return them."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

import pypto


@pypto.frontend.jit
def product(x: pypto.Tensor, weight: pypto.Tensor):
    return x * weight


def test_a_result_is_on_its_arguments_device():
    x = torch.randn(5, 3).npu(1)
    assert_close(product(x, x), x * x)
    with pytest.raises(ValueError, match="is on cpu, but 'x' is on npu:1"):
        product(x, x.cpu())


def test_a_custom_operator_has_its_derivative():
    @pypto.custom_op("on_the_device::square")
    def square(x: torch.Tensor) -> torch.Tensor:
        return product(x, x)

    x = torch.randn(5, 3, device="npu", requires_grad=True)
    square.register_autograd(lambda _, gradient: 2 * x * gradient)
    assert_close(torch.autograd.grad(square(x).sum(), x)[0], 2 * x)


def test_slow_every_operator_agrees_with_its_reference():
    from pypto_gym._catalog import catalog
    from pypto_gym._checking import check

    def on_the_device(entry):
        def call(*arguments):
            moved = tree_map_only(torch.Tensor, torch.Tensor.npu, arguments)
            results = entry.op(*moved)
            for original, written in zip(arguments, moved):
                if isinstance(original, torch.Tensor):
                    original.copy_(written)
            tree_map_only(torch.Tensor, lambda each: assert_close(each.is_npu, True), results)
            return tree_map_only(torch.Tensor, torch.Tensor.cpu, results)

        return call

    for entry in catalog():
        check(entry, entry.example(), on_the_device(entry))


@torch.no_grad()
def test_slow_a_patched_model_decodes_and_is_captured():
    transformers = pytest.importorskip("transformers")
    from pypto_gym import models

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.Qwen3Config(vocab_size=64, num_hidden_layers=1, head_dim=16, **sizes)
    model, tokens = transformers.Qwen3ForCausalLM(config).eval().npu(), torch.tensor([[1], [5]]).npu()
    stock = model(tokens + 3).logits
    report = models.patch(model)
    for _ in range(3):
        model(tokens)
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        logits = model(tokens).logits
    tokens += 3
    graph.replay()
    assert_close(logits, stock)
    assert "DecoderStack" in str(report) and not report.fallbacks


def test_a_kernel_has_its_derivative():
    x, weight = torch.randn(5, 3).npu(1).requires_grad_(), torch.randn(5, 3).npu(1)
    product(x, weight).sum().backward()
    assert_close(x.grad, weight)
