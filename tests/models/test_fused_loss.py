"""With labels, the head and the cross-entropy are one kernel. A stock model is the oracle."""

import copy
import io
import pickle
import warnings

import pytest
import torch
from accelerate.utils import convert_to_fp32
from tiny_models import MODELS, VOCABULARY, assert_close, error, pair, tiny, tokens
from torch import nn
from torch.nn.functional import cross_entropy

import pypto
import pypto_gym
from pypto_gym.models import ModelError
from pypto_gym.models._loss import summed
from pypto_gym.models._loss.head import HeadCall

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft", "error::tilewright.KernelWarning")


@pytest.fixture(autouse=True)
def with_gradients(no_gradients, monkeypatch):
    """Also makes the tiles short, so that a few tokens fill several."""
    monkeypatch.setattr(summed, "_FEWEST_ROWS", 5)
    with torch.enable_grad():
        yield


@pytest.fixture
def computed(monkeypatch):
    """It gets an item each time that whole logits are computed."""
    calls, logits = [], HeadCall.logits
    monkeypatch.setattr(HeadCall, "logits", lambda self: calls.append(1) or logits(self))
    return calls


class Small(nn.Module):
    """A head, and as little else as will give it a gradient to pass on."""

    def __init__(self, loss=None, dtype=torch.float32, is_tied=False):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.embedding, self.lm_head = nn.Embedding(VOCABULARY, 32), nn.Linear(32, VOCABULARY, bias=not is_tied)
        if is_tied:
            self.embedding.weight = self.lm_head.weight
        self.loss = loss or flat_loss
        self.to(dtype)

    def forward(self, ids, labels=None):
        logits = self.lm_head(self.embedding(ids))
        return None if labels is None else self.loss(logits, labels), logits


def flat_loss(logits, labels, **options):
    return cross_entropy(logits.float().view(-1, VOCABULARY), labels.reshape(-1), **options)


def small_pair(*args, **options):
    model = Small(*args, **options)
    pypto_gym.patch(model)
    return model, Small(*args, **options)


def batch():
    ids = tokens(2, 7)
    return ids, tokens(2, 7).masked_fill(torch.rand(2, 7) < 0.25, -100)


def assert_same_gradients(model, stock, tolerance=1e-4):
    for (name, ours), theirs in zip(model.named_parameters(), stock.parameters(), strict=True):
        assert (ours.grad is None) == (theirs.grad is None), name
        if theirs.grad is not None:
            difference = (ours.grad.double() - theirs.grad.double()).norm()
            assert ours.grad.dtype == theirs.grad.dtype
            assert difference <= tolerance * (theirs.grad.double().norm() + 1e-2), name


def assert_trains_alike(model, stock, objective, tolerance=1e-4):
    losses = [objective(each) for each in (model, stock)]
    assert_close(*(each.detach() for each in losses), tolerance)
    for loss in losses:
        (loss * 1.5).backward()
    assert_same_gradients(model, stock, tolerance)


@pytest.mark.parametrize("frozen", ["", "lm_head.weight", "lm_head.weight lm_head.bias", "embedding.weight"])
def test_the_loss_and_its_gradients_need_no_logits(frozen, computed, request):
    request.getfixturevalue("interpreted" if frozen else "compiled")
    (ids, labels), models = batch(), small_pair()
    for model in models:
        for name in frozen.split():
            model.get_parameter(name).requires_grad_(False)
    assert_trains_alike(*models, lambda model: model(ids, labels)[0])
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_close(*(model(ids, labels)[0] for model in models))
    assert not computed
    assert type(models[0](ids)[1]) is torch.Tensor


