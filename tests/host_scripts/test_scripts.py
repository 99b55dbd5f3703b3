"""Programs that were written for an NPU run under `tilewright run`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

import tilewright

HERE = Path(__file__).parent
PYTEST = ["-m", "pytest", "-q", "-c", os.devnull, "-p", "no:cacheprovider", "--confcutdir", HERE / "on_the_device"]


def test_pytorch_and_kernels_work_on_the_device(run):
    assert " passed" in run(*PYTEST, HERE / "on_the_device", "-k", "not slow").stdout


@pytest.mark.slow
def test_every_operator_and_a_patched_model_work_on_the_device(run):
    assert " passed" in run(*PYTEST, HERE / "on_the_device", "-k", "slow").stdout


def test_a_kernel_script_writes_the_output_folder(run, tmp_path):
    done = run(HERE / "scripts/normalise.py", TILE_FWK_DEVICE_ID=11)
    assert done.stdout == "agrees on npu:11 (Ascend910B2, DAV_2201)\n"
    assert len(done.stderr.splitlines()) == 1
    [program] = tmp_path.glob("output/output_*/program.json")
    assert [kernel["name"] for kernel in json.loads(program.read_text())["kernels"]] == ["normalise"]


def test_the_simulator_runs_the_kernels_of_pytests_workers(run, tmp_path):
    shutil.copy(HERE / "scripts/normalise.py", tmp_path)
    (tmp_path / "test_it.py").write_text(
        "from normalise import main\ndef test_it(capsys):\n    main()\n"
        "    assert capsys.readouterr().out == 'agrees on npu:0 (Ascend950PR_9589, DAV_3510)\\n'"
    )
    assert "1 passed" in run("--simulate", "ascend950", "-m", "pytest", "-n", 1, "--forked").stdout
    [swimlane] = tmp_path.glob("output/output_*/merged_swimlane.json")
    assert json.loads(swimlane.read_text())["otherData"]["target"] == "ascend950"


def test_an_operator_class_trains_in_a_model(run):
    assert run(HERE / "scripts/operator_class.py").stdout == "agrees on npu:0\n"


def test_a_cpp_extension_takes_npu_tensors(run, tmp_path):
    ours, theirs = tilewright.cmake_dir().parents[2], Path(torch.__file__).parent
    headers = [ours / "include", ours / "include/atvoss", ours / "include/torch_host"]
    headers += [theirs / "include", theirs / "include/torch/csrc/api/include"]
    flags = [f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}", *(f"-I{each}" for each in headers)]
    linked = [f"-L{theirs}/lib", f"-L{ours}/lib", f"-Wl,-rpath,{ours}/lib", "-ltilewright", "-ltorch_cpu", "-lc10"]
    source, library = HERE / "scripts/extension.cpp", tmp_path / "extension.so"
    subprocess.run(["c++", "-std=c++20", "-shared", "-fPIC", *flags, source, "-o", library, *linked], check=True)
    assert run(HERE / "scripts/extension.py", library).stdout == "agrees on npu:0\n"
