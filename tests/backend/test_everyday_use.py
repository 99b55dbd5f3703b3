"""What PyTorch's users do with a compiled model: generate, train, switch modes, and call it from threads."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from backend_checks import assert_like_eager, with_backend
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("interpreted")


@pytest.mark.parametrize(
    ("options", "masks"),
    [
        ({"activation": "gelu", "norm_first": True}, {}),
        ({}, {"src_key_padding_mask": torch.arange(5) >= torch.tensor([[5], [3], [0]])}),
        ({}, {"src_mask": nn.Transformer.generate_square_subsequent_mask(5)}),
    ],
)
@torch.no_grad()
def test_an_encoder_layers_fast_path_is_compiled(options, masks):
    layer = nn.TransformerEncoderLayer(16, 4, 24, batch_first=True, **options).eval()
    for weight in layer.parameters():
        weight.normal_(std=0.4)
    assert_like_eager(lambda x: layer(x.transpose(0, 1), **masks), torch.randn(5, 3, 16))


@pytest.mark.slow
@pytest.mark.parametrize("cache", [None, "static"])
def test_generate_with_a_compiled_forward(cache):
    architectures = pytest.importorskip("architectures")
    model = architectures.of_transformers("AutoModelForCausalLM", "qwen3", **architectures.DECODER)
    prompts = [architectures.padded_text(), {"input_ids": torch.tensor([[5, 6, 7]])}]
    options = {"max_new_tokens": 4, "do_sample": False, "eos_token_id": None, "cache_implementation": cache}
    expected = [model.generate(**prompt, **options) for prompt in prompts]
    model.forward = with_backend(model.forward, fullgraph=True)
    assert_close([model.generate(**prompt, **options) for prompt in prompts], expected)


@pytest.mark.slow
def test_a_module_compiled_in_place_follows_its_modes():
    eager = nn.Sequential(nn.Linear(6, 9), nn.BatchNorm1d(9), nn.Dropout(0.3))
    model, x = copy.deepcopy(eager), torch.randn(5, 6)
    model.compile(backend="tilewright", fullgraph=True, mode="max-autotune")
    for is_training, grad_mode in ((True, torch.enable_grad), (False, torch.inference_mode), (True, torch.no_grad)):
        results = []
        for each in (model, eager):
            torch.manual_seed(1)
            with grad_mode():
                results.append(each.train(is_training)(x))
        assert_close(*results)
    assert_close(model.state_dict(), eager.state_dict())


@pytest.mark.slow
def test_threads_make_the_first_call_together():
    model = nn.Sequential(nn.Linear(8, 24), nn.GELU(), nn.Linear(24, 8)).requires_grad_(False)
    inputs = [torch.randn(2 + index % 7, 8) for index in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(with_backend(model, dynamic=True, fullgraph=True), inputs))
    assert_close(results, [*map(model, inputs)])