FUSED_LOSSES = {
    "shifted": lambda z, y: flat_loss(z[..., :-1, :].contiguous(), y[..., 1:]),
    "reshaped": lambda z, y: cross_entropy(z[:, 2:].reshape(-1, VOCABULARY), y[:, 2:].flatten()),
    "classes first": lambda z, y: cross_entropy(z.transpose(1, 2), y, reduction="sum"),
    "one sequence": lambda z, y: cross_entropy(z[1], y[1].clamp(0), ignore_index=0),
    "capped": lambda z, y: flat_loss((torch.tanh(3 * z / 2) * 2) / -0.7, y),
}
OTHER_LOSSES = {
    "smoothed": lambda z, y: flat_loss(z, y, label_smoothing=0.2),
    "weighted": lambda z, y: flat_loss(z, y, weight=torch.linspace(1, 2, VOCABULARY)),
    "by token": lambda z, y: flat_loss(z, y, reduction="none").square().mean(),
    "soft targets": lambda z, y: cross_entropy(z[0], torch.eye(VOCABULARY)[y[0].clamp(0)]),
    "some classes": lambda z, y: cross_entropy(z[0, :, :205], y[0]),
    "capped twice": lambda z, y: flat_loss(z.tanh().tanh(), y),
    "in place": lambda z, y: flat_loss(z.div_(3), y),
    "written later": lambda z, y: (lambda half: z.mul_(3).mean() + flat_loss(half, y))(z / 2),
    "z-loss": lambda z, y: flat_loss(z, y) + z.logsumexp(-1).square().mean(),
    "detached": lambda z, y: flat_loss(z.detach(), y) + z.mean(),
    "a leaf": lambda z, y: flat_loss(z.detach().requires_grad_(), y),
    "its own backward": lambda z, y: flat_loss(Reversed.apply(z), y),
}


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, grad: -grad)


@pytest.mark.parametrize("name", FUSED_LOSSES | OTHER_LOSSES)
def test_a_users_loss(name, computed, interpreted):
    (ids, labels), models = batch(), small_pair((FUSED_LOSSES | OTHER_LOSSES)[name], is_tied=True)
    assert_trains_alike(*models, lambda model: model(ids, labels)[0])
    with torch.inference_mode(name != "a leaf"):
        assert_close(*(model(ids, labels)[0].detach() for model in models))
    assert bool(computed) == (name in OTHER_LOSSES)


@pypto.jit
def doubled(x):
    return x * 2


def saved_and_loaded(tensor):
    torch.save(tensor, file := io.BytesIO())
    file.seek(0)
    return torch.load(file)


