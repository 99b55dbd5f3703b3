"""Streams, graphs, late failures and memory formats."""

import functools
import os
import subprocess
import sys

import pytest
import torch
import torch_npu

import pypto
import pypto_gym
from device_cases import CASES
from device_kernels import Rows, centred, leading_sum, lookup, shifted
from helpers import assert_close, assert_same, raises_at
from npu_mock import A310P, A910B3, A950, VIRTUAL
from pypto_gym._checking import check
from tilewright import KernelWarning

pytestmark = pytest.mark.usefixtures("device")

TABLE = torch.arange(40.0).view(5, 8)
NZ = 29


def ids(*values, device="npu"):
    return torch.tensor(values, dtype=torch.int32).to(device)


@pypto.frontend.jit
def product(x: Rows, weights):
    return pypto.relu(pypto.matmul(x, weights, pypto.DT_FP32))


def test_a_call_is_one_launch_that_does_not_wait(mock):
    x, counts = TABLE.npu(), mock.settings
    shifted(x, 0.0).cpu()
    before = counts.launches, counts.finished_launches, counts.other_tasks, counts.synchronisations
    y = shifted(shifted(x, 1.0), 2.0)
    assert (counts.launches - 2, counts.finished_launches, counts.other_tasks, counts.synchronisations) == before
    assert y.device == x.device
    assert_same(y.cpu(), TABLE + 3)


def test_a_launch_comes_after_the_operators_that_are_queued_on_the_host(mock):
    x = TABLE.npu()
    mock.queued_zero_(x)
    assert_same(shifted(x, 1.0).cpu(), torch.ones(5, 8))


def test_a_side_stream_orders_its_own_work():
    side = torch.npu.Stream()
    with torch.npu.stream(side):
        x = torch.zeros(5, 8, device="npu")
        for _ in range(5):
            x = shifted(x, 1.0) * 1
        x = shifted(x, 1.0)
    torch.npu.current_stream().wait_stream(side)
    assert_same(x.cpu(), torch.full([5, 8], 6.0))


def test_a_launch_goes_to_the_current_stream_alone(mock):
    x = TABLE.npu()
    with torch.npu.stream(torch.npu.Stream()):
        y = shifted(x, 1.0)
        assert mock.settings.stream == torch.npu.current_stream().npu_stream
    assert y.cpu().isnan().all()
    pypto.runtime.synchronize()
    assert_same(y.cpu(), TABLE + 1)


@pytest.mark.parametrize(("name", "groups"), [(A910B3, 20), (A950, 32), (VIRTUAL, 5)])
def test_the_chip_and_its_cores_are_the_tensors_devices(mock, name, groups):
    x, weights = torch.randn(70, 48).half(), torch.randn(48, 90).half()
    y = product(x.to(name), weights.to(name))
    assert (mock.settings.blocks, torch.npu.current_device()) == (groups, 0)
    pypto.runtime.synchronize()
    assert_close(y.cpu(), (x.double() @ weights.double()).relu(), 1e-4)


def test_the_platform_is_the_devices(mock):
    @pypto.frontend.jit
    def marked(x):
        return x + (1.0 if pypto.platform.npuarch == "DAV_3510" else 2.0)

    results = [marked(TABLE.to(name)) for name in (A950, A910B3)]
    pypto.runtime.synchronize()
    assert [(each.cpu() - TABLE).unique().item() for each in results] == [1, 2]
    with torch.npu.device(A950):
        assert pypto.platform.npuarch == "DAV_3510"


def test_another_kind_of_npu_is_refused(mock):
    with raises_at(NotImplementedError, "shifted(TABLE", match="this NPU is an Ascend310P3"):
        shifted(TABLE.to(A310P), 1.0)


@pytest.mark.parametrize("make", [CASES[0], *(pytest.param(each, marks=pytest.mark.slow) for each in CASES[1:])])
def test_cores_agree(device, make):
    kernel, arguments, expected = make()
    assert_same(device.call(kernel, *arguments), expected)


def test_a_loop_bound_is_read_on_the_device(device):
    x = torch.randn(9, 20)
    expected = (x[:7].double() * 0.5 ** torch.arange(7).flip(0)[:, None]).sum(0, keepdim=True)
    assert_close(device.call(leading_sum, x, ids(7, device="cpu")), expected)


def test_the_first_failure_is_raised_once_and_leaves_zeros():
    table = TABLE.npu()
    first, second, good = ids(0, 5, 1), ids(9, 9, 9), ids(4, 0, 1)
    failed = lookup(table, first)
    lookup(table, second)
    with raises_at(IndexError, "pypto.index_select", match="index 5 is out of range"):
        pypto.runtime.synchronize()
    assert not failed.cpu()[1].any()
    assert_same(lookup(table, good).cpu(), TABLE[[4, 0, 1]] + 1)


def test_a_failure_is_raised_by_the_next_call_after_the_npu_has_found_it():
    table = TABLE.npu()
    lookup(table, ids(0, 7, 1))
    torch.npu.synchronize()
    with raises_at(IndexError, "pypto.index_select", match="index 7"):
        shifted(table, 1.0)


def test_a_blocking_launch_raises_its_own_failure(monkeypatch):
    monkeypatch.setenv("ASCEND_LAUNCH_BLOCKING", "1")
    with raises_at(IndexError, "pypto.index_select", match="index 6"):
        lookup(TABLE.npu(), ids(0, 6, 1))


