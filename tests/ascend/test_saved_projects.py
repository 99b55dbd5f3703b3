"""A saved project builds and runs against the simulator, with nothing of Tilewright's but what it holds."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from ascend_kernels import layer, softmax

import pypto
from helpers import assert_close, raises_at

TOOLS = Path(sys.executable).parent


def run(*command):
    environment = {**os.environ, "PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}", "ASCEND_HOME_PATH": ""}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def build(folder, *options):
    for command in (["-S", folder, "-B", folder / "build", "-G", "Ninja", *options], ["--build", folder / "build"]):
        done = run("cmake", *command)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_its_test_passes_and_notices_a_wrong_kernel(tmp_path):
    x, weights = torch.randn(70, 48).bfloat16(), torch.randn(90, 48).bfloat16().T
    folder = layer.compile(x, weights, 0.25, target="ascend910b").save(tmp_path / "my 项目")
    build(folder)
    assert run("ctest", "--test-dir", folder / "build").returncode == 0
    kernel = folder / "kernel.cpp"
    kernel.write_text(kernel.read_text().replace("TMULS", "TADDS"))
    build(folder)
    assert "differs from the golden data" in run(folder / "build/layer_test", folder / "golden").stderr


@pytest.mark.slow
def test_its_binding_is_a_pytorch_operator(tmp_path):
    x, weights = torch.randn(70, 48), torch.randn(48, 90)
    folder = layer.compile(x, weights, 0.25, target="ascend950").save(tmp_path)
    build(folder, "-DWITH_TORCH=ON", f"-DPython_EXECUTABLE={sys.executable}")
    torch.ops.load_library(folder / "build/liblayer_torch.so")
    assert_close(
        torch.ops.tilewright.layer(x[:33], weights, 3.0), (x[:33].double() @ weights.double()).relu() * 3, 1e-4
    )
    with pytest.raises(RuntimeError, match="'weights' must have the size 90 in dim 1"):
        torch.ops.tilewright.layer(x, weights[:, :50].contiguous(), 1.0)


@pytest.mark.slow
def test_a_failed_check_gives_its_values_and_keeps_the_users_braces(tmp_path):
    @pypto.jit
    def pick(table, ids):
        pypto.check(ids != 1, "not {} again")
        return pypto.index_select(table, 0, ids)

    ids = torch.tensor([3, 2, 3], dtype=torch.int32)
    folder = pick.compile(torch.ones(4, 8), ids, target="ascend950").save(tmp_path)
    build(folder)
    arguments = folder / "golden/before.bin"
    saved = arguments.read_bytes()
    for index, message in ((1, "not {} again"), (7, "index 7 is out of range for dim 0, whose size is 4")):
        arguments.write_bytes(saved.replace(ids.numpy().tobytes(), torch.full_like(ids, index).numpy().tobytes()))
        assert message in run(folder / "build/pick_test", folder / "golden").stderr


def test_saving_replaces_a_project_and_nothing_else(tmp_path):
    compiled = softmax.compile(torch.randn(4, 8), target="ascend910b")
    (tmp_path / "CMakeLists.txt").write_text("mine")
    with raises_at(ValueError, "compiled.save", match="has its own CMakeLists.txt"):
        compiled.save(tmp_path)
    assert (tmp_path / "CMakeLists.txt").read_text() == "mine"

    folder = compiled.save(tmp_path / "project")
    (folder / "notes.txt").write_text("mine")
    compiled.with_source("// edited").save(folder)
    assert [(folder / name).read_text() for name in ("notes.txt", "kernel.cpp")] == ["mine", "// edited"]