READINGS = {
    "numpy": lambda z: torch.from_numpy(z.detach().numpy()),
    "list": lambda z: torch.tensor(z.tolist()),
    "data": lambda z: z.data,
    "pickle": lambda z: pickle.loads(pickle.dumps(z)),
    "save": saved_and_loaded,
    "deepcopy": lambda z: copy.deepcopy(z),
    "dlpack": lambda z: torch.from_dlpack(z.detach()),
    "kernel": lambda z: doubled(z) / 2,
    "iteration": lambda z: torch.stack(list(z)),
    "cat": lambda z: torch.cat([z[:1], z[1:]]),
    "mT": lambda z: z.mT.mT,
    "reshaped in place": lambda z: z.unsqueeze_(0).transpose_(1, 2)[0].transpose(0, 1),
    "written": lambda z: (z[0].mul_(2), z[1].mul_(2), z / 2)[2],
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", READINGS)
def test_the_logits_are_there_for_whoever_reads_them(name, mode, interpreted):
    (ids, labels), (model, stock) = batch(), small_pair()
    with mode():
        logits = model(ids, labels)[1]
        assert isinstance(logits, torch.Tensor) and logits.shape == (2, 7, VOCABULARY)
        assert_close(READINGS[name](logits).detach(), stock(ids)[1].detach())
    assert "tensor([" in repr(logits) and logits.data_ptr()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Dynamo does not know")
@pytest.mark.parametrize("is_whole", [False, True])
def test_compiled_code_reads_them(is_whole, interpreted):
    (ids, labels), models = batch(), small_pair()
    penalty = torch.compile(lambda logits: logits.logsumexp(-1).square().mean(), backend="aot_eager")

    def objective(model):
        loss, logits = (torch.compile(model, backend="aot_eager") if is_whole else model)(ids, labels)
        return loss + penalty(logits)

    assert_trains_alike(*models, objective)


@pytest.mark.parametrize("reading", [lambda z: z[:, -1], doubled, Reversed.apply, lambda z: z.mul_(2)])
def test_the_logits_are_differentiable_beside_the_loss(reading, interpreted):
    ids, labels = batch()

    def objective(model):
        loss, logits = model(ids, labels)
        return loss + reading(logits).square().mean()

    assert_trains_alike(*small_pair(is_tied=True), objective)


def test_a_gradient_that_is_observed_at_the_logits_passes_through_them(interpreted):
    (ids, labels), found = batch(), []

    def objective(model):
        loss, logits = model(ids, labels)
        found.append(torch.autograd.grad(loss, logits, retain_graph=True)[0])
        loss, logits = model(ids, labels)
        logits.register_hook(lambda grad: grad * 3)
        return loss

    assert_trains_alike(*small_pair(FUSED_LOSSES["capped"]), objective)
    assert_close(*found)


def test_second_derivatives_and_a_second_backward(interpreted):
    ids, labels = batch()

    def penalty(model):
        (grad,) = torch.autograd.grad(model(ids, labels)[0], model.lm_head.weight, create_graph=True)
        return grad.square().sum()

    def twice(model):
        (loss := model(ids, labels)[0]).backward(retain_graph=True)
        return loss

    def batched(model):
        grads = torch.autograd.grad(model(ids, labels)[0], model.lm_head.bias, torch.arange(3.0), is_grads_batched=True)
        return grads[0]

    assert_trains_alike(*small_pair(is_tied=True), penalty)
    assert_trains_alike(*small_pair(), twice)
    assert_close(*map(batched, small_pair()))


@pytest.mark.parametrize("kind", [pypto_gym.optim.AdamW, lambda weights: torch.optim.AdamW(weights, fused=True)])
@pytest.mark.parametrize("length", [7, 20])
def test_after_an_optimisers_step_the_logits_are_still_those_of_the_call(kind, length, computed, interpreted):
    ids, (model, stock) = tokens(2, length), small_pair()
    loss, logits = model(ids, ids)
    loss.backward()
    kind(model.parameters()).step()
    assert bool(computed) == (logits.numel() < model.lm_head.weight.numel())
    assert_close(logits.detach(), stock(ids)[1].detach(), 1e-5)
    assert error(model(ids)[1].detach(), logits.detach()) > 1e-3


@pytest.mark.parametrize("name", ["weight", "bias"])
def test_after_any_other_change_it_is_too_late_to_read_them(name, interpreted):
    (ids, labels), (model, stock) = batch(), small_pair()
    unread, taken = model(ids, labels)[1], model(ids, labels)[1].detach()
    getattr(model.lm_head, name).data[17] += 1e-3
    with pytest.raises(ModelError, match="weights have changed"):
        unread.sum()
    assert_close(taken, stock(ids)[1].detach(), 1e-5)


def test_a_loss_that_is_taken_later_is_of_the_calls_logits(interpreted):
    (ids, labels), models = batch(), small_pair(lambda logits, labels: None)
    logits = [model(ids, labels)[1] for model in models]
    models[0].lm_head.bias.grad = torch.randn(VOCABULARY)
    torch.optim.SGD([models[0].lm_head.bias], 1.0).step()
    assert_close(*(flat_loss(each, labels).detach() for each in logits))


def test_ignored_and_wrong_labels(computed, interpreted):
    ids, (model, stock) = tokens(2, 7), small_pair()
    for each in (model, stock):
        loss, _ = each(ids, torch.full_like(ids, -100))
        assert loss.isnan()
        loss.backward()
    assert_same_gradients(model, stock)
    for label in (-1, VOCABULARY):
        with pytest.raises(IndexError, match=f"Target {label} is out of bounds"):
            model(ids, ids.index_fill(1, torch.tensor([3]), label))
    assert not computed


@pytest.mark.parametrize("is_autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_floats(dtype, is_autocast, computed, interpreted):
    (ids, labels), models, results = batch(), small_pair(dtype=torch.float32 if is_autocast else dtype), []

    def objective(model):
        with torch.autocast("cpu", dtype, is_autocast):
            loss, logits = model(ids, labels)
        assert logits.dtype is dtype
        results.append(convert_to_fp32({"logits": logits})["logits"])
        return loss

    assert_trains_alike(*models, objective, 0.02)
    assert not computed
    assert_close(*(each.detach() for each in results), 0.05)


@pytest.mark.parametrize("dropout", [0.0, 0.3])
def test_a_head_with_an_adapter(dropout, computed, interpreted):
    peft = pytest.importorskip("peft")
    (ids, labels), models = batch(), [Small(), Small()]
    for model in models:
        torch.manual_seed(1)
        config = peft.LoraConfig(r=3, target_modules=["lm_head"], init_lora_weights=False, lora_dropout=dropout)
        peft.inject_adapter_in_model(config, model).embedding.requires_grad_()
    pypto_gym.patch(models[0])
    assert_trains_alike(*models, lambda model: (torch.manual_seed(2), model(ids, labels)[0])[1])
    assert not computed


@pytest.mark.parametrize("weights", ["int8", "q4_0"])
def test_a_quantised_head(weights, computed, interpreted):
    (ids, labels), models = batch(), [Small(), Small(OTHER_LOSSES["in place"])]
    models[0].loss = lambda logits, labels: flat_loss(logits / 3, labels)
    for model in models:
        pypto_gym.patch(model.requires_grad_(False), weights=weights)
        model.embedding.requires_grad_()
    assert_trains_alike(*models, lambda model: model(ids, labels)[0])
    assert len(computed) == 1 and error(models[0](ids, labels)[1].detach(), Small()(ids)[1].detach()) > 1e-3


# Only the ends of these models are under test, so they have no layers to compile.
@pytest.mark.parametrize("name", ["qwen3", "granite", "gemma2"])
def test_transformers_options(name, computed, interpreted):
    (ids, labels), changes = batch(), {"num_hidden_layers": 0} | ({} if name == "granite" else {"layer_types": []})
    model, stock = tiny(name, **changes), tiny(name, **changes)
    pypto_gym.patch(model)
    for options in (
        {"labels": labels, "num_items_in_batch": torch.tensor(5)},
        {"labels": labels.clamp(3), "ignore_index": 3},
        {"labels": ids, "shift_labels": labels},
        {"labels": labels[:, -4:], "logits_to_keep": 4},
        {"labels": labels[:, :3], "logits_to_keep": torch.tensor([0, 2, 5])},
    ):
        assert_trains_alike(model, stock, lambda each: convert_to_fp32(each(ids, use_cache=False, **options))["loss"])
    assert not computed
    expected = stock(ids, use_cache=False).logits.detach()
    for read in (
        lambda each: each.logits,
        lambda each: each["logits"],
        lambda each: each[1],
        lambda each: [*each.values()][1],
    ):
        assert_close(read(model(ids, labels=labels, use_cache=False)).detach(), expected)
    assert_close(model(ids, labels=labels, use_cache=False, return_dict=False)[1].detach(), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_architecture(name, computed, interpreted):
    warnings.filterwarnings("ignore", ".*output_router_logits is set")
    (ids, labels), (model, stock, _) = batch(), pair(name)
    options = {"output_router_logits": True} if name in ("mixtral", "qwen3_moe") else {}
    assert_trains_alike(model, stock, lambda each: each(ids, labels=labels, **options).loss, 1e-3)
    assert not computed
