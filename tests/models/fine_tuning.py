"""Fine-tunes under `Trainer`, stock and then patched, and compares the losses. As a program, it is one of the ranks."""

import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import peft
import torch
import transformers
from tiny_models import IMAGE, tiny

import pypto_gym
from pypto_gym.models._loss.head import HeadCall
from tilewright import KernelWarning

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path(__file__).parents[2] / "docs" / "architecture.md"


def examples(source, count):
    """Of differing lengths. Their padding and their first tokens have no labels."""
    if source == "tiny":
        ids, length = [1 + byte % (IMAGE - 1) for byte in TEXT.read_bytes()], 12
    else:
        ids, length = (
            transformers.AutoTokenizer.from_pretrained(source)(" ".join(TEXT.read_text().split())).input_ids,
            24,
        )
    for number, row in enumerate(torch.tensor(ids[: count * length]).view(count, length)):
        mask = torch.arange(length) < length - number % 4
        yield {
            "input_ids": row,
            "attention_mask": mask.long(),
            "labels": row.where(mask & (torch.arange(length) > 1), -100),
        }


def trained(source, method, steps, is_patched, **settings):
    """The loss of each step, and the model."""
    transformers.set_seed(0)
    is_tiny = source == "tiny"
    model = tiny("qwen3") if is_tiny else transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    if method == "lora":
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM"))
    report = pypto_gym.patch(model) if is_patched else None
    rate = (3e-5 if method == "full" else 1e-3) * (30 if is_tiny else 1)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("error", KernelWarning)
        arguments = transformers.TrainingArguments(
            folder,
            **{"per_device_train_batch_size": 2} | settings,
            max_steps=steps,
            warmup_steps=2,
            weight_decay=0.1,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            use_cpu=True,
            disable_tqdm=True,
        )
        optimiser = (pypto_gym.optim.AdamW, {}) if is_patched else (torch.optim.AdamW, {"fused": True})
        trainer = transformers.Trainer(
            model,
            arguments,
            train_dataset=list(examples(source, 4 if is_tiny else 32)),
            optimizer_cls_and_kwargs=(optimiser[0], optimiser[1] | {"lr": rate}),
        )
        trainer.remove_callback(transformers.PrinterCallback)
        with mock.patch.object(HeadCall, "logits", side_effect=AssertionError("the logits were computed")):
            trainer.train()
    assert not (report and report.fallbacks)
    return torch.tensor([entry["loss"] for entry in trainer.state.log_history if "loss" in entry]), trainer


def assert_follows_stock(source, method, steps, tolerance=1e-3, **settings):
    expected = trained(source, method, steps, False, **settings)[0]
    losses, trainer = trained(source, method, steps, True, **settings)
    print(f"{method}: from {expected[0]:.3f} to {expected[-1]:.3f}, apart by {(losses - expected).abs().max():.1e}")
    assert len(losses) == steps and expected[-4:].mean() < 0.9 * expected[:2].mean()
    torch.testing.assert_close(losses, expected, rtol=tolerance, atol=tolerance)
    return trainer


if __name__ == "__main__":
    source, steps, *methods = sys.argv[1:]
    for method in methods:
        # Unless told otherwise, Trainer has DDP look for unused parameters.
        settings = {"ddp_backend": "gloo", "ddp_find_unused_parameters": method == "full"}
        trainer = assert_follows_stock(source, method, int(steps), per_device_train_batch_size=1, **settings)
        assert isinstance(trainer.model_wrapped, torch.nn.parallel.DistributedDataParallel)
        assert torch.distributed.get_world_size() == 2
        del trainer
    torch.distributed.destroy_process_group()
