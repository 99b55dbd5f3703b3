"""The `front_ends` suite: an operator class, a C++ expression and an export, each against the PyPTO kernel."""

import ctypes
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

import pyasc
import tilewright

from .. import _core
from .baselines import check
from .kernels import front_ends as kernels
from .suite import BenchmarkError, Row, Settings
from .timing import Ratio, race

RmsNorm = Callable[[torch.Tensor, torch.Tensor, float], Any]

_EPSILON = 1e-6
_MOST_TIME = 1.1


def _operator_class(_folder: Path) -> RmsNorm:
    return pyasc.compile_op(kernels.RmsNorm(), pyasc.CompileConfig(dtypes=[pyasc.DataType.BFLOAT16], ranks=[2]))


def _exported(folder: Path) -> RmsNorm:
    example = torch.ones(3, 5).bfloat16()
    return tilewright.load(kernels.rms_norm.compile(example, example[0], _EPSILON).save(folder))


def _expression(folder: Path) -> RmsNorm:
    root, source = Path(tilewright.__file__).parent, Path(kernels.__file__).with_name("rms_norm.cpp")
    flags = ["-std=c++20", "-O2", "-shared", "-fPIC", f"-I{root}/include", f"-I{root}/include/atvoss"]
    command: list[Any] = [
        *(_core.compiler_command() or []),
        *flags,
        source,
        root / "lib/libtilewright.so",
        f"-Wl,-rpath,{root}/lib",
    ]
    subprocess.run([*command, "-o", folder / "expression.so"], check=True)
    native = ctypes.CDLL(str(folder / "expression.so")).rms_norm
    native.argtypes = [
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.c_float,
        ctypes.c_void_p,
        ctypes.c_int64,
        ctypes.c_int64,
    ]

    def call(x: torch.Tensor, weight: torch.Tensor, epsilon: float) -> torch.Tensor:
        y = torch.empty_like(x)
        if native(x.data_ptr(), weight.data_ptr(), epsilon, y.data_ptr(), *x.shape) != 0:
            raise BenchmarkError("the expression did not run")
        return y

    return call


_FRONT_ENDS = {"class": _operator_class, "C++": _expression, "exported": _exported}
ROWS = {
    f"RMSNorm bf16 [{rows},{width}], {name}": (build, rows, width)
    for rows, width in ((2048, 4096), (509, 3001))
    for name, build in _FRONT_ENDS.items()
}


def _row(name: str, folder: Path, settings: Settings) -> Row:
    build, rows, width = ROWS[name]
    torch.manual_seed(0)
    x, weight = torch.randn(rows, width).bfloat16(), torch.randn(width).bfloat16()
    ours = build(folder)
    for function in (ours, kernels.rms_norm):
        check(function(x, weight, _EPSILON), F.rms_norm(x.double(), [width], weight.double(), _EPSILON), 1e-5)
    contenders = {
        "tilewright": lambda: ours(x, weight, _EPSILON),
        "PyPTO": lambda: kernels.rms_norm(x, weight, _EPSILON),
    }
    samples = race(contenders, settings.rounds)
    speedup = Ratio.of(samples["PyPTO"], samples["tilewright"])
    seconds, baseline_seconds = (statistics.median(samples[contender]) for contender in contenders)
    return Row(
        name, seconds, "within 10%", speedup.median >= 1 / _MOST_TIME, "PyPTO", baseline_seconds, speedup, {}, samples
    )


def run(names: list[str], settings: Settings) -> Iterator[Row]:
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            yield _row(name, Path(folder), settings)
