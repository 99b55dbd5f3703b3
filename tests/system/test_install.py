"""Installing outside the checkout. Each test is a full build."""

import os
import site
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
COMPILE_WITH_NO_IMPORT = """
import torch
from importlib.metadata import entry_points

x = torch.randn(5, 37)
torch.testing.assert_close(torch.compile(lambda x: x.softmax(1), backend="tilewright")(x), x.softmax(1))
print(entry_points(group="torch_dynamo_backends")["tilewright"].dist.locate_file(""))
"""


class Environment:
    """A virtual environment that borrows this one's packages, but not its tilewright."""

    def __init__(self, folder):
        self.folder = folder
        self.run(sys.executable, "-m", "venv", "--without-pip", "venv")
        packages = Path(sysconfig.get_path("purelib", vars={"base": folder / "venv"}))
        borrowed = [path for path in sys.path if path in site.getsitepackages() or path.endswith("-packages")]
        (packages / "borrowed.pth").write_text("\n".join(borrowed))

    def run(self, *command):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        variables["PATH"] += os.pathsep + str(Path(sys.executable).parent)  # For CMake and Ninja.
        done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def pip(self, *arguments):
        self.run("venv/bin/python", "-m", "pip", *arguments)

    def check(self):
        location = self.run("venv/bin/python", "-c", "import pypto; print(pypto.__file__)")
        assert Path(location.strip()).is_relative_to(self.folder)
        assert "speed-up" in self.run("venv/bin/tilewright", "demo")
        assert "warm launch" in self.run("venv/bin/tilewright", "bench", "overhead", "--eager", "--rows", "warm")
        assert "C++" in self.run("venv/bin/tilewright", "bench", "front_ends", "--eager", "--rows", "509")
        packages = Path(location.strip()).parents[1]
        assert Path(self.run("venv/bin/python", "-c", COMPILE_WITH_NO_IMPORT).strip()) == packages
        self.run("cmake", "-S", ROOT / "examples/cpp_expression", "-B", "example", f"-DCMAKE_PREFIX_PATH={packages}")
        self.run("cmake", "--build", "example")
        assert self.run("example/softmax").startswith("0.0900")
        self.run("venv/bin/tilewright", "ops", "new", "mine")
        for name in ("mine", "sum_lstm"):
            assert "1 of 1 match" in self.run("venv/bin/tilewright", "ops", "check", name)


def test_a_wheel_builds_offline_and_runs(tmp_path):
    environment = Environment(tmp_path)
    environment.pip("wheel", "--no-build-isolation", "--no-index", "--no-deps", ROOT)
    [wheel] = tmp_path.glob("tilewright-*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"tilewright/_core.pyi", "tilewright/py.typed", "pypto/py.typed", "pypto_gym/py.typed"} <= set(names)
    assert {"pyasc/py.typed", "tilewright/lib/libtilewright.so", "tilewright/include/atvoss/acl/acl.h"} <= set(names)
    for file in "viewer/layout.js", "_npu/backend/backend.cpp", "torch_npu.egg-info/entry_points.txt":
        assert any(name.endswith(file) for name in names)
    assert sum(name.endswith(".so") for name in names) == 2
    environment.pip("install", "--no-index", wheel)
    environment.check()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_the_last_commit_installs_from_a_git_url(tmp_path):
    environment = Environment(tmp_path)
    environment.pip("install", f"git+{ROOT.as_uri()}")
    environment.check()
