"""An NPUGraph's capture has no effect, and each replay does the work again on the same memory."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor

import pypto
import tilewright

Vector = pypto.Tensor([pypto.DYNAMIC], pypto.DT_FP32)


@pypto.frontend.jit
def scale_and_count(x: Vector, count: Vector, factor: float):
    count[:] = count + 1
    return x * factor


def captured(function):
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        return graph, function()


def test_a_replay_repeats_operations_and_kernels_but_no_python():
    x, count, steps, calls = torch.ones(4).npu(), torch.zeros(3).npu(), torch.zeros(()).npu(), []
    shift = torch.tensor(1.0)

    def step():
        calls.append(steps.add_(1))
        return scale_and_count(x + shift, count, 2.5).view(2, 2).sum(0), torch.rand(4, device="npu")

    graph, (y, noise) = captured(step)
    assert (count.tolist(), steps.item()) == ([0, 0, 0], 0)
    shift.fill_(100)
    for done, value in enumerate([3, 5], 1):
        x.fill_(value)
        earlier = noise.clone()
        graph.replay()
        assert (y.tolist(), count.tolist(), steps.item()) == ([5 * (value + 1)] * 2, [done] * 3, done)
        assert not torch.equal(noise, earlier)
    assert len(calls) == 1


def test_a_graph_keeps_the_memory_that_it_uses():
    inputs = [torch.ones(1 << 20).npu(), torch.zeros(3).npu()]
    graph, y = captured(lambda: scale_and_count(*inputs, 2.0))
    inputs.clear()
    _others = [torch.zeros(1 << 20).npu() for _ in range(3)]
    y.zero_()
    graph.replay()
    assert y.unique().tolist() == [2]
    before = torch.npu.memory_allocated()
    graph.reset()
    assert before - torch.npu.memory_allocated() >= 4 << 20


def test_a_training_step_is_captured_with_its_backward():
    models = [torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).npu() for _ in range(2)]
    models[1].load_state_dict(models[0].state_dict())
    x = torch.randn(5, 3).npu()

    def step(model):
        model.zero_grad()
        model(x).sin().sum().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()

    graph, _ = captured(lambda: step(models[0]))
    for _ in range(2):
        x.normal_()
        graph.replay()
        step(models[1])
    torch.testing.assert_close(models[0].state_dict(), models[1].state_dict())


def test_a_compiled_module_is_captured_on_its_first_call():
    @torch._dynamo.allow_in_graph
    def doubled(x):
        return torch.empty_like(x) if isinstance(x, FakeTensor) else scale_and_count(x, torch.zeros_like(x), 2.0)

    model, x = torch.compile(lambda x: doubled(x) + 1, backend="eager", dynamic=True), torch.ones(3).npu()
    graph, y = captured(lambda: model(x))
    x += 1
    graph.replay()
    assert y.tolist() == [5, 5, 5]


@pytest.mark.parametrize(
    "waits",
    [torch.Tensor.cpu, torch.nonzero, lambda x: x[0].item(), lambda x: x[x > 0], lambda _: torch.npu.synchronize()],
)
def test_the_host_cannot_wait_in_a_capture(waits):
    x = torch.ones(2).npu()
    with pytest.raises(RuntimeError, match="while a graph is being captured"):
        captured(lambda: waits(x.add_(1)))
    assert x.tolist() == [1, 1] and not torch.npu.is_current_stream_capturing()


def test_misuse_is_refused():
    graph, x, count = torch.npu.NPUGraph(), torch.ones(2).npu(), torch.zeros(1).npu()
    with pytest.raises(RuntimeError, match="no finished capture"):
        graph.replay()
    with pytest.raises(RuntimeError, match="other than the default"):
        graph.capture_begin()
    with pytest.raises(RuntimeError, match="another NPUGraph"):
        captured(lambda: captured(int))
    with pypto.capture() as launches:
        scale_and_count(x, count, 2.0)
    with pytest.raises(tilewright.UnsupportedError, match="cannot capture a replay"):
        captured(launches.replay)
