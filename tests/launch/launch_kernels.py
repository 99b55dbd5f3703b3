"""Kernels that several of the launch tests share, so that each is compiled once."""

import os
import subprocess
import sys
import textwrap

import pypto
from tilewright import _core

DYN, FP32 = pypto.DYNAMIC, pypto.DT_FP32
jit = pypto.frontend.jit
Vector = pypto.Tensor([DYN], FP32)
Matrix = pypto.Tensor([DYN, DYN], FP32)


@jit
def add(x: Vector, y: Vector, out: Vector):
    """Adds two vectors."""
    out[:] = x + y


@jit
def double(x: Matrix, out: Matrix):
    out[:] = x * 2.0


@jit
def copy_of(x):
    return pypto.clone(x)


def recordings(kernel):
    return len(kernel._recorded())


def variant_counts(kernel):
    """For each recording, as `show` would list them."""
    return [len(native.programs()) for _, native in kernel._recorded()]


def builds():
    """How many binaries this process has compiled, or loaded from the disk cache."""
    return sum(_core.build_counts())


def fresh(kernel, **options):
    """The same function, with nothing recorded."""
    return jit(**options)(kernel)


def run_python(source, **environment):
    """Runs a script in a process of its own, where it can import this module."""
    path = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    finished = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env={**os.environ, "PYTHONPATH": path, "TILEWRIGHT_INTERPRET": "0", **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert finished.returncode == 0, finished.stderr
    return finished
