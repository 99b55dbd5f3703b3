"""A plain kernel under `torch.compile` and `torch.export` is an operator of the graph, and gives what a launch does."""

import copy
import dataclasses
import math
import sys
from typing import NamedTuple

import pytest
import torch
from launch_kernels import run_python
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import pyasc
import pypto
import tilewright
from helpers import raises_at

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

Rows = pypto.Tensor([pypto.DYNAMIC, ...])
X = torch.linspace(-1, 2, 12).view(3, 4)
GAIN, WIDTH = 2.0, 2
IS_RECENT = torch.__version__ >= "2.7"  # An older Dynamo fixes every float, and hides the objects that it makes.


@pytest.fixture(autouse=True)
def new_dynamo(interpreted):
    torch.compiler.reset()


@pytest.fixture(
    params=["tilewright", *(pytest.param(name, marks=pytest.mark.slow) for name in ("aot_eager", "inductor"))]
)
def backend(request):
    return request.param


def counted(function, backend="aot_eager", **options):
    counter = CompileCounterWithBackend(backend)
    return torch.compile(function, backend=counter, fullgraph=True, **options), counter


class Pair(NamedTuple):
    first: Rows
    second: Rows


@dataclasses.dataclass
class Config:
    width: int
    shift: float = 1.0


@pypto.jit
def scaled(x: Rows, gain: float = 3.0, *, negates=False):
    return x * -gain if negates else x * gain


@pypto.jit
def add_into(a: Rows, b: Rows, out: Rows):
    out[:] = a + b


@pypto.jit
def write_then_read(source: Rows, target: Rows):
    target[:] = target + 1
    return source * 2


@pypto.jit
def nested(pair: Pair, others, absent=None):
    others["sums"][1][:] = pair.first + others["sums"][0] * others["gain"]
    product = pair.first * pair.second
    return {"pair": Pair(product, product), "rest": [pypto.sum(product, -1), 7, None]}


