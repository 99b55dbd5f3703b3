"""Registered libraries as PyTorch modules, here and in other processes."""

import copy
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from classes import GatedSquare, Rectifier, RmsNorm, StrictSum

import pyasc.torch
import tilewright
from helpers import assert_close, assert_same, raises_at
from pyasc import CompileConfig, DataType, OpRegistry, compile_op


def module_of(op, dtype=DataType.FLOAT64, **options):
    compiled = compile_op(op, CompileConfig(dtypes=[dtype], **options))
    OpRegistry().register(compiled.name, compiled.lib_path, compiled.desc_path)
    return getattr(pyasc.torch, compiled.name)


def random_leaves(*shapes):
    return tuple(torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes)


TRAINING = """
import copy, torch
from pyasc import OpRegistry

OpRegistry().register(
    op_name="CustomReLU", op_lib_path="build/libcustom_relu.so", op_desc_path="build/custom_relu.json",
    framework="pytorch",
)
from pyasc.torch import CustomReLU

torch.manual_seed(0)
nn = torch.nn
stock = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 1))
ours = copy.deepcopy(stock)
ours[1], ours[4] = CustomReLU(inplace=False).to("cpu"), CustomReLU(inplace=True)
x = torch.randn(64, 1, 6, 6)
y = x.abs().mean((2, 3))
for model in (stock, ours):
    optimiser = torch.optim.SGD(model.parameters(), 0.05)
    for step in range(60):
        optimiser.zero_grad()
        loss = (model(x) - y).square().mean()
        loss.backward()
        optimiser.step()
        if step in (0, 59):
            print(loss.item())
torch.testing.assert_close(ours.state_dict(), stock.state_dict())
"""


def test_a_network_trains_in_a_process_that_has_no_compiler(tmp_path):
    compile_op(Rectifier(), CompileConfig(output_dir=tmp_path / "build"))
    variables = os.environ | {"TILEWRIGHT_CXX": "/no/such/compiler", "TILEWRIGHT_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run([sys.executable, "-c", TRAINING], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, last = map(float, done.stdout.split()[2:])
    assert last < first / 10


@pytest.mark.parametrize("compiled_in_place", [False, True])
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("with_gradients", [False, True])
def test_inplace_is_the_modules_choice(compiled_in_place, inplace, with_gradients):
    kind = module_of(Rectifier(compiled_in_place))
    assert kind().inplace == compiled_in_place
    [leaf] = random_leaves((5, 7))
    x = leaf.requires_grad_(with_gradients) * 1
    y = kind(inplace=inplace)(x)
    assert (y is x) == inplace
    assert_same(y, leaf.relu())
    assert_same(x, leaf.relu() if inplace else leaf)
    if with_gradients:
        y.sum().backward()
        assert_same(leaf.grad, (leaf > 0).double())


def test_gradients_broadcast_and_see_the_input_as_it_was():
    kind = module_of(GatedSquare())
    assert torch.autograd.gradcheck(lambda x, gate: kind()(x, gate, scale=1.5), random_leaves((3, 1, 4), (2, 1)))
    assert torch.autograd.gradcheck(lambda x, gate: kind(inplace=True)(x * 1, gate), random_leaves((3, 4), (4,)))
    x = torch.randn(3, dtype=torch.float64)
    expected = x * x * x.sigmoid() / 2
    assert_close(kind(inplace=True)(x, x), expected)
    with pytest.raises(ValueError, match="inplace needs a result like the first input"):
        kind(inplace=True)(x, torch.ones(2, 3).double())


def test_several_outputs_and_a_reduced_gradient():
    norm = module_of(RmsNorm(), ranks=[1, 3])()
    assert torch.autograd.gradcheck(norm, random_leaves((2, 3, 5), (5,)))
    assert torch.autograd.gradcheck(lambda x, weight: norm(x, weight, 0.5)[0], random_leaves((4,), (4,)))


def test_with_no_backward_the_library_has_the_derived_one():
    module, (a, b) = module_of(StrictSum())(), random_leaves((2, 3), (2, 3))
    assert torch.autograd.gradcheck(lambda a, b: module(a, b * b), (a, b))
    hidden = a * 2
    total = module(hidden, b)
    hidden.zero_()  # The backward of a sum does not read it.
    assert_same(torch.autograd.grad(total.sum(), a)[0], torch.full_like(a, 2))


def test_a_module_is_an_ordinary_one():
    kind = module_of(Rectifier())
    module, x = kind(inplace=False), torch.randn(9, dtype=torch.float64)
    assert repr(module) == "CustomReLU(inplace=False)"
    for each in (copy.deepcopy(module), pickle.loads(pickle.dumps(module)), torch.compile(module, backend="eager")):
        assert_same(each(x), x.relu())
    with raises_at(ValueError, "slope=0.1", match="compiled with {'inplace': False}, and not slope=0.1"):
        kind(slope=0.1)
    with pytest.raises(ImportError, match="no operator 'Absent' is registered"):
        from pyasc.torch import Absent  # noqa: F401


def test_registering_checks_the_files_and_explains_other_frameworks():
    relu, add = (compile_op(op, CompileConfig(dtypes=[DataType.FLOAT64])) for op in (Rectifier(), StrictSum()))
    with raises_at(ValueError, "register(", match="describes another library"):
        OpRegistry().register("CustomReLU", add.lib_path, relu.desc_path)
    with raises_at(ValueError, "register(", match="describes the operator 'CustomReLU', not 'CustomAdd'"):
        OpRegistry().register("CustomAdd", relu.lib_path, relu.desc_path)
    with pytest.warns(tilewright.KernelWarning, match="tensorflow reaches 'CustomReLU' through DLPack"):
        function = OpRegistry().register("CustomReLU", relu.lib_path, relu.desc_path, framework="tensorflow")
    assert function(np.array([-1.0, 2])).tolist() == [0, 2]


DEBUGGED = """
import numpy
from classes import Rectifier
from pyasc import CompileConfig, DataType, compile_op

config = CompileConfig("ascend910", debug=True, debug_level=2, optimize_level=0, output_dir="b")
config.dtypes = [DataType.FLOAT32]
print(compile_op(Rectifier(), config).forward(numpy.arange(-1.5, 4, dtype="float32").reshape(2, 3)).sum())
"""


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_gdb_stops_at_forward_and_prints_shapes_and_data(tmp_path):
    commands = ["set breakpoint pending on", "break CustomReLU::forward", "run", "print x.shape", "print *x.data"]
    commands += ["print *x.data@3", "continue"]
    command = ["gdb", "-nx", "-batch", *(f"-ex={each}" for each in commands), "--args", sys.executable, "-c", DEBUGGED]
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "DEBUGINFOD_URLS": ""}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=200)
    assert re.search(r"CustomReLU::forward.*classes.py:\d+\n\d+\s+def forward", done.stdout), done.stdout + done.stderr
    assert re.findall(r"\$\d = (.*)", done.stdout) == ["{2, 3}", "-1.5", "{-1.5, -0.5, 0.5}"]
    assert "\n8.0\n" in done.stdout
