"""Tuples, lists, dicts and named tuples of tensors as a kernel's arguments."""

import collections
import gc
import json
import pickle
import sys
import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cloudpickle
import numpy as np
import pytest
import torch
from launch_kernels import FP32, Vector, fresh, jit, recordings

import pypto
import tilewright
from emulator import emulating_gpu
from helpers import assert_close, assert_same, raises_at, simulating


class Affine(NamedTuple):
    weight: Vector
    bias: "Vector | None" = None
    gain: float = 1.0


@jit
def update(state: dict[str, list[Vector]], layer: Affine):
    first, second = state["a"]
    state["b"][0][:] = first * layer.weight * layer.gain
    if layer.bias is not None:
        state["b"][0] += layer.bias
    return {"sum": state["b"][0] + second}


def example(length=19, gain=1.5):
    first, second, weight, bias = torch.randn(4, length)
    return {"a": [first, second], "b": [torch.zeros(length)]}, Affine(weight, bias, gain)


def check(state, layer, returned):
    wanted = state["a"][0].double() * layer.weight * layer.gain + (0 if layer.bias is None else layer.bias)
    assert_close(state["b"][0], wanted)
    assert_close(returned["sum"], wanted + state["a"][1])


def call_and_check(kernel, *arguments):
    check(*arguments, kernel(*arguments))


@jit
def total(parts):
    def leaves(value):
        if isinstance(value, dict):
            value = list(value.values())
        return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list | tuple) else [value]

    return sum(leaf * (at + 1) for at, leaf in enumerate(leaves(parts)) if leaf is not None)


def test_items_are_read_and_written_in_place(mode):
    kernel = fresh(update)
    for length, gain in ((19, 1.5), (300, -2.0), (0, 1.0)):
        call_and_check(kernel, *example(length, gain))
    assert recordings(kernel) == 1
    state, layer = example()
    call_and_check(kernel, state, layer._replace(bias=None))
    assert recordings(kernel) == 2


def test_a_warm_call_runs_no_python(compiled):
    arguments, calls = example(), []
    update(*arguments)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        update(*arguments)
    finally:
        sys.setprofile(None)
    assert calls == []


def test_items_may_overlap(mode):
    @jit
    def chain(rows: Sequence[Vector], source: Vector):
        for row in rows:
            row[:] = row + source

    memory = torch.arange(8.0)
    wanted = memory.clone()
    for each, apply in ((memory, chain), (wanted, lambda rows, source: [row.copy_(row + source) for row in rows])):
        apply([each[1:6], each[:5], each[1:6]], each[2:7])
    assert_same(memory, wanted)


def test_each_structure_has_its_own_recording(interpreted):
    a, b = torch.tensor([1.0]), torch.tensor([10.0])
    Pair = collections.namedtuple("Pair", "left right")
    reordered = collections.OrderedDict(x=a, y=b)
    reordered.move_to_end("x")
    cases = [
        ([a, b], 21),
        ((a, b), 21),
        (Pair(a, b), 21),
        ([a, b, a], 24),
        ([[a], b], 21),
        ([[a, b]], 21),
        ([a, None, b], 31),
        ([a, 2], 5),
        ([a, 3], 7),
        ([a, [2, 3]], 14),
        ([a, [2, 4]], 17),
        ([a, 0.5], 2),
        ({"x": a, "y": b}, 21),
        ({"y": b, "x": a}, 12),
        ({"x": a, "z": b}, 21),
        ({1: a}, 1),
        ({1.0: a}, 1),
        (collections.OrderedDict(x=a, y=b), 21),
        (reordered, 12),
    ]
    kernel = fresh(total)
    for parts, wanted in cases * 2:
        assert kernel(parts).item() == wanted, parts
    assert kernel([a, np.float32(2.5)]).item() == 6
    assert recordings(kernel) == len(cases)


def test_a_list_that_changes_is_read_again(interpreted):
    parts = [np.ones(2, np.float32)]
    assert total(parts).tolist() == [1, 1]
    parts.append(pypto.from_torch(torch.full([2], 2.0)))
    assert total(parts).tolist() == [5, 5]


def test_numbers_alone_stay_a_constant(interpreted):
    kernel = jit(lambda x, shape, scales: pypto.reshape(x, shape) * scales[0])
    for scale in (2.0, 3.0):
        assert kernel(torch.ones(6), [np.int64(2), 3], [scale]).tolist() == [[scale] * 3] * 2
    assert recordings(kernel) == 2


