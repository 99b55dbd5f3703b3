"""Values are named after the Python variables that hold them."""

import re

import torch
from plain_python import FP32, Matrix

import pypto
from pypto import _recording


def names_in(function):
    program = _recording.record(function, {"x": _recording.TensorArgument(FP32, (None, 3))}).program
    return set(re.findall(r"\b([a-z_]+)_\d+\b", str(program)))


def normalised(rows):
    squares = rows * rows
    inner = rows / pypto.sum(squares, 1, keepdim=True)
    return inner


def test_the_first_name_in_the_outermost_function_is_kept():
    def kernel(x):
        scores, doubled = x @ x.T, x * 2
        again, argument = scores, x
        outer = normalised(again)
        return outer, doubled, argument

    names = names_in(kernel)
    assert {"x", "scores", "doubled", "squares", "outer"} <= names
    assert names.isdisjoint({"again", "argument", "inner"})


def test_a_carried_or_merged_value_has_its_variables_name():
    def kernel(x):
        pair = [pypto.zeros(3)]
        total = chosen = pair[0] + 1
        for row in pypto.loop(x.shape[0]):
            total = total + x[row]
        if x.shape[0] > 2:
            chosen = x[0]
        return total, chosen

    lines = str(_recording.record(kernel, {"x": _recording.TensorArgument(FP32, (None, 3))}).program).splitlines()
    declared = " ".join(line for line in lines if "declare" in line)
    assert "total_" in declared
    assert "chosen_" in declared


def test_names_do_not_reach_the_generated_source(compiled):
    """It is the key to the disk cache."""

    def plain(x: Matrix):
        return pypto.sum(x * x, 1) + 1

    def named(x: Matrix):
        größe = x * x
        double = pypto.sum(größe, 1)
        return double + 1

    named.__name__ = plain.__name__
    sources = (pypto.frontend.jit(kernel).compile(torch.ones(2, 3)).source for kernel in (plain, named))
    first, second = ([line for line in source.splitlines() if "#line" not in line] for source in sources)
    assert first == second
