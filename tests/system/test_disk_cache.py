"""The cache as whole processes use it. tests/cpp/toolchain_test.cpp has the details of keys, damage and privacy."""

import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tilewright import _core

pytestmark = pytest.mark.usefixtures("cold_cache")

COUNTED = "run(); print(*core().build_counts())"


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def stalled(python):
    """A process whose compiler has left half a library and hangs, the ID of its child, and how to run it without."""
    marker = python.folder / "compiler id"
    compiler = python.program(
        "compiler",
        f"""if [ -n "$STALL" ]; then echo half > library.so; sleep 600 & echo $! > '{marker}'; wait; fi
        exec {" ".join(_core.compiler_command())} "$@" """,
    )
    code = """
        try:
            run()
        except KeyboardInterrupt:
            del os.environ["STALL"]
            run()
            print("recovered")
    """
    process = python.start_script(code, TILEWRIGHT_CXX=compiler, STALL=1)
    wait_until(lambda: marker.exists() and marker.read_text().endswith("\n"))
    return process, int(marker.read_text()), {"TILEWRIGHT_CXX": compiler}


def test_a_second_process_runs_no_compiler_and_needs_none(python):
    log = python.folder / "log"
    compiler = python.program("compiler", f'''echo ran >> '{log}'; exec {" ".join(_core.compiler_command())} "$@"''')
    assert python.script(COUNTED, TILEWRIGHT_CXX=compiler, PYTHONHASHSEED=1, OMP_NUM_THREADS=1) == ["1", "0"]
    # Other kernels first, so that no counter of names stands where it did.
    later = "from tilewright._benchmarks.kernels import assorted\n" + COUNTED
    assert python.script(later, TILEWRIGHT_CXX=compiler, PYTHONHASHSEED=2, OMP_NUM_THREADS=16) == ["0", "1"]
    assert log.read_text() == "ran\n"
    compiler.unlink()
    assert python.script(COUNTED, TILEWRIGHT_CXX=compiler, PYTHONWARNINGS="error") == ["0", "1"]


def test_what_was_compiled_earlier_does_not_change_the_key(python):
    python.script("run(100); run(200)")
    assert python.script("run(200); run(100); print(*core().build_counts())") == ["0", "2"]


def test_eight_processes_share_a_cold_cache(python):
    for process in [python.start_script("run()", PYTHONWARNINGS="error") for _ in range(8)]:
        python.finish(process)
    assert [path.suffix for path in python.cache.rglob("*") if path.is_file()] == [".so"]
    assert python.script(COUNTED) == ["0", "1"]


def is_running(process):
    try:
        return "zombie" not in Path(f"/proc/{process}/status").read_text()
    except OSError:
        return False


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_process_killed_while_compiling_leaves_no_compiler_and_blocks_no_other(python, stalled, ending):
    process, compiler, variables = stalled
    process.send_signal(ending)
    python.finish(process, -ending)
    wait_until(lambda: not is_running(compiler))
    assert python.script(COUNTED, **variables) == ["1", "0"]


def test_ctrl_c_stops_the_compiler_and_the_kernel_still_works(python, stalled):
    process, compiler, _ = stalled
    process.send_signal(signal.SIGINT)
    assert python.finish(process)[0] == "recovered\n"
    wait_until(lambda: not is_running(compiler))
    assert not list(python.cache.glob("*/work/*"))


def test_a_tilde_in_the_caches_path_is_the_home_folder(python):
    python.script("run()", HOME=python.folder / "home", TILEWRIGHT_CACHE_DIR="~/my [kernels]")
    [written] = [path for path in python.folder.rglob("*") if path.is_file()]
    assert written.is_relative_to(python.folder / "home" / "my [kernels]")


def test_a_plain_call_writes_only_to_the_users_cache_folder(python):
    (python.folder / "tmp").mkdir()
    home = python.folder / "home"
    python.script("run()", HOME=home, XDG_CACHE_HOME="", TILEWRIGHT_CACHE_DIR="", TMPDIR=python.folder / "tmp")
    [written] = [path for path in python.folder.rglob("*") if path.is_file()]
    assert written.is_relative_to(home / ".cache" / "tilewright")
    assert written.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({"TILEWRIGHT_CACHE_DIR": "/dev/null/cache"}, "Compiled kernels are not being cached"),
        ({"PATH": "/nowhere", "CXX": "", "TILEWRIGHT_CXX": ""}, "No C++ compiler was found"),
    ],
)
def test_a_fallback_is_announced_once(python, variables, warning):
    _, errors = python.finish(python.start_script("run(10); run(20)", PYTHONWARNINGS="always", **variables))
    assert errors.count(warning) == 1


def test_a_compiler_that_crashes_is_run_again_with_less_optimisation(python):
    crash = "echo internal compiler error >&2; exit 1"
    script = f'case "$*" in *-O1*|*trial*) exec {" ".join(_core.compiler_command())} "$@";; esac; {crash}'
    _, errors = python.finish(python.start_script("run(10)", TILEWRIGHT_CXX=python.program("compiler", script)))
    assert "crashed on this kernel" in errors


def test_each_instruction_set_has_entries_of_its_own(python):
    for isa in reversed(_core.supported_isas()):
        assert python.script(COUNTED, TILEWRIGHT_ISA=isa) == ["1", "0"], isa


def test_clearing_the_cache_under_running_processes_harms_none(python):
    clearing = python.start_script("import time\nwhile True: core().Cache().trim(0); time.sleep(0.002)")
    for process in [python.start_script("run(10); run(20); run(30)", PYTHONWARNINGS="error") for _ in range(2)]:
        python.finish(process)
    assert clearing.poll() is None


# The superuser may write anywhere, so these mount a real file system, which only the process itself can see.
@pytest.mark.parametrize(
    "spoil",
    [
        "mount -o remount,ro cache",
        "cat /dev/zero > cache/filler 2> /dev/null",
        "cat /dev/zero > cache/filler 2> /dev/null; truncate -s -24K cache/filler",
    ],
    ids=["read-only", "full", "full in the middle of a build"],
)
def test_a_spoilt_cache_serves_what_it_has_and_compiles_the_rest(python, spoil):
    python.cache.mkdir()
    apart, mount = ["unshare", "--map-root-user", "--mount"], "mount -t tmpfs -o size=4m,mode=700 none cache"
    if not shutil.which("unshare") or subprocess.run([*apart, *mount.split()], cwd=python.folder).returncode != 0:
        pytest.skip("a private mount is not allowed here")
    code = "run(10)\nif 'FIRST' not in os.environ: run(20); run(30); print(core().build_counts()[1])"
    script = python.program("spoil", f'{mount} && FIRST=1 "$@" && {{ {spoil}; exec "$@"; }}')
    process = python.start_script(code, under=[*apart, script], PYTHONWARNINGS="always")
    output, errors = python.finish(process)
    assert output == "1\n"
    assert errors.count("Compiled kernels are not being cached") == 1
