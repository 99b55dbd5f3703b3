"""Operators that write their arguments do so in place, unless something still needs the old elements."""

import pytest
import torch
from backend_checks import assert_like_eager, check_random_graph, with_backend

pytestmark = pytest.mark.usefixtures("interpreted")

WRITTEN = []


@torch.library.custom_op("backend_tests::add_reversed", mutates_args=["x"])
def add_reversed(x: torch.Tensor, y: torch.Tensor) -> None:
    WRITTEN.append(x.data_ptr())
    for row in range(len(x)):
        x[row] += y[-1 - row] + 1


FALLBACKS = ["backend_tests.add_reversed"]


def test_an_argument_is_written_where_it_lies():
    def function(cache, rows):
        add_reversed(cache[1:3], rows * 2)
        before = cache.sum(0)
        add_reversed(cache[2:], rows)
        return before + cache.sum(0)

    cache, rows = torch.randn(4, 3), torch.randn(2, 3)
    assert_like_eager(function, cache, rows, fallbacks=FALLBACKS)
    with_backend(function)(cache, rows)
    assert WRITTEN[-2:] == [cache[1].data_ptr(), cache[2].data_ptr()]


def test_an_output_is_written_where_it_lies():
    def function(x):
        out = torch.zeros_like(x)
        add_reversed(out, x)
        return out

    assert with_backend(function)(torch.ones(2)).data_ptr() == WRITTEN[-1]


def test_equal_tensors_stay_apart():
    def function(x):
        a, b, c = x + 1, x + 1, x + 1
        add_reversed(a, b)
        return a * 2 + c

    assert_like_eager(function, torch.randn(4), fallbacks=FALLBACKS)


STEPS = [
    lambda a, b: a + b,
    lambda a, b: (a @ b).tanh(),
    lambda a, b: a.T,
    lambda a, b: a.clone(),
    lambda a, b: torch.zeros(4, 4),
    lambda a, b: a.mul_(0.5),
    lambda a, b: (add_reversed(a, b.clone()), a)[1],
    lambda a, b: (add_reversed(a[1:], b[:3] * 2), b)[1],
]


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(each, marks=pytest.mark.slow) for each in range(8, 200))])
def test_random_graphs(seed):
    check_random_graph(seed, STEPS)
