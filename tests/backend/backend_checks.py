"""Compares a function under the back end with the same function in eager PyTorch."""

import copy
import random

import torch

import tilewright


def with_backend(function, **options):
    return torch.compile(function, backend="tilewright", **options)


def assert_like_eager(function, *inputs, fallbacks=(), tolerance=1e-4):
    """Results with their strides, and arguments afterwards. Gives the report."""
    ours, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
    torch.manual_seed(1)
    expected = function(*theirs)
    torch.manual_seed(1)
    actual = with_backend(function, fullgraph=True)(*ours)
    close = {"rtol": tolerance, "atol": tolerance, "equal_nan": True}
    torch.testing.assert_close(actual, expected, check_stride=True, **close)
    torch.testing.assert_close(ours, theirs, **close)
    report = tilewright.explain(function, *copy.deepcopy(inputs))
    assert report.kernels
    assert {each.operator for each in report.fallbacks} == set(fallbacks), report
    return report


def launches(report):
    return sum(kernel.launches for kernel in report.kernels)


def check_random_graph(seed, choices):
    """Each choice makes a 4 by 4 matrix from two earlier ones."""
    draw = random.Random(seed)
    steps = [(draw.choice(choices), draw.randrange(3 + step), draw.randrange(3 + step)) for step in range(12)]
    returned = draw.sample(range(15), 4)

    def function(*values):
        values = list(values)
        for step, a, b in steps:
            values.append(step(values[a], values[b]))
        return [values[each] for each in returned]

    theirs = [torch.randn(4, 4) for _ in range(3)]
    ours = [each.clone() for each in theirs]
    actual = with_backend(function, fullgraph=True)(*ours), ours
    torch.testing.assert_close(actual, (function(*theirs), theirs), rtol=1e-4, atol=1e-4)
