"""Mutation, aliasing and strides are as in eager."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from backend_checks import assert_like_eager, check_random_graph, launches, with_backend

import pypto
import tilewright
from helpers import assert_close

LAYOUTS = {
    "transposed": lambda x: x.transpose(0, 2),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "with gaps": lambda x: x[:, 1:, ::2],
    "expanded": lambda x: x[:1, :, :1].expand(2, 3, 4, 5),
    "empty": lambda x: x[:, :0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_have_eagers_strides(layout, interpreted):
    def function(x):
        y = x * 2
        return y, y.clone(), y.contiguous(), y.permute(3, 1, 0, 2)[1:], y.sum(1, keepdim=True), x.sin()

    assert_like_eager(function, LAYOUTS[layout](torch.randn(2, 3, 4, 5)))


def test_results_share_memory_where_eagers_do_and_nowhere_else(interpreted):
    def function(x):
        y = x + 1
        return x[1], y, y.T, y.split(2)[1], x + 1, x.clone(), y.clone(), torch.zeros(3), torch.zeros(3)

    def sharing(tensors):
        memories = [each.untyped_storage().data_ptr() for each in tensors]
        return [(memories.index(memory), each.storage_offset()) for memory, each in zip(memories, tensors)]

    x = torch.randn(4, 3)
    assert sharing([x, *with_backend(function)(x)]) == sharing([x, *function(x)])


def test_a_call_leaves_earlier_results_alone(interpreted):
    function = with_backend(lambda x: (x @ x).sin() @ x)
    first = function(torch.ones(3, 3))
    kept = first.clone()
    function(torch.zeros(3, 3))
    assert torch.equal(first, kept)
    first.resize_(100)


def swap(a, b):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)
    return old


def read_after_the_write(a, b):
    old = a.clone()
    a.mul_(2)
    return (a @ b) @ old


def write_through_views(a, b):
    a[1:3].add_(b[:2])
    b.T[0].zero_()
    return a * b


def write_own_transpose(a, b):
    a.copy_(a.T.clone())
    return a + b


def write_what_pytorch_reads_later(a, b):
    old = a.clone()
    a.add_(1)
    return torch.linalg.matrix_exp(a @ b) + torch.linalg.matrix_exp(old)


def write_one_value_twice(a, b):
    value = a @ b
    a.copy_(value)
    b.copy_(value)
    return value, a


@pytest.mark.parametrize(
    "function", [swap, read_after_the_write, write_through_views, write_own_transpose, write_one_value_twice]
)
def test_arguments_are_written_as_in_eager(function, mode):
    assert_like_eager(function, torch.randn(4, 4), torch.randn(4, 4).T)


def test_a_write_waits_for_pytorchs_reads(interpreted):
    arguments = torch.randn(4, 4) / 4, torch.randn(4, 4) / 4
    assert_like_eager(write_what_pytorch_reads_later, *arguments, fallbacks=["aten.linalg_matrix_exp"])


def test_a_write_waits_for_the_readers_of_pytorchs_views(interpreted):
    def function(a, b):
        old = torch.view_as_real(torch.view_as_complex(a.view(4, 2, 2))).view(4, 4).clone()
        a.mul_(2)
        return (a @ b) @ old

    fallbacks = ["aten.view_as_complex", "aten.view_as_real"]
    assert_like_eager(function, torch.randn(4, 4), torch.randn(4, 4), fallbacks=fallbacks)


def test_a_write_that_pytorch_makes_comes_last(interpreted):
    def function(a, b):
        old = a.clone()
        a.mul_(2)
        b.add_(old.real)

    ours, theirs = ([torch.full([3], 1 + 2j), torch.ones(3)] for _ in range(2))
    with_backend(function)(*ours), function(*theirs)
    torch.testing.assert_close(ours, theirs)


def test_the_kernel_that_computes_a_value_writes_it(interpreted):
    def step(cache, position, row):
        cache.index_copy_(0, position, row.sin())
        return cache @ row.T

    report = assert_like_eager(step, torch.randn(9, 4), torch.tensor([2]), torch.randn(1, 4))
    assert launches(report) == 2


def test_overlapping_arguments_and_versions(interpreted):
    def function(a, b):
        a.add_(1)
        return b * 2

    ours, theirs = torch.arange(6.0), torch.arange(6.0)
    assert_close(with_backend(function)(ours[:4], ours[2:]), function(theirs[:4], theirs[2:]))
    assert_close(ours, theirs)
    assert ours._version > 0


def test_subclasses_and_negated_views(interpreted):
    class Tagged(torch.Tensor):
        pass

    x = torch.randn(3)
    assert_close(with_backend(lambda x: x + 1)(x.as_subclass(Tagged)).as_subclass(torch.Tensor), x + 1)
    assert_close(with_backend(lambda x: x + 2)(x._neg_view()), 2 - x)


STEPS = [
    lambda a, b: a + b,
    lambda a, b: (a @ b).tanh(),
    lambda a, b: a.T,
    lambda a, b: a.clone(),
    lambda a, b: a.softmax(0),
    lambda a, b: a[:1].expand(4, 4) * b,
    lambda a, b: a.add_(b.clone()),
    lambda a, b: a.copy_(b.T.clone()),
    lambda a, b: (a[1:3].mul_(0.5), b)[1],
    lambda a, b: torch.linalg.matrix_exp(a.tanh() / 4),
    lambda a, b: torch.cat([a[2:], b[:2]]),
]


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(each, marks=pytest.mark.slow) for each in range(12, 300))])
def test_random_graphs_with_views_writes_and_fallbacks(seed, interpreted):
    check_random_graph(seed, STEPS)


def test_temporaries_share_memory(interpreted, monkeypatch):
    def function(x, w):
        for _ in range(20):
            x = x @ w
        return x

    sizes, run = [], tilewright._core.LaunchGraph.run
    monkeypatch.setattr(tilewright._core.LaunchGraph, "run", lambda *arguments: sizes.append(run(*arguments)))
    with_backend(function)(torch.randn(64, 8), torch.eye(8))
    assert sizes == [2 * 64 * 8 * 4]


def test_no_argument_is_kept(interpreted):
    x = torch.randn(3)
    function = with_backend(lambda x: x.sin())
    function(torch.randn(3)), function(x)
    reference = weakref.ref(x)
    del x
    assert reference() is None


@pytest.mark.usefixtures("compiled")
def test_threads_share_a_graph():
    function = with_backend(lambda x: ((x @ x).sin() @ x).sin() @ x)
    inputs = [torch.randn(40, 40) for _ in range(64)]
    expected = list(map(function, inputs))
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(function, inputs), expected))


def test_a_capture_is_refused(interpreted):
    function, x = with_backend(lambda x: x.sin()), torch.randn(3)
    function(x)
    results = []
    with pytest.raises(tilewright.Error), pypto.capture() as graph:
        results.append(function(graph.input("x", x)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_weights_that_a_file_leaves_misaligned(dtype, mode):
    def function(x, w, rows):
        return (x @ w.T) * w[:, 0] + w.sum(), w[rows].softmax(0)

    x, w, rows = torch.randn(19, 70, dtype=dtype), torch.randn(37, 70, dtype=dtype), torch.tensor([36, 0, 5])
    mapped = torch.frombuffer(bytearray(w.nbytes + 1), dtype=dtype, offset=1).view(37, 70).copy_(w)
    assert mapped.data_ptr() % 2
    ours = with_backend(function)
    torch.testing.assert_close(ours(x, mapped, rows), ours(x, w, rows), rtol=0, atol=0)
