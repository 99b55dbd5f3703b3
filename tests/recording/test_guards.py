"""A kernel is recorded again when something that it read has changed, and only then."""

import collections
import functools
import math
import types

import numpy as np
import pytest
import torch

import pypto

jit = pypto.frontend.jit
pytestmark = pytest.mark.usefixtures("interpreted")

FACTOR = 2


class Settings:
    inherited = 2

    def __init__(self):
        self.own, self.nested, self.unrelated = 2, types.SimpleNamespace(items=[{"key": 2}]), 0

    @property
    def computed(self):
        return self.own + 1

    @classmethod
    def from_class(cls):
        return cls.inherited

    def method(self):
        return FACTOR


class Slotted:
    __slots__ = ("value",)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.Module()
        self.norm.eps = 2


def helper():
    return FACTOR


@pytest.fixture
def world():
    slotted, module = Slotted(), types.ModuleType("user_module")
    slotted.value = module.value = 2
    return types.SimpleNamespace(
        settings=Settings(),
        slotted=slotted,
        module=module,
        model=Model(),
        array=np.array([2]),
        queue=collections.deque([2]),
    )


def set_factor(_, patch):
    patch.setitem(globals(), "FACTOR", 5)


CHANGES = {
    "global": (lambda _: FACTOR, set_factor),
    "global of a helper": (lambda _: helper(), set_factor),
    "global of a method": (lambda w: w.settings.method(), set_factor),
    "global behind a partial": (lambda _, call=functools.partial(helper): call(), set_factor),
    "helper": (lambda _: helper(), lambda _, patch: patch.setitem(globals(), "helper", lambda: 5)),
    "method": (lambda w: w.settings.method(), lambda _, patch: patch.setattr(Settings, "method", lambda _: 5)),
    "method of one instance": (lambda w: w.settings.method(), lambda w, _: setattr(w.settings, "method", lambda: 5)),
    "attribute": (lambda w: w.settings.own, lambda w, _: setattr(w.settings, "own", 5)),
    "property": (lambda w: w.settings.computed, lambda w, _: setattr(w.settings, "own", 5)),
    "class attribute": (lambda w: w.settings.from_class(), lambda _, patch: patch.setattr(Settings, "inherited", 5)),
    "shadowed class attribute": (lambda w: w.settings.inherited, lambda w, _: setattr(w.settings, "inherited", 5)),
    "computed name": (lambda w: getattr(w.settings, "OWN".lower()), lambda w, _: setattr(w.settings, "own", 5)),
    "all attributes": (
        lambda w: sum(vars(w.model.norm)[k] for k in ["EPS".lower()]),
        lambda w, _: setattr(w.model.norm, "eps", 5),
    ),
    "new attribute": (lambda w: getattr(w.settings, "extra", 2), lambda w, _: setattr(w.settings, "extra", 5)),
    "nested item": (lambda w: w.settings.nested.items[0]["key"], lambda w, _: w.settings.nested.items[0].update(key=5)),
    "length": (lambda w: len(w.settings.nested.items), lambda w, _: w.settings.nested.items.append(0)),
    "slot": (lambda w: w.slotted.value, lambda w, _: setattr(w.slotted, "value", 5)),
    "module": (lambda w: w.module.value, lambda w, _: setattr(w.module, "value", 5)),
    "child of a torch module": (lambda w: w.model.norm.eps, lambda w, _: setattr(w.model.norm, "eps", 5)),
    "mode of a torch module": (lambda w: 2 + w.model.training, lambda w, _: w.model.eval()),
    "array": (lambda w: int(w.array[0]), lambda w, _: w.array.fill(5)),
    "deque": (lambda w: w.queue[0], lambda w, _: w.queue.appendleft(5)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen(change, world, monkeypatch, capsys):
    read, write = CHANGES[change]

    @jit
    def kernel(x):
        print("recorded")
        return x * read(world)

    before = read(world)
    assert kernel(torch.ones(1)).item() == before
    world.settings.unrelated += 1
    assert kernel(torch.ones(1)).item() == before
    assert capsys.readouterr().out.count("recorded") == 1
    write(world, monkeypatch)
    assert kernel(torch.ones(1)).item() == read(world) != before


@pytest.mark.parametrize(
    ("use", "recordings"),
    [
        (lambda gain: gain * 2 + 1 / gain - abs(-gain) ** 0.5 + max(gain, 2.5), 1),
        (lambda gain: gain if isinstance(gain, float) and gain is not None else 0.0, 1),
        (lambda gain: 7.0 if gain > 2.5 else 1.0, 2),
        (lambda gain: math.exp(gain / 2), 2),
        (lambda gain: float(len(range(int(gain)))), 2),
        (lambda gain: float(f"{gain}"), 2),
    ],
)
def test_a_float_specialises_only_if_python_needs_it(use, recordings, capsys):
    @jit
    def kernel(x, gain: float):
        print("recorded")
        return x * use(gain)

    for gain in (2.0, 3.0, 2.0):
        assert kernel(torch.ones(1), gain).item() == pytest.approx(use(gain))
    assert capsys.readouterr().out.count("recorded") == recordings
