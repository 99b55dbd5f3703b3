"""The scheduler, and the code that is generated for it, under ThreadSanitizer."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")]

ROOT = Path(__file__).parents[2]
SANITIZED = ["-fsanitize=thread", "-O1", "-g1"]
FOUND_A_RACE = 66

# An exported library has the runtime compiled in, with the same flags as the kernel.
CASES = """
import pypto, tilewright, threading
from tilewright._benchmarks.kernels import vector

@pypto.jit
def layer(x: pypto.Tensor([pypto.DYNAMIC, ...]), w: pypto.Tensor, y: pypto.Tensor([pypto.DYNAMIC, ...])):
    y[:] = pypto.relu(x @ w) + pypto.sum(x * x)

@pypto.jit
def by_head(q: pypto.Tensor, k: pypto.Tensor, y: pypto.Tensor):
    for head in pypto.loop(q.shape[0]):
        for row in pypto.loop(0, q.shape[1], 64):
            y[head, row:, :] = vector.normalise(q[head, row : row + 64] @ k[head].T) @ k[head]

@pypto.jit
def by_sequence(q: pypto.Tensor, starts: pypto.Tensor, y: pypto.Tensor):
    for sequence in pypto.loop(starts.shape[0] - 1):
        rows = slice(starts[sequence], starts[sequence + 1])
        for head in pypto.loop(q.shape[1]):
            y[rows, head] = vector.normalise(q[rows, head] @ q[rows, head].T) @ q[rows, head]

def normal(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)

CASES = {
    "tiles": (vector.softmax, [normal(300, 512)], (300, 512)),
    "engine": (layer, [normal(400, 300), normal(300, 200)], (400, 200)),
    "nested": (by_head, [normal(3, 300, 32)] * 2, (3, 300, 32)),
    "ragged": (by_sequence, [normal(400, 2, 32), np.int32([0, 5, 260, 260, 400])], (400, 2, 32)),
}
"""


@pytest.fixture(scope="module")
def plain_threads(tmp_path_factory):
    library = tmp_path_factory.mktemp("threads") / "libplain_threads.so"
    source = Path(__file__).with_name("plain_threads.c")
    subprocess.run(["g++", "-xc", *SANITIZED, "-shared", "-fPIC", source, "-o", library], check=True)
    return library


def test_the_runtimes_own_tests_have_no_race(plain_threads, tmp_path):
    sources = [
        ROOT / "tests/cpp/runtime_test.cpp",
        ROOT / "src/driver/toolchain/files.cpp",
        *ROOT.glob("src/runtime/*.cpp"),
    ]
    flags = ["-std=c++20", *SANITIZED, *(f"-I{ROOT / folder}" for folder in ("src", "tilelib", "include"))]
    if (fetched := ROOT / "build/release/_deps/googletest-src/googletest").exists():
        gtest = [f"-I{fetched}", f"-I{fetched}/include", fetched / "src/gtest-all.cc", fetched / "src/gtest_main.cc"]
    else:
        gtest = ["-lgtest_main", "-lgtest"]
    program = tmp_path / "runtime_tests"
    subprocess.run(["g++", *flags, *sources, *gtest, "-Wl,--no-as-needed", plain_threads, "-o", program], check=True)
    variables = os.environ | {"TSAN_OPTIONS": "allocator_may_return_null=1", "OMP_NUM_THREADS": "4"}
    command = [program, "--gtest_filter=*Threads*", "--gtest_repeat=10"]
    result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-5000:]
    assert "OK ] Runtime/Threads.NestedLoopsThatAreOfferedRunEachIterationOnce/2" in result.stdout


def test_generated_code_has_no_race_and_one_would_be_found(python, plain_threads):
    each_case = CASES + "for name, (kernel, inputs, shape) in CASES.items():\n    y = np.zeros(shape, np.float32)\n    "
    python.script(each_case + "kernel(*inputs, y); np.save(name, y)")
    export = "kernel.compile(*inputs, y).save(name)"
    sanitizer = subprocess.check_output(["g++", "-print-file-name=libtsan.so"], text=True).strip()
    # The C library frees what a finished thread had, under a lock of its own that the sanitizer cannot see.
    (python.folder / "known").write_text("race:_dl_deallocate_tls\n")
    variables = python.without_torch() | {
        "LD_PRELOAD": f"{sanitizer} {plain_threads}",
        "TSAN_OPTIONS": "halt_on_error=1 suppressions=known",
        "OMP_NUM_THREADS": 4,
    }
    python.script(each_case + export, TILEWRIGHT_CXX="g++", TILEWRIGHT_CXXFLAGS=" ".join(SANITIZED), **variables)

    call_from_three_threads = """exported = tilewright.load(name)
    outputs = [y] * 3 if "SHARE_AN_OUTPUT" in os.environ else [y.copy() for _ in range(3)]
    threads = [threading.Thread(target=lambda y=y: [exported(*inputs, y) for _ in range(5)]) for y in outputs]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    for y in outputs:
        np.testing.assert_allclose(y, np.load(name + ".npy"), rtol=1e-5, atol=1e-5)
    """
    python.script(each_case + call_from_three_threads, **variables)
    racing = python.start_script(each_case + call_from_three_threads, SHARE_AN_OUTPUT=1, **variables)
    assert "tilewright_kernel" in python.finish(racing, FOUND_A_RACE)[1]
