"""Fine-tuning under `Trainer` follows the stock model's losses."""

import json
import os
from unittest import mock

import pytest
import torch
import transformers
from ranks import torchrun
from tiny_models import tiny

from tilewright._benchmarks import training
from tilewright._cli import main

pytest.importorskip("peft")
import fine_tuning
from fine_tuning import CHECKPOINT, assert_follows_stock, examples, trained

METHODS = ["full", "lora"]


@pytest.fixture(autouse=True)
def with_gradients(no_gradients):
    with torch.enable_grad():
        yield


@pytest.fixture(autouse=True)
def fresh_accelerator():
    """accelerate keeps its settings in a singleton, and in the environment."""
    from accelerate.state import AcceleratorState, GradientState

    with mock.patch.dict(os.environ):
        yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.mark.parametrize("method", METHODS)
def test_a_tiny_model(method, interpreted):
    assert_follows_stock("tiny", method, 6)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "settings",
    [{"bf16": True, "tolerance": 0.03}, {"gradient_checkpointing": True}, {"gradient_accumulation_steps": 2}],
    ids=lambda settings: next(iter(settings)),
)
def test_trainers_settings(method, settings):
    assert_follows_stock("tiny", method, 12, **settings)


@pytest.mark.slow
def test_predictions_have_their_logits(interpreted):
    data = list(examples("tiny", 3))
    ours, theirs = (trained("tiny", "full", 1, is_patched)[1].predict(data) for is_patched in (True, False))
    torch.testing.assert_close(ours.predictions, theirs.predictions, rtol=1e-3, atol=1e-3)
    assert ours.metrics["test_loss"] == pytest.approx(theirs.metrics["test_loss"], 1e-4)


@pytest.mark.slow
def test_a_tiny_model_as_two_ranks():
    torchrun(fine_tuning.__file__, "tiny", "12", *METHODS)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("ranks", [1, 2])
def test_fifty_steps_of_a_trained_model(method, ranks):
    try:
        transformers.AutoTokenizer.from_pretrained(CHECKPOINT)
    except OSError as error:
        pytest.skip(f"the checkpoint could not be downloaded: {error}")
    if ranks == 1:
        assert_follows_stock(CHECKPOINT, method, 50)
    else:
        torchrun(fine_tuning.__file__, CHECKPOINT, "50", method)


@pytest.mark.slow
def test_the_benchmark_gives_time_and_memory(compiled, tmp_path, monkeypatch, capsys):
    tiny("qwen3").save_pretrained(tmp_path / "model")
    monkeypatch.setattr(training, "SOURCE", str(tmp_path / "model"))
    monkeypatch.setattr(training, "LENGTH", 9)
    command = ["bench", "training", "--eager", "--rows", "LoRA step, bf16", "--json", str(tmp_path / "rows.json")]
    assert main(command) == 0
    (row,) = json.loads((tmp_path / "rows.json").read_text())["rows"]
    assert {side: len(samples) for side, samples in row["samples"].items()} == {"tilewright": 7, "stock": 7}
    assert row["figures"]["of its memory"] == row["figures"]["GB"] / row["figures"]["stock GB"] > 0

    (tmp_path / "model" / "model.safetensors").unlink()
    assert main(command) == 1 and "a training process ended" in capsys.readouterr().err
