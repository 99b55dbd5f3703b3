"""Whatever is changed, and whenever, a patched model gives what the stock one gives."""

import random

import pytest
import random_changes
import torch
import transformers
from tiny_models import MODELS, error, left_padded, tiny, with_image

import pypto_gym

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.KernelWarning")

MOMENTS = ["before the patch", "after the patch", "between steps"]
PROMPT, STEPS = 11, 3


class Decoding:
    """A padded batch whose prompt is longer than the windows. With a vision tower, a call with an image as well."""

    def __init__(self, model, ids, mask, image):
        self.model, self.ids, self.mask, self.image, self.logits = model, ids, mask, image, []

    def feed(self, start, end):
        torch.manual_seed(0)
        positions = (self.mask.cumsum(1) - 1).clamp(0)[:, start:end]
        given = {"input_ids": self.ids[:, start:end], "attention_mask": self.mask[:, :end], "position_ids": positions}
        logits = self.model(**given, cache=self.cache, use_cache=True, return_dict=True).logits
        self.logits.append(logits[self.mask[:, start:end].bool()])

    def start(self):
        self.cache = transformers.DynamicCache(config=self.model.config)
        self.feed(0, PROMPT)
        for position in range(PROMPT, PROMPT + STEPS - 1):
            self.feed(position, position + 1)

    def finish(self):
        self.feed(PROMPT + STEPS - 1, PROMPT + STEPS)
        if self.image:
            self.logits.append(self.model(**self.image, use_cache=False, return_dict=True).logits[0])
        return torch.cat(self.logits)

    def run(self):
        self.start()
        return self.finish()


def difference(model, stock, inputs, change, moment):
    """None if the stock model does not survive the change."""
    ours, theirs = Decoding(model, *inputs), Decoding(stock, *inputs)
    if moment == "between steps":
        ours.start(), theirs.start()
    elif moment == "before the patch":
        pypto_gym.unpatch(model)
    try:
        with pytest.MonkeyPatch.context() as patcher:
            change((model, stock), patcher)
            finish = Decoding.finish if moment == "between steps" else Decoding.run
            try:
                expected = finish(theirs)
            except Exception:
                return None
            if moment == "before the patch":
                pypto_gym.patch(model)
            try:
                return error(finish(ours), expected) if expected.isfinite().all() else None
            finally:
                if moment == "before the patch":
                    pypto_gym.unpatch(model)
    finally:
        if moment == "before the patch":
            pypto_gym.patch(model)


def models_and_inputs(name):
    torch.manual_seed(1)
    model, stock = tiny(name), tiny(name)
    image = with_image(stock) if hasattr(stock.config, "vision_config") else None
    return model, stock, (*left_padded(PROMPT + STEPS, 9), image)


@pytest.mark.parametrize("count", [1, pytest.param(25, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", MODELS)
def test_random_changes(name, count):
    chance = random.Random(f"{name} {count}")
    model, stock, inputs = models_and_inputs(name)
    kinds = [
        find(stock) for find in (random_changes.of_attributes, random_changes.of_configs, random_changes.of_modules)
    ]
    kinds.append(random_changes.of_functions(Decoding(stock, *inputs).run))
    pypto_gym.patch(model)
    errors = {}
    for changes in map(list, kinds):
        wanted = len(errors) + count
        for description, change in chance.sample(changes, len(changes)):
            moment = chance.choice(MOMENTS)
            if (found := difference(model, stock, inputs, change, moment)) is not None:
                errors[description, moment] = found
            if len(errors) == wanted:
                break
    assert len(errors) == 4 * count
    assert not {trial: found for trial, found in errors.items() if not found < 2e-4}

    report = model.lm_head.forward.report
    report.fallbacks.clear()
    Decoding(model, *inputs).run()
    assert not report.fallbacks, "all is fused again once the changes are undone"


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_function_that_runs(name):
    model, stock, inputs = models_and_inputs(name)
    changes = list(random_changes.of_functions(Decoding(stock, *inputs).run))
    pypto_gym.patch(model)
    errors = {
        (description, moment): difference(model, stock, inputs, change, moment)
        for description, change in changes
        for moment in ("before the patch", "between steps")
    }
    compared = {trial: found for trial, found in errors.items() if found is not None}
    assert len(compared) > 100 and not {trial: found for trial, found in compared.items() if not found < 2e-4}