def test_an_annotated_integer_is_read_at_run_time(interpreted):
    @jit
    def leading(pairs: Mapping[str, tuple[Vector, pypto.SymbolicScalar]] | None = None):
        return [x[:count] * 2 for x, count in pairs.values()] if pairs else 0

    for count in (1, 4):
        assert leading(pairs={"x": (torch.ones(5), count)})[0].tolist() == [2] * count
    assert recordings(leading) == 1 and leading() == 0


def test_items_are_used_in_run_time_loops_and_by_other_kernels(interpreted):
    @jit
    def accumulate(sums, steps: pypto.SymbolicScalar):
        for step in range(steps):
            if step > 0:
                sums[0] += total(sums[1:])

    sums = [torch.zeros(2), torch.ones(2), torch.ones(2)]
    accumulate(sums, 4)
    assert sums[0].tolist() == [9, 9]


def test_a_call_keeps_no_item_alive(interpreted):
    x = torch.ones(2)
    alive = weakref.ref(x)
    fresh_total = fresh(total)
    fresh_total({"x": [x]})
    del x
    gc.collect()
    assert alive() is None and recordings(fresh_total) == 1


def read_only(length):
    array = np.zeros(length, np.float32)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"a": [torch.ones(19).int(), None]}, TypeError, r"'state\['a'\]\[0\]' of 'update' is annotated DT_FP32"),
        ({"a": [torch.ones(19), None]}, TypeError, r"'state\['a'\]\[1\]' .* must be a PyTorch tensor"),
        ({"a": [1, 2]}, TypeError, r"'state\['a'\]\[0\]' .* must be a PyTorch tensor"),
        ({"a": [[torch.ones(19)]]}, TypeError, r"'state\['a'\]\[0\]' .* but got list"),
        ({"a": [torch.ones(())]}, ValueError, r"'state\['a'\]\[0\]' .* rank must be at least 1"),
        ({"a": [torch.ones(19).to_sparse()]}, NotImplementedError, r"'state\['a'\]\[0\]' .* to_dense|layout"),
        ({"a": torch.ones(19)}, TypeError, r"'state\['a'\]' .* a list or a tuple that holds tensors, but got an array"),
        ({"a": {0: torch.ones(19)}}, TypeError, r"'state\['a'\]' .* but got a dict"),
        ({"b": [read_only(19)]}, ValueError, r"writes the argument 'state\['b'\]\[0\]', but it is read-only"),
        ({"b": [torch.ones(1).expand(19)]}, ValueError, r"'state\['b'\]\[0\]', whose elements may share"),
        ({"b": [torch.ones(19, requires_grad=True)]}, ValueError, r"'state\['b'\]\[0\]', which is a leaf"),
        ({torch.ones(1): []}, NotImplementedError, "has a tensor as a key"),
    ],
)
def test_an_error_names_the_item(interpreted, change, kind, message):
    state, layer = example()
    with raises_at(kind, "update(state | change", match=message):
        update(state | change, layer)


def test_what_does_not_fit_is_refused(interpreted):
    state, layer = example()
    with raises_at(TypeError, "update(state", match="'layer.bias' of 'update' is annotated DT_FP32"):
        update(state, layer._replace(bias=layer.bias.double()))
    with raises_at(TypeError, "update(state", match="annotated with 3 items, but has 2"):
        update(state, layer[:2])
    with raises_at(NotImplementedError, "total(", match=r"'parts\[1\]' .* is a defaultdict that holds tensors"):
        total([layer.bias, collections.defaultdict(list, state)])
    state["a"].append(state)
    with raises_at(ValueError, "total(state)", match="'parts' holds tensors, but is inside itself"):
        total(state)


def test_replacing_an_item_is_refused(interpreted):
    def forgetful(outputs):
        outputs["y"][0] = outputs["y"][0] + 1

    with raises_at(NotImplementedError, "def forgetful", match=r"changes which items the list `outputs\['y'\]` holds"):
        jit(forgetful)({"y": [torch.ones(2)]})


def test_autograd_sees_the_items(interpreted):
    state, layer = example()
    version = state["b"][0]._version
    weight = torch.ones(19, requires_grad=True)
    returned = update(state, layer._replace(weight=weight))
    assert state["b"][0]._version > version
    (returned["sum"] + state["b"][0]).sum().backward()
    assert_close(weight.grad, 2 * layer.gain * state["a"][0])


