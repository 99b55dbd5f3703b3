"""The backward is a kernel: the tools take it, and it runs wherever its forward did."""

import inspect
import json
import pickle
import re

import numpy
import pytest
import torch

import pypto
import tilewright
from emulator import emulating_gpu
from helpers import assert_close, raises_at

DYN, FP32 = pypto.DYNAMIC, pypto.DT_FP32


@pypto.jit
def layer(x: pypto.Tensor([DYN, 32], FP32), weight: pypto.Tensor([32, 16], FP32), gain: float):
    hidden = x @ weight
    return torch.tanh(hidden) * gain


@pypto.jit
def gated(x: pypto.Tensor([DYN, 16], FP32), gate: pypto.Tensor([DYN, 16], FP32), out: pypto.Tensor([DYN, 16], FP32)):
    out[:] = x * pypto.sigmoid(gate)


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("TILE_FWK_OUTPUT_DIR", "BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)


def layer_example(rows=5):
    """Arguments, the result's gradient, and the arguments' gradients."""
    x, weight = torch.randn(rows, 32, requires_grad=True), (torch.randn(32, 16) / 6).requires_grad_()
    seed = torch.randn(rows, 16)
    return (x, weight, 0.5), seed, torch.autograd.grad(torch.tanh(x.double() @ weight.double()) / 2, [x, weight], seed)


def assert_all_close(found, expected):
    for actual, wanted in zip(found, expected, strict=True):
        assert_close(actual.detach(), wanted)


def check_gated(kernel):
    x, gate = (torch.randn(5, 16, requires_grad=True) for _ in range(2))
    kernel(x, gate, out := torch.empty(5, 16))
    expected = torch.autograd.grad((x * gate.sigmoid()).sum(), [x, gate])
    assert_all_close(torch.autograd.grad(out.sum(), [x, gate]), expected)


def names_of(kernel):
    return list(inspect.signature(kernel).parameters)


def test_it_takes_the_arguments_the_residuals_and_the_gradients(interpreted):
    backward = layer.backward(*layer_example()[0])
    assert names_of(backward) == ["x", "weight", "gain", "saved_hidden", "grad_result"]
    arguments, seed, expected = layer_example(rows=7)
    with torch.no_grad():
        result, *residuals = backward.forward(*arguments)
        assert_close(result, layer(*arguments))
        assert_all_close(backward(*arguments, *residuals, seed), expected)
        alone = pickle.loads(pickle.dumps(backward.without_residuals()))
        assert_all_close(alone(*arguments, grad_result=seed), expected)


def test_a_gradient_of_another_shape_is_refused_at_the_call(interpreted):
    x = torch.randn(5, 16)
    backward = gated.backward(x, x, torch.empty_like(x))
    with raises_at(tilewright.ShapeError, "backward(x, x, x, x[:3])", match="'grad_out' must have the size 5 in dim 0"):
        backward(x, x, x, x[:3])


def test_the_examples_that_require_grad_choose_the_gradients(interpreted):
    x, gate, out = torch.randn(3, 5, 16)
    assert names_of(gated.backward(x, gate, out)) == ["x", "gate", "out", "grad_out"]
    for examples, count in [((x, gate, out), 2), ((x.clone().requires_grad_(), gate, out), 1)]:
        backward = gated.backward(*examples)
        found = backward(*backward.example_args)
        assert len(found) == count
        assert_close(found[0].detach(), gate.sigmoid())
    with raises_at(ValueError, "pypto.argmax", match="has a gradient with respect to these arguments"):
        pypto.jit(lambda x: pypto.argmax(x, 0)).backward(x)


def test_it_needs_no_pytorch_and_names_the_items_of_containers(interpreted):
    backward = pypto.jit(lambda parts: parts["a"][0] * parts["a"][0]).backward({"a": [numpy.arange(3.0)]})
    assert names_of(backward) == ["parts_a_0", "grad_result"]
    assert backward(*backward.example_args)[0].tolist() == [0, 2, 4]


def test_explain_and_show_have_the_users_lines(interpreted):
    backward = layer.backward(*layer_example()[0])
    assert "hidden = x @ weight" in str(backward.explain())
    data = json.loads(re.search(r'id="data">(.*?)</script>', backward.show().read_text())[1])
    assert [kernel["name"] for kernel in data["program"]["kernels"]] == ["layer_backward"]


def test_a_debug_mode_sees_both_directions(interpreted, tmp_path):
    kernel = pypto.jit(debug_options={"compile_debug_mode": 1})(gated)
    check_gated(kernel)
    data = json.loads(re.search(r'id="data">(.*?)</script>', kernel.show().read_text())[1])
    assert [each["name"] for each in data["program"]["kernels"]] == ["gated", "gated_backward"]


def test_check_nan_names_the_line_whose_gradient_is_nan(capsys):
    @pypto.jit(debug_options={"check_nan": True})
    def length(x):
        pypto.debug.show("forward", x)
        return pypto.sqrt(pypto.sum(x * x, 0))

    with pytest.warns(tilewright.KernelWarning, match="interpreter"):
        result = length(torch.zeros(3, requires_grad=True))
        with raises_at(tilewright.CheckError, "pypto.sqrt("):
            result.backward()
    assert capsys.readouterr().out.count("forward") == 1


def test_it_runs_on_the_simulator_if_its_forward_did(compiled, tmp_path):
    with pypto.options(runtime_options={"run_mode": pypto.RunMode.SIM}):
        x, gate = torch.randn(5, 16, requires_grad=True), torch.randn(5, 16)
        gated(x, gate, out := torch.empty(5, 16))
    out.sum().backward()
    assert_close(x.grad, gate.sigmoid())
    [source] = tmp_path.glob("output/*/*gated_backward*/kernel.cpp")
    assert "TLOAD" in source.read_text()


@pytest.mark.slow
def test_it_runs_on_a_gpu():
    arguments, seed, expected = layer_example()
    with emulating_gpu():
        check_gated(gated)
        assert_all_close(torch.autograd.grad(layer(*arguments), arguments[:2], seed), expected)


@pytest.mark.slow
def test_the_profiler_times_it(compiled, tmp_path):
    kernel = pypto.jit(debug_options={"runtime_debug_mode": 1})(gated)
    check_gated(kernel)
    data = json.loads(re.search(r'id="data">(.*?)</script>', kernel.show().read_text())[1])
    assert [each["name"] for each in data["swimlane"]["otherData"]["kernels"]] == ["gated_backward"]


@pytest.mark.slow
def test_it_is_exported(compiled, tmp_path):
    layer.backward(*layer_example()[0]).without_residuals().compile().save(tmp_path / "backward")
    arguments, seed, expected = layer_example(rows=9)
    with torch.no_grad():
        assert_all_close(tilewright.load(tmp_path / "backward")(*arguments, seed), expected)


@pytest.mark.slow
def test_it_is_compiled_for_ascend(compiled):
    arguments, seed, expected = layer_example()
    backward = layer.backward(*arguments)
    for_chip = backward.compile(target="ascend910b")
    assert_all_close(for_chip.simulate(*backward.example_args[:-1], seed), expected)
