"""What bisheng is given, by a call and by a saved project."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import pypto
import tilewright
from device_cases import whole
from helpers import assert_same, raises_at
from tilewright import _core

X = torch.arange(40.0).view(5, 8)


def doubling():
    """Each is recorded and compiled afresh, to the same source."""

    @pypto.frontend.jit
    def double(x):
        return x * 2.0

    return double


def chained():
    """Its cube cores wait for each other, and its vector cores have no work."""

    @pypto.frontend.jit
    def chain(a, b, between, c):
        between[:] = pypto.matmul(a, b, pypto.DT_FP32)
        c[:] = pypto.matmul(between, between, pypto.DT_FP32)

    return chain


def test_a_build_is_cached_until_its_flags_or_headers_change(mock, monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))

    def builds():
        before = len(mock.commands())
        assert_same(doubling()(X.npu()).cpu(), X * 2)
        return mock.commands()[before:]

    (plain,) = builds()
    assert "--cce-aicore-arch=dav-c220-vec" in plain and "-D_DEBUG" not in plain
    assert not builds()
    monkeypatch.setenv("TILEWRIGHT_NPU_DEBUG", "1")
    (debug,) = builds()
    assert set(debug) - set(plain) == {"-D_DEBUG", "--cce-enable-print"}
    (tmp_path / "isa/pto").mkdir(parents=True)
    monkeypatch.setenv("TILEWRIGHT_PTO_ISA_INCLUDE", str(tmp_path / "isa"))
    for version in ("// One.", "// Another."):
        (tmp_path / "isa/pto/pto-inst.hpp").write_text(f"{version}\n#include_next <pto/pto-inst.hpp>\n")
        assert len(builds()) == 1


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("ASCEND_HOME_PATH", "", "ASCEND_HOME_PATH is not set"),
        ("ASCEND_HOME_PATH", "/nowhere", "bisheng, which compiles for Ascend NPUs, is neither in /nowhere"),
        ("TILEWRIGHT_PTO_ISA_INCLUDE", "/nowhere", "pto/pto-inst.hpp is not in /nowhere"),
        ("TILEWRIGHT_BISHENG_FLAGS", "-D_DEBUG", "could not compile this kernel for ascend910b3 .*--cce-enable-print"),
    ],
)
def test_what_stops_a_build_is_named(mock, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with raises_at(tilewright.Error, "doubling()", match=message):
        doubling()(X.npu())


def test_a_barrier_of_cube_cores_is_built_for_both_kinds(device):
    a, b, c = whole(300, 32), whole(32, 300), torch.empty(300, 300)
    assert "SYNCALL<SyncCoreType::AICOnly>" in chained().compile(a, b, c.clone(), c, target="ascend910b").source
    device.call(chained(), a, b, c.clone(), c)
    assert_same(c, (a @ b) @ (a @ b))


def test_it_hangs_if_built_for_cube_cores_alone(mock, device, monkeypatch, capfd):
    monkeypatch.setenv("TILEWRIGHT_BISHENG_FLAGS", "--cce-aicore-arch=dav-c220-cube")
    with pytest.raises(tilewright.Error, match="could not finish the NPU's work"):
        device.call(chained(), torch.ones(300, 32), torch.ones(32, 300), torch.empty(300, 300), torch.empty(300, 300))
    assert "a deadlock: SYNCALL<AICOnly>" in capfd.readouterr().err


def cmake(*arguments):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["cmake", *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


class Argument(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("shape", ctypes.c_int64 * 8), ("strides", ctypes.c_int64 * 8))


def test_a_saved_project_builds_as_a_call_does_and_launches_from_ctypes(request, device, tmp_path, monkeypatch):
    target = _core.NpuTarget.of_npu(0)
    folder = doubling().compile(X, target=target.name).save(tmp_path / "project")
    cmake("-S", folder, "-B", folder / "build", "-DDEVICE_DEBUG=ON", f"-DCUBE_CORES={target.groups}")
    cmake("--build", folder / "build", "--target", "device_build")
    library = ctypes.CDLL(folder / "build/libdouble.so")
    library.double_workspace_bytes.restype, library.double_launch.restype = ctypes.c_int64, ctypes.c_char_p
    x, y = X.npu(), torch.empty_like(X).npu()
    arguments = (Argument * 2)(*(Argument(each.data_ptr(), tuple(each.shape), each.stride()) for each in (x, y)))
    workspace = torch.empty(library.double_workspace_bytes(arguments), dtype=torch.uint8, device="npu")
    addresses = map(ctypes.c_void_p, (workspace.data_ptr(), torch.npu.current_stream().npu_stream))
    assert library.double_launch(arguments, *addresses) is None
    assert_same(y.cpu(), X * 2)

    if request.config.getoption("npu") == "mock":
        monkeypatch.setenv("TILEWRIGHT_NPU_DEBUG", "1")
        monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
        doubling()(x)
        saved, called = request.getfixturevalue("mock").commands()[-2:]
        differing = {word for word in set(saved) ^ set(called) if str(folder) not in word}
        assert differing == {"-Itilelib", "launch.cpp", "library.so"}
