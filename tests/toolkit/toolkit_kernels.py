"""Kernels to look at, and ways to read what they leave."""

import inspect
import json
from pathlib import Path

import pypto

SAMPLES = Path(__file__).with_name("samples")
Rows = pypto.Tensor([pypto.DYNAMIC, 256], pypto.DT_FP32)


def softmax(x: Rows, y: Rows):
    pypto.set_semantic_label("shift")
    shifted = x - pypto.amax(x, -1, keepdim=True)
    pypto.set_semantic_label("")
    weights = pypto.exp(shifted)
    y[:] = weights / pypto.sum(weights, -1, keepdim=True)


def with_options(function, **debug_options):
    return pypto.frontend.jit(debug_options=debug_options)(function)


def profiled(function):
    return with_options(function, runtime_debug_mode=1)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    [number] = [first + position for position, line in enumerate(lines) if text in line]
    return number


def run_folder():
    [folder] = Path("output").iterdir()
    return folder


def read(name):
    return json.loads((run_folder() / name).read_text())


def ops_in(ops):
    for op in ops:
        yield op
        for region in op.get("regions", []):
            yield from ops_in(region)