def test_a_check_of_sizes_is_raised_by_the_call():
    @pypto.frontend.jit
    def add(x: Rows, y: Rows):
        return x + y

    with raises_at(ValueError, "x + y", match="5.*3|3.*5"):
        add(TABLE.npu(), TABLE[:3].npu())


@pytest.mark.slow
def test_a_failure_that_nothing_raised_is_printed_at_exit(request):
    script = f"""
import selection, torch
selection.provide_npu({request.config.getoption("npu")!r})
from device_kernels import lookup
lookup(torch.ones(5, 8).npu(), torch.tensor([0, 8, 1], dtype=torch.int32).npu())
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    environment["TORCH_DEVICE_BACKEND_AUTOLOAD"] = str(int(request.config.getoption("npu") == "real"))
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert "a kernel failed on the NPU" in done.stderr and "index 8 is out of range" in done.stderr


def test_a_graph_replays_kernels_among_pytorchs_operations():
    x, graph = torch.zeros(300, 40, device="npu"), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        y = centred(shifted(x, 1.0) * 2)
    for _ in range(2):
        fresh = torch.randn(300, 40)
        x.copy_(fresh)
        graph.replay()
        assert_close(y.cpu(), (fresh.double() + 1) * 2 - ((fresh.double() + 1) * 2).sum(0), 1e-4)


def test_a_later_replay_does_not_hide_a_failure():
    table, chosen, graph = TABLE.npu(), ids(0, 0, 0), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        y = lookup(table, chosen)
    for values in ((0, 11, 1), (1, 2, 3)):
        chosen.copy_(ids(*values))
        graph.replay()
    assert_same(y.cpu(), TABLE[1:4] + 1)
    with torch.npu.graph(torch.npu.NPUGraph()):
        shifted(table, 1.0)  # It may not wait, to raise the failure.
    with raises_at(IndexError, "pypto.index_select", match="index 11"):
        pypto.runtime.synchronize()


def test_the_mock_refuses_a_wait_during_a_capture(mock):
    shifted(TABLE.npu(), 1.0)
    with pytest.raises(Exception, match="during a capture"), torch.npu.graph(torch.npu.NPUGraph()):
        pypto.runtime.synchronize()


def test_a_capture_is_replayed_on_new_inputs():
    with pypto.capture() as graph:
        graph.output(shifted(shifted(graph.input("x", TABLE.npu()), graph.input("by", 2.0)), 1.0))
    longer = torch.randn(7, 8)
    assert_same(graph.replay(x=longer.npu(), by=3.0).cpu(), longer + 3 + 1)


def test_a_custom_op_runs_forwards_and_backwards():
    @pypto.custom_op("npu_tests::plus")
    def plus(x: torch.Tensor, by: float) -> torch.Tensor:
        return shifted(x, by)

    plus.register_autograd(lambda ctx, grad: (plus(grad.contiguous(), 0.0), None))
    x = TABLE.npu().requires_grad_()
    y = plus(x, 2.0)
    (y * y).sum().backward()
    assert_same(x.grad.cpu(), 2 * (TABLE + 2))


def test_an_operator_matches_its_reference(device):
    entry = min(pypto_gym.catalog(), key=lambda entry: entry.path)
    check(entry, entry.example(), functools.partial(device.call, entry.op))


def in_nz(tensor, monkeypatch):
    monkeypatch.setattr(torch.npu.config, "allow_internal_format", True, raising=False)
    cast = torch_npu.npu_format_cast(tensor.npu(), NZ)
    assert torch_npu.get_npu_format(cast) == NZ
    return cast


@pytest.mark.parametrize("wrap", [lambda weights: weights, torch.nn.Parameter, pypto.from_torch])
def test_nz_weights_are_read_rightly(wrap, monkeypatch):
    x, weights = torch.randn(70, 48).half(), torch.randn(48, 90).half()
    with torch.no_grad(), pytest.warns(KernelWarning, match="private format 29, so each call copies it"):
        y = product(x.npu(), wrap(in_nz(weights, monkeypatch)))
    assert_close(y.cpu(), (x.double() @ weights.double()).relu(), 1e-4)


@pytest.mark.filterwarnings("ignore::tilewright.KernelWarning")
def test_an_nz_tensor_is_neither_written_nor_captured(monkeypatch):
    @pypto.frontend.jit
    def double(x):
        x[:] = x * 2.0

    x = in_nz(torch.randn(32, 32).half(), monkeypatch)
    with raises_at(ValueError, "double(x)", match=r"writes the argument 'x', but it is in the NPU's private format 29"):
        double(x)
    with pytest.raises(NotImplementedError, match="read through a copy"), pypto.capture():
        shifted(x, 1.0)


def test_a_float64_scalar_on_the_device_is_not_read_by_the_host(mock):
    @pypto.frontend.jit
    def scaled(x, by):
        return x * pypto.cast(by, pypto.DT_FP32)

    with raises_at(NotImplementedError, "scaled(TABLE", match="a float64 tensor with no dims"):
        scaled(TABLE.npu(), torch.tensor(2.0, dtype=torch.float64).npu())


def test_what_runs_on_the_host_refuses_an_npus_tensors():
    pypto.set_runtime_options(run_mode=pypto.RunMode.SIM)
    with pytest.raises(NotImplementedError, match="the simulator needs tensors on the CPU, but these are on npu:0"):
        shifted(TABLE.npu(), 1.0)