@pypto.jit
def repeated(x: Rows, count: pypto.SymbolicScalar):
    rows = x.shape[0]
    return pypto.concat([x, x], 0), pypto.full([(rows * count + 1) // 2, count.min(rows)], 1.0, pypto.DT_FP32)


@pypto.jit
def configured(x, config, activation, dtype):
    return pypto.cast(activation(x[:, : config.width] + config.shift), dtype)


@pypto.jit
def bare(x):
    return x / math.sqrt(x.shape[-1])


@pypto.jit
def from_globals(x: Rows):
    return x[:, :WIDTH] * GAIN


@pypto.autotune({"block": [0, 2, 4]})
@pypto.jit
def tuned(x: Rows, block):
    return x + 4 // block * block


class Layer(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain, self.weight = gain, torch.nn.Parameter(X.clone())

    @pypto.jit
    def kernel(self, x: Rows, weight: Rows):
        return x * weight * self.gain

    def forward(self, x):
        return self.kernel(x, self.weight) + 1


def times(factor):
    @pypto.jit
    def kernel(x: Rows):
        return x * factor

    return kernel


def closure(shift):
    return lambda x: x + shift


CONFIG = Config(3)
TWICE, THRICE, LAYERS = times(2), times(3), torch.nn.Sequential(Layer(2), Layer(5)).requires_grad_(False)


def into_new(x):
    out = torch.empty_like(x)
    add_into(x * 2, x, out=out)
    return out + 1


def into_views(x):
    add_into(x[0], x[1], x[2])
    y = x.t() * 2
    add_into(y, y, y)
    return y


def with_containers(x):
    others = {"gain": 0.5, "sums": [x + 1, x]}
    return nested(Pair(x * 2, x * 3), others)


CALLS = {
    "result": lambda x: scaled(x + 1) * 2,
    "keywords": lambda x: scaled(gain=0.5, negates=True, x=x.t()),
    "new output": into_new,
    "views": into_views,
    "one tensor twice": lambda x: write_then_read(x, x),
    "overlap": lambda x: write_then_read(x[1:], x[:2]),
    "containers": with_containers,
    "integer": lambda x: repeated(x, 5),
    "constants": lambda x: configured(x, CONFIG, pypto.exp, pypto.DT_BF16),
    **({"new objects": lambda x: configured(x, Config(3), lambda y: y * y, pypto.DT_FP32)} if IS_RECENT else {}),
    "broadcast": lambda x: add_into(x[:1] * 2, x * 3, x),
    "from_torch": lambda x: bare(pypto.from_torch(x, dynamic_axis=[0])),
    "tuned": lambda x: tuned(x),
    "methods": lambda x: LAYERS(x),
    "one name": lambda x: TWICE(x) - THRICE(x + 1),
    "the kernel itself": scaled,
}


@pytest.mark.parametrize("name", CALLS)
def test_a_compiled_call_gives_what_a_launch_does(name, backend):
    ours, theirs = X.clone(), X.clone()
    compiled = torch.compile(CALLS[name], backend=backend, fullgraph=True)
    for _ in range(2):
        actual, expected = (torch.utils._pytree.tree_flatten(each) for each in (compiled(ours), CALLS[name](theirs)))
        assert actual[1] == expected[1]
        assert_close((actual[0], ours), (expected[0], theirs))


def test_sizes_and_numbers_change_with_no_recompile(backend):
    def function(x, count, gain):
        twice, ones = repeated(scaled(x, gain), count)
        return bare(twice) + 1, ones * 2

    compiled, counter = counted(function, backend, dynamic=True)
    compiled(torch.rand(3, 4), 2, 0.3)
    compiles = counter.frame_count
    for rows, count, gain in ((5, 7, 0.1), (9, 3, 1.7), (2, 6, -2.5)):
        x = torch.rand(rows, 4)
        assert_close(compiled(x, count, gain), function(x, count, gain))
    assert counter.frame_count == compiles or not IS_RECENT
    assert_close(compiled(torch.ones(3, 9), 2, 0.3), function(torch.ones(3, 9), 2, 0.3))


def test_what_a_kernel_is_compiled_for_is_guarded():
    @pypto.jit
    def first(x, count, share: float):
        return x[: count + math.ceil(share), :2] * 1 if x.shape[0] > 4 else pypto.sum(x, 0)

    compiled, _ = counted(lambda *args: first(*args) + 1, dynamic=True)
    for rows, count, share in ((6, 2, 0.5), (6, 3, 0.5), (6, 3, 1.5), (3, 3, 1.5)):
        x = torch.rand(rows, 5)
        assert_close(compiled(x, count, share), first(x, count, share) + 1)


def test_a_size_may_come_from_data():
    def function(x):
        return scaled(x[x[:, 0] > -0.5]).sum(0)

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_close(counted(function)[0](X), function(X))


def test_objects_are_told_apart():
    compiled, _ = counted(lambda kernel, *args: kernel(X, *args))
    for kernel in (TWICE, THRICE):
        assert_close(compiled(kernel), kernel(X))
    config = Config(2)
    for activation, config.width in ((closure(1), 2), (closure(5), 2), (pypto.exp, 2), (pypto.exp, 3)):
        args = config, activation, pypto.DT_FP32
        assert_close(compiled(configured, *args), configured(X, *args))


def test_changed_globals_count_and_recompile_only_for_another_shape(monkeypatch, backend):
    compiled, counter = counted(lambda x: from_globals(x) + 1, backend)
    for gain, width, compiles in ((2.0, 2, 1), (5.0, 2, 1), (5.0, 3, 2), (7.0, 2, 2)):
        monkeypatch.setattr(sys.modules[__name__], "GAIN", gain)
        monkeypatch.setattr(sys.modules[__name__], "WIDTH", width)
        assert_close(compiled(X), X[:, :width] * gain + 1)
        assert counter.frame_count == compiles


def test_a_change_by_the_compiled_code_itself_is_a_graph_break(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "GAIN", 2.0)
    layer, shift, table = Layer(2), 0, {"gain": 1}
    from_outside = pypto.jit(lambda x: x * table["gain"] + shift)

    def set_global(x):
        global GAIN
        GAIN = 9.0
        return from_globals(x)

    def set_attribute(x):
        layer.gain = 9
        return layer.kernel(x, x)

    def set_cell(x):
        nonlocal shift
        shift = 9
        return from_outside(x)

    def set_item(x):
        table["gain"] = 9
        return from_outside(x)

    for function in (set_global, set_attribute, set_cell, set_item):
        with pytest.raises(torch._dynamo.exc.Unsupported, match="the compiled code may change what"):
            counted(function)[0](X)
        torch.compiler.reset()
        assert_close(torch.compile(function, backend="eager")(X), function(X))


def test_errors_name_the_users_line():
    with raises_at(tilewright.KernelTypeError, "scaled(x, 1.0, 2.0)", match="too many positional"):
        torch.compile(lambda x: scaled(x, 1.0, 2.0), backend="eager")(X)
    with pytest.raises(torch._dynamo.exc.Unsupported, match="too many positional"):
        counted(lambda x: scaled(x, 1.0, 2.0))[0](X)
    with raises_at(tilewright.KernelValueError, "add_into(x, x, y)", match="'out'"):
        counted(lambda x, y: add_into(x, x, y), "eager")[0](X, torch.zeros(4).expand(3, 4))


def test_a_kernel_that_only_checks_is_kept(backend):
    @pypto.jit
    def require_positive(x: Rows):
        pypto.check(x[0] > 0, "it is not positive")

    compiled, _ = counted(lambda x: require_positive(x) or x + 1, backend)
    assert compiled(torch.ones(2, dtype=torch.int32)).tolist() == [2, 2]
    with pytest.raises(tilewright.CheckError, match="not positive"):
        compiled(torch.zeros(2, dtype=torch.int32))


def values_and_gradient(function):
    """The function may write its argument, so that is an output too."""
    leaf = X.clone().requires_grad_()
    x = leaf * 1
    outputs = [each for each in tree_leaves((function(x), x)) if getattr(each, "requires_grad", False)]
    return outputs, torch.autograd.grad(sum(each.float().square().sum() for each in outputs), leaf)


QUICK_GRADIENTS = "result", "new output", "one tensor twice"


@pytest.mark.parametrize(
    "name",
    [
        name if name in QUICK_GRADIENTS else pytest.param(name, marks=pytest.mark.slow)
        for name in CALLS
        if name != "overlap"
    ],
)
def test_a_compiled_call_has_the_gradient_of_a_launch(name, backend):
    assert_close(values_and_gradient(counted(CALLS[name], backend)[0]), values_and_gradient(CALLS[name]))


@pytest.mark.slow
def test_a_backward_with_residuals_serves_each_size(backend):
    @pypto.jit
    def layer(x, weight):
        return pypto.tanh(x @ weight)

    compiled, counter = counted(lambda x, weight: layer(x.sin(), weight) * 2, backend, dynamic=True)
    for rows, inner, columns in ((3, 4, 5), (9, 7, 6)):
        x, weight = inputs = [torch.randn(shape, requires_grad=True) for shape in ((rows, inner), (inner, columns))]
        expected = torch.autograd.grad(((x.sin() @ weight).tanh() * 2).sum(), inputs)
        assert_close(torch.autograd.grad(compiled(x, weight).sum(), inputs), expected)
    assert counter.frame_count == 1


@pytest.mark.slow
def test_a_backward_is_that_of_the_recording_that_ran(monkeypatch):
    x, (compiled, counter) = X.clone().requires_grad_(), counted(lambda x: from_globals(x))
    first = compiled(x)
    monkeypatch.setattr(sys.modules[__name__], "GAIN", 5.0)
    second = compiled(x)
    assert [torch.autograd.grad(y.sum(), x)[0][0, 0] for y in (first, second)] == [2, 5]
    assert counter.frame_count == 1


@pytest.mark.slow
def test_a_running_statistic_stays_out_of_autograd(monkeypatch):
    @pypto.jit
    def tracked(x: Rows, mean: Rows):
        mean[:] = mean * 0.5 + (pypto.detach(x) if WIDTH == 2 else x)
        return x * 3

    compiled, _ = counted(lambda x, mean: tracked(x, mean))
    x, mean = X.clone().requires_grad_(), torch.zeros_like(X)
    for _ in range(2):
        compiled(x, mean).sum().backward()
    assert not mean.requires_grad
    assert_close((mean, x.grad), (X * 1.5, torch.full_like(X, 6)))
    monkeypatch.setattr(sys.modules[__name__], "WIDTH", 3)
    compiled(x, mean)
    assert_close(torch.autograd.grad(mean.sum(), x)[0], torch.ones_like(X))


@pytest.mark.slow
def test_only_what_the_backward_reads_must_be_left_alone(backend):
    @pypto.jit
    def squared(x: Rows):
        return x * x

    def overwrites(kernel, x):
        hidden = x + 1
        y = kernel(hidden)
        with torch.no_grad():
            add_into(hidden, hidden, hidden)
        return y

    x = X.clone().requires_grad_()
    counted(lambda x: overwrites(scaled, x), backend)[0](x).sum().backward()
    assert_close(x.grad, torch.full_like(X, 3))
    y = counted(lambda x: overwrites(squared, x), backend)[0](x)
    with raises_at(RuntimeError, "kernel(hidden)", match="'squared' needs a tensor that has since been modified"):
        y.sum().backward()


def test_a_kernel_with_no_derivative_compiles_and_runs_forward():
    @pypto.jit
    def through_bits(x: Rows):
        return (x.view(torch.int32) | 1).view(torch.float32)

    x = X.clone().requires_grad_()
    y, other = counted(lambda x: (through_bits(x), x * 2))[0](x)
    assert_close(y.detach(), X)
    other.sum().backward(retain_graph=True)
    with raises_at(tilewright.Error, "x.view(torch.int32)"):
        y.sum().backward()


def test_an_autograd_function_supplies_the_derivative(backend):
    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return scaled(x)

        @staticmethod
        def backward(context, gradient):
            return scaled(gradient)

    x = X.clone().requires_grad_()
    counted(lambda x: Triple.apply(x.sin()), backend)[0](x).sum().backward()
    assert_close(x.grad, X.cos() * 3)


@pytest.mark.slow
def test_a_compiled_operator_class(tmp_path):
    @pyasc.Operator.register("InGraph")
    class InGraph:
        def forward(self, x: pyasc.Tensor, gain: float = 2.0) -> pyasc.Tensor:
            return x * gain

    operator = pyasc.compile_op(InGraph(), pyasc.CompileConfig(output_dir=tmp_path, dtypes=[pyasc.DataType.FLOAT32]))
    compiled, _ = counted(lambda x: operator(x) + operator.forward(x[0], gain=0.5), dynamic=True)
    assert_close(compiled(X), X * 2 + X[0] * 0.5)
    assert_close(torch.compile(lambda x: operator(x.numpy()), backend="eager")(X), X.numpy() * 2)


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_a_dynamic_dim(strict, monkeypatch):
    class Model(torch.nn.Module):
        def forward(self, x):
            return repeated(into_new(from_globals(x)), x.shape[0])[0]

    program = torch.export.export(Model(), (X,), dynamic_shapes=({0: torch.export.Dim("rows")},), strict=strict)
    x = torch.rand(7, 4)
    for each in (copy.copy(program), program.run_decompositions()):
        assert_close(each.module()(x), Model()(x))
    monkeypatch.setattr(sys.modules[__name__], "WIDTH", 3)
    with pytest.raises(tilewright.KernelValueError, match="returns something else, than when this graph was traced"):
        program.module()(x)


@pytest.mark.slow
def test_a_cached_graph_runs_this_process_s_kernel(tmp_path):
    script = """
        import os, sys, pypto
        width, gain = map(int, os.environ["CASE"].split())
        kernel = pypto.jit(lambda x: x[:width] * gain)
        assert "torch" not in sys.modules
        import torch

        x = torch.arange(6.0)
        assert torch.compile(lambda x: kernel(x), fullgraph=True)(x).equal(x[:width] * gain)
        print(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"])
    """
    variables = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "TILEWRIGHT_INTERPRET": "1"}
    hits = [run_python(script, CASE=case, **variables).stdout.strip() for case in ("2 3", "2 5", "4 5")]
    assert hits == ["0", "1", "0"]
