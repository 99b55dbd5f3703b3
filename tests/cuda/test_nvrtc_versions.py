"""Every release of NVRTC compiles our source. The Makefile installs them, each in a folder of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from cuda_kernels import centred, lookup

import pypto
from tilewright._benchmarks.kernels import attention, matmul

LIBRARIES = dict(
    sorted(
        (tuple(map(int, path.parents[3].name.split(".")[:2])), path)
        for path in Path(sys.prefix).glob("nvrtc/*/nvidia/*/lib/libnvrtc.so.*")
    )
)
if not LIBRARIES:
    pytest.skip("`make test` installs the releases", allow_module_level=True)
OLDEST, NEWEST = min(LIBRARIES), max(LIBRARIES)


def run(code, *arguments, **variables):
    """In a process of its own, where a hang can be ended."""
    command = [sys.executable, "-c", f"import sys\nfrom tilewright import Error, _core\n{code}", *arguments]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    x, halves = torch.ones(40, 64), torch.ones(4, 2, 128, 64, dtype=torch.bfloat16)
    calls = [
        (pypto.jit(lambda x: x + 1), x),
        (pypto.jit(lambda x: (pypto.cast(x, pypto.DT_FP8E4M3), *pypto.topk(x, 3))), x),
        (centred, x),
        (lookup, torch.ones(5, 8), torch.ones(3, dtype=torch.int32)),
        (matmul.linear, x, x.clone(), torch.empty(40, 40)),
        (attention.causal_attention, *halves.unbind()),
    ]
    folder = tmp_path_factory.mktemp("sources")
    for at, (kernel, *arguments) in enumerate(calls):
        (folder / f"{at}.cu").write_text(kernel.compile(*arguments, target="sm_80").source)
    return sorted(folder.iterdir())


@pytest.mark.parametrize(
    "version",
    [pytest.param(each, marks=() if each in (OLDEST, (13, 0), NEWEST) else pytest.mark.slow) for each in LIBRARIES],
    ids=str,
)
def test_a_release_compiles(version, sources):
    code = (
        "print(_core.nvrtc_name())\n"
        "for path in sys.argv[1:]:\n"
        "    print(*(_core.compile_cubin(open(path).read(), each)[1:4].decode() for each in ('sm_86', 'sm_90')))"
    )
    name, *headers = run(code, *sources, TILEWRIGHT_NVRTC=str(LIBRARIES[version]))
    assert name == "NVRTC {}.{}".format(*version) and headers == ["ELF ELF"] * len(sources)


def test_the_first_that_suits_the_driver_and_the_gpu_is_chosen():
    code = (
        "_core.search_for_nvrtc_in(sys.argv[1:])\n"
        "print(_core.nvrtc_name('sm_90', 12), _core.nvrtc_name('sm_120', 13), sep='\\n')"
    )
    old, new = LIBRARIES[OLDEST].parent, LIBRARIES[NEWEST].parent
    expected = ["NVRTC {}.{}".format(*version) for version in (OLDEST, NEWEST)]
    assert run(code, new, old, TILEWRIGHT_NVRTC="") == run(code, old, new, TILEWRIGHT_NVRTC="") == expected


def test_one_that_the_driver_cannot_load_is_refused():
    code = "try: _core.nvrtc_name('sm_90', 12)\nexcept Error as error: print(error)"
    [message] = run(code, TILEWRIGHT_NVRTC=str(LIBRARIES[NEWEST]))
    assert "too new for the driver, which is of CUDA 12" in message
