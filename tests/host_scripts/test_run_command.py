"""`tilewright run` is `python`, with a device that only that process and its workers have."""

import os

import pytest

NOTICE = "tilewright: no NPU is in use. npu tensors are in host memory, and kernels run on the CPU.\n"

SURROUNDINGS = """
import os, sys
print(__name__, sys.argv, sys.path[0], input(), os.environ["PYTHONPATH"], sys.modules["sitecustomize"].__file__)
def fail():
    raise KeyError(7)
{"raise": fail, "exit": lambda: sys.exit(3), "kill": lambda: os.kill(os.getpid(), 15)}.get(sys.argv[1], int)()
"""


@pytest.mark.parametrize(
    "command",
    [
        ["folder/script.py", "--simulate", "-m", "--", "-h"],
        ["folder/script.py", "raise"],
        ["folder/script.py", "kill"],
        ["-m", "folder.script", "exit", "-c"],
        ["-c", SURROUNDINGS, "--"],
        ["absent.py"],
    ],
    ids=["arguments", "traceback", "signal", "module", "string", "absent"],
)
def test_a_script_runs_as_under_python(python, run, tmp_path, command):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/script.py").write_text(SURROUNDINGS)
    plain, ours = (each(*command, stdin="typed\n", status=None) for each in (python, run))
    assert "typed" in plain.stdout or command == ["absent.py"]
    assert (ours.returncode, ours.stdout, ours.stderr) == (plain.returncode, plain.stdout, NOTICE + plain.stderr)


FINDS = "import importlib.util as u, os; print(bool(u.find_spec('torch_npu')), os.getenv('TILE_FWK_DEVICE_ID'))"

CHILDREN = f"""
import multiprocessing, subprocess, sys
if __name__ == "__main__":
    for method in "fork", "spawn", "forkserver":
        worker = multiprocessing.get_context(method).Process(target=exec, args=[{FINDS!r}, {{}}])
        worker.start()
        worker.join()
    subprocess.run([sys.executable, "-c", {FINDS!r}])
"""


def test_workers_have_the_device_and_other_programs_do_not(run):
    assert run("-", stdin=FINDS, PYTHONPATH="").stdout == "True 0\n"
    assert run("-c", CHILDREN, TILE_FWK_DEVICE_ID=5).stdout.splitlines() == ["True 5"] * 3 + ["False 5"]


@pytest.mark.parametrize(
    ("options", "is_available", "used"),
    [([], True, "installed"), ([], False, "ours"), (["--simulate", "Ascend950"], True, "ours")],
)
def test_it_stands_aside_for_a_real_npu(run, tmp_path, options, is_available, used):
    installed = tmp_path / "installed"
    installed.mkdir()
    (installed / "torch.py").touch()
    (installed / "torch_npu.py").write_text(
        f"import torch\nclass npu: is_available = lambda: {is_available}\ntorch.npu = npu"
    )
    code = "import importlib.util as u; print(u.find_spec('torch_npu').origin)"
    done = run(*options, "-c", code, PYTHONPATH=f"{installed}{os.pathsep}{os.environ['PYTHONPATH']}")
    assert done.stdout.startswith(str(installed)) == (used == "installed")
    assert ("no NPU is in use" in done.stderr) == (used == "ours")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "nothing to run"), (["-m"], "nothing to run"), (["--simulate", "cuda", "-c", ""], "ascend910b")],
)
def test_a_wrong_command_is_refused(run, arguments, message):
    errors = run(*arguments, status=1).stderr
    assert message in errors and "Traceback" not in errors and "no NPU" not in errors