def test_a_capture_replaces_items(compiled):
    (state, layer), (other, _) = example(), example()
    with pypto.capture() as graph:
        graph.input("first", state["a"][0])
        graph.output(update(state, layer._replace(gain=graph.input("gain", 2.0)))["sum"])
    state["a"][0] = other["a"][0]
    check(state, layer._replace(gain=-3.0), {"sum": graph.replay(first=other["a"][0], gain=-3.0)})
    with raises_at(TypeError, "total(", match=r"'parts\[1\]' of 'total' is compiled into"), pypto.capture() as graph:
        total([layer.bias, graph.input("count", 2)])


def test_the_tools_take_containers(compiled):
    state, layer = example()
    compiled_kernel = update.compile(state, layer)
    assert "tilewright_main" in compiled_kernel.source and update.explain(state, layer).lines
    with raises_at(NotImplementedError, "compiled_kernel.save", match="'state' is a dict that holds tensors"):
        compiled_kernel.save("library")
    assert not state["b"][0].any()
    pypto.set_verify_golden_data(goldens=[None, None, torch.full([19], 1e6)])
    with pytest.warns(tilewright.KernelWarning), pytest.raises(tilewright.CheckError, match=r"in 'state\['b'\]\[0\]'"):
        fresh(update, verify_options={"enable_pass_verify": True})(state, layer)


def test_a_comparison_leaves_the_items_unchanged(interpreted):
    def doubled(parts):
        parts["x"][0][:] = pypto.debug.watch("twice", parts["x"][0] * 2)

    x = torch.ones(3)
    with pytest.warns(tilewright.KernelWarning):
        assert pypto.debug.compare(jit(doubled), doubled, {"x": (x,)})
    assert x.tolist() == [1, 1, 1]


def test_a_tuned_kernel_writes_its_items_once(compiled):
    @pypto.autotune({"step": [1, 2]})
    @jit
    def increment(counts: list[Vector], step):
        for count in counts:
            count += 1

    counts = [torch.zeros(3), torch.zeros(70)]
    increment(counts)
    assert all((count == 1).all() for count in counts)


def test_annotations_survive_pickling(interpreted):
    @jit
    def first(parts: tuple[pypto.Tensor[[pypto.DYNAMIC], FP32], ...]):
        return parts[0] + 1

    received = pickle.loads(cloudpickle.dumps(first))
    assert [received((torch.ones(length),)).sum() for length in (2, 3)] == [4, 6]
    assert received is not first and recordings(received) == 1


def test_an_operator_takes_a_list_and_refuses_a_dict(interpreted):
    @jit
    def add_into(parts, out):
        out[:] = total(parts)

    @pypto.custom_op("containers::total")
    def operator(parts: list[torch.Tensor]) -> torch.Tensor:
        out = torch.empty_like(parts[0])
        add_into({"all": parts}, out)
        return out

    assert operator.overload([torch.ones(2), torch.ones(2)]).tolist() == [3, 3]
    assert operator.overload([torch.ones(2, device="meta")]).shape == (2,)

    def of_dict(parts: dict[str, torch.Tensor]) -> torch.Tensor: ...

    with pytest.raises(tilewright.KernelTypeError, match="cannot make a schema"):
        pypto.custom_op("containers::of_dict")(of_dict)


@pytest.mark.emulator
def test_a_gpu_takes_containers():
    state, layer = example()
    with emulating_gpu() as emulator:
        before = emulator.settings.launches
        returned = update(state, layer)
        assert emulator.settings.launches == before + 1
        with raises_at(ValueError, "update(state", match="'layer.bias' .* is on cpu, but .* is on cuda:0"):
            update(state, layer._replace(bias=layer.bias.numpy()))
    check(state, layer, returned)


def test_ascend_takes_containers(compiled, tmp_path, capsys):
    with simulating("ascend910b", tmp_path):
        call_and_check(update, *example())
    assert "update: an estimated" in capsys.readouterr().err
    compiled_kernel = update.compile(*example(), target="ascend910b")
    call_and_check(compiled_kernel.simulate, *example(23))
    folder = compiled_kernel.save(tmp_path / "project")
    assert json.loads((folder / "tilewright.json").read_text())["version"] == 1
    assert (
        "Tensor(w2!) argument2, Tensor argument3, Tensor argument4, float argument5"
        in (folder / "binding.cpp").read_text()
    )
