"""Projects that find Tilewright through CMake."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import torch

import tilewright
from helpers import assert_close
from native_programs import run

ROOT = Path(__file__).parents[2]


def check_example(folder, *settings):
    run("cmake", "-S", ROOT / "examples/cpp_expression", "-B", folder, *settings)
    run("cmake", "--build", folder)
    expected = torch.tensor([[1.0, 2, 3], [0, 0, 0]]).softmax(-1).flatten()
    for variables in ({}, {"TILEWRIGHT_CXX": "/no/such/compiler", "TILEWRIGHT_CACHE_DIR": str(folder / "cache")}):
        done = run(folder / "softmax", **variables)
        assert_close([float(word) for word in done.stdout.split()], expected, 1e-4)
        assert ("are interpreted" in done.stderr) == bool(variables)


def test_the_package_beside_the_python_one_is_found(tmp_path):
    check_example(tmp_path, f"-DTilewright_DIR={tilewright.cmake_dir()}")
    assert "python" not in run("readelf", "-d", tilewright.cmake_dir().parents[1] / "libtilewright.so").stdout


@pytest.mark.slow
def test_cmake_installs_it_with_no_python(tmp_path):
    run("cmake", "-S", ROOT, "-B", tmp_path / "build", "-DTILEWRIGHT_PYTHON=OFF")
    run("cmake", "--build", tmp_path / "build", "-j", str(os.cpu_count()))
    run("cmake", "--install", tmp_path / "build", "--prefix", tmp_path / "prefix")
    shutil.rmtree(tmp_path / "build")
    check_example(tmp_path / "example", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}")


NEW_OPERATOR = """
#include <torch/all.h>
#include <torch/library.h>
#include "torch_npu/csrc/core/npu/NPUStream.h"
#include "kernel_operator.h"
#include "atvoss.h"

struct Root {
  template <template <typename> class Tensor>
  __host_aicore__ constexpr auto Compute() const {
    auto y = Atvoss::PlaceHolder<2, Tensor<float>, Atvoss::ParamUsage::OUT>();
    return y = Sqrt(Atvoss::PlaceHolder<1, Tensor<float>>());
  }
};

torch::Tensor root_meta(const torch::Tensor& x) { return torch::empty_like(x); }

torch::Tensor root_npu(const torch::Tensor& x) {
  auto y = root_meta(x);
  uint32_t shape[2] = {uint32_t(x.size(0)), uint32_t(x.size(1))};
  Atvoss::Tensor<float> from(x.data_ptr<float>(), shape), to(y.data_ptr<float>(), shape);
  Atvoss::DeviceAdapter<Atvoss::Ele::KernelBuilder<Atvoss::Ele::BlockBuilder<Root>>> op;
  op.Run(Atvoss::ArgumentsBuilder{}.inputOutput(from, to).build(), c10_npu::getCurrentNPUStream().stream(false));
  return y;
}

TORCH_LIBRARY_FRAGMENT(EXTENSION_MODULE_NAME, m) { m.def("root(Tensor x) -> Tensor"); }
TORCH_LIBRARY_IMPL(EXTENSION_MODULE_NAME, Meta, m) { m.impl("root", root_meta); }
TORCH_LIBRARY_IMPL(EXTENSION_MODULE_NAME, PrivateUse1, m) { m.impl("root", root_npu); }
"""


@pytest.mark.slow
def test_the_extension_builds_installs_and_passes_opcheck_with_an_added_operator(tmp_path):
    project = Path(shutil.copytree(ROOT / "examples/python_extension", tmp_path / "project"))
    added = project / "csrc/root/ascend950"
    added.mkdir(parents=True)
    (added / "CMakeLists.txt").write_text('add_sources("--npu-arch=dav-3510")\n')
    (added / "root.cpp").write_text(NEW_OPERATOR)
    run(sys.executable, "-m", "build", "--wheel", "-n", cwd=project)
    [wheel] = project.glob("dist/ascend_ops-1.0.0-cp3*-abi3-*.whl")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", tmp_path / "site", wheel)
    run(sys.executable, "setup.py", "clean", cwd=project)
    assert not (project / "build").exists()

    installed = {"cwd": tmp_path, "PYTHONPATH": str(tmp_path / "site")}
    shutil.rmtree(project / "ascend_ops")
    assert " passed" in run(sys.executable, "-m", "pytest", "-q", project / "tests", **installed).stdout
    script = "import ascend_ops, torch; print(torch.ops.ascend_ops.root(torch.tensor([[4.0, 9.0]])).tolist())"
    assert run(sys.executable, "-c", script, **installed).stdout == "[[2.0, 3.0]]\n"
