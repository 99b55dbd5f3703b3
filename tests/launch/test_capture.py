"""A replay does what the captured launches would do if they were called again, or refuses."""

import concurrent.futures
import gc
import itertools
import random
import threading
import weakref

import numpy as np
import pytest
import torch
from launch_kernels import DYN, FP32, Matrix, Vector, add, copy_of, double, jit, run_python

import pypto
import tilewright
from helpers import Guarded, assert_close, assert_same, raises_at

Cache = pypto.Tensor([2, DYN, 8], FP32)


@jit
def scaled(x: Matrix, factor: float):
    return x * factor


@jit
def product(a: Matrix, b: Matrix):
    return a * b


@jit
def first_rows(x: Matrix, count: pypto.SymbolicScalar):
    pypto.check(count <= x.shape[0], "too many rows")
    return x[:count, :]


@jit
def append(cache: Cache, row: pypto.Tensor([2, 1, 8], FP32), position: pypto.SymbolicScalar):
    cache[:, position : position + 1, :] = row


@jit
def score(query: pypto.Tensor([2, 1, 8], FP32), keys: Cache):
    return pypto.sum(query * keys, -1)


@jit
def copy_cube(x: pypto.Tensor([DYN, DYN, DYN], FP32)):
    return pypto.clone(x)


def test_launches_run_while_captured_and_again_on_each_replay(mode):
    total, step = torch.zeros(5), torch.arange(5.0)
    with pypto.capture() as graph:
        add(total, step, total)
        add(total, step, total)
    assert_same(total, step * 2)
    step += 1
    assert graph.replay() is None
    assert_same(total, step * 4 - 2)
    assert len(graph) == 2


@pytest.mark.parametrize("convert", [torch.as_tensor, np.asarray])
def test_results_feed_later_launches_and_follow_new_lengths(mode, convert):
    x = convert(torch.randn(4, 6))
    with pypto.capture() as graph:
        hidden = scaled(graph.input("x", x), graph.input("factor", 2.0))
        y = product(hidden[:, :3], hidden[:, 3:])
        graph.output(y, hidden)
    x *= 3
    assert graph.replay()[0] is y
    assert_same(y, x[:, :3] * x[:, 3:] * 4)
    for rows, factor in [(9, 0.5), (1, 4), (0, 1.0), (301, np.float32(8)), (4, 2.0)]:
        x = convert(torch.randn(rows, 6))
        for new_y, new_hidden in graph.replay(x=x, factor=factor), graph.replay():
            assert type(new_y) is type(x)
            assert_same(new_hidden, x * float(factor))
            assert_same(new_y, x[:, :3] * x[:, 3:] * float(factor) ** 2)


def test_a_decode_step_is_replayed_while_its_cache_grows(mode):
    cache, rows = torch.zeros(2, 40, 8), torch.randn(40, 2, 1, 8)
    cache[:, :1] = rows[0]
    with pypto.capture() as graph:
        row = graph.input("row", rows[1])
        append(cache, row, graph.input("position", 1))
        graph.output(scaled(score(row, graph.input("keys", cache[:, :2])), 0.5))
    for position in range(2, 40):
        scores = graph.replay(row=rows[position], position=position, keys=cache[:, : position + 1])
        assert_close(scores, (rows[position] * rows[: position + 1]).double().sum(-1)[..., 0].T * 0.5)


def test_an_integer_decides_a_results_shape_and_a_failed_check_names_its_line(mode):
    x = torch.randn(7, 3)
    with pypto.capture() as graph:
        graph.output(scaled(first_rows(x, graph.input("count", 2)), 2.0))
    assert_same(graph.replay(count=np.int64(5)), x[:5] * 2)
    with raises_at(tilewright.CheckError, "pypto.check(count", match="too many rows"):
        graph.replay(count=8)
    assert_same(graph.replay(count=7), x * 2)


def test_an_output_may_come_back_as_an_input(mode):
    x = torch.randn(3, 5)
    with pypto.capture() as graph:
        y = product(scaled(graph.input("x", x), 2.0), x)
        graph.output(y)
    for _ in range(3):
        given, before = y, y.clone()
        y = graph.replay(x=given)
        assert_same(y, before * 2 * before)
        assert_same(given, before)


def test_other_strides_and_overlaps_get_their_own_variants(mode):
    with pypto.capture() as graph:
        double(graph.input("x", torch.empty(4, 4)), graph.input("out", torch.empty(4, 4)))
    x, out = torch.randn(9, 37), Guarded(37, 9)
    graph.replay(x=x.T, out=out.tensor)
    assert_same(out.checked(), x.T * 2)
    before = x.clone()
    graph.replay(x=x[:-1], out=x[1:])
    assert_same(x[1:], before[:-1] * 2)


def random_array(rng, shape):
    order = rng.sample(range(3), 3)
    steps = [rng.choice([1, 1, 1, 2, -1]) for _ in shape]
    padded = [size * abs(step) + rng.choice([0, 0, 3]) for size, step in zip(shape, steps)]
    memory = np.arange(np.prod(padded), dtype=np.float32) + rng.randrange(1000)
    strided = memory.reshape([padded[dim] for dim in order]).transpose(np.argsort(order))
    return strided[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]


VIEWS = {
    "transposed": lambda x: x.transpose(2, 0, 1),
    "columns": lambda x: x[:, :, 1:4],
    "stepped": lambda x: x[::2, :, ::-2],
    "indexed": lambda x: x[1][None],
    "expanded": lambda x: np.broadcast_to(x[2:3], (5, *x.shape[1:])),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_follows_its_input_to_any_strides_and_length(interpreted, view):
    rng = random.Random(0)
    for _ in range(20):
        with pypto.capture() as graph:
            graph.output(copy_cube(view(graph.input("x", random_array(rng, (3, 4, 6))))))
        for length in 4, 0, 1, 7:
            x = random_array(rng, (3, length, 6))
            assert np.array_equal(graph.replay(x=x), view(x))


def test_a_reshaped_view_follows_while_strides_can_say_it(interpreted):
    with pypto.capture() as graph:
        graph.output(scaled(graph.input("x", torch.randn(5, 2, 3)).view(5, 6), 1.0))
    x = torch.randn(8, 2, 3)
    assert_same(graph.replay(x=x), x.view(8, 6))
    with raises_at(tilewright.ShapeError, "graph.replay", match="cannot follow"):
        graph.replay(x=torch.randn(8, 3, 2).mT)


@pytest.mark.parametrize(
    ("rows", "view"),
    [(4, lambda x: x[-1:]), (4, lambda x: x[:3]), (4, lambda x: x.view(2, 12)), (1, lambda x: x[:1]), (0, torch.t)],
)
def test_a_view_of_part_of_a_dim_refuses_a_new_length(interpreted, rows, view):
    with pypto.capture() as graph:
        graph.output(scaled(view(graph.input("x", torch.randn(rows, 6))), 1.0))
    x = torch.randn(rows, 6)
    assert_same(graph.replay(x=x), view(x))
    with raises_at(tilewright.ShapeError, "graph.replay", match="'x' of 'scaled' was captured as a view of the input"):
        graph.replay(x=torch.randn(7, 6))


def test_a_view_of_another_dtype_follows_while_its_bytes_stay_together(interpreted):
    with pypto.capture() as graph:
        graph.output(copy_of(graph.input("x", torch.randn(2, 2)).view(torch.int16)))
    x = torch.randn(2, 5)[:, 1:3]
    assert_same(graph.replay(x=x), x.view(torch.int16))
    with raises_at(tilewright.ShapeError, "graph.replay", match="cannot follow"):
        graph.replay(x=x.T)


def test_a_neighbour_of_an_input_stays_where_it_is(interpreted):
    both, other = torch.randn(2, 4, 6)
    with pypto.capture() as graph:
        graph.output(scaled(graph.input("left", both[:, :3]), 1.0), scaled(both[:2, 3:], 1.0))
    left, right = graph.replay(left=other)
    assert_same(left, other)
    assert_same(right, both[:2, 3:])


def test_a_view_of_two_inputs_needs_them_to_agree(interpreted):
    whole, other = torch.randn(2, 6, 3)
    with pypto.capture() as graph:
        graph.input("whole", whole)
        graph.output(scaled(graph.input("part", whole[:4]).T, 1.0))
    assert_same(graph.replay(whole=other, part=other[:4]), other[:4].T)
    with raises_at(ValueError, "graph.replay", match="the input 'whole' or of the input 'part'"):
        graph.replay(part=whole[:4])


def read_only(array):
    array.setflags(write=False)
    return array


@pytest.mark.parametrize(
    ("inputs", "kind", "match"),
    [
        ({"x": torch.ones(3, 2).double()}, TypeError, "the input 'x' was captured as f32 of rank 2, but got f64"),
        ({"x": torch.ones(6)}, tilewright.ShapeError, "rank 1"),
        ({"x": [1.0]}, TypeError, "must be a PyTorch tensor or a NumPy array, but got list"),
        ({"x": torch.ones(3, 2, device="meta")}, NotImplementedError, "meta tensor"),
        ({"x": torch.ones(3, 2)._neg_view()}, NotImplementedError, "through a copy"),
        ({"x": torch.ones(3, 2, requires_grad=True)}, NotImplementedError, "no_grad"),
        ({"x": torch.ones(1, 2)}, tilewright.ShapeError, "would broadcast"),
        ({"row": torch.ones(2, 1, 9)}, tilewright.ShapeError, "dim 2 was captured as a static 8"),
        ({"out": read_only(np.ones((3, 2), np.float32))}, ValueError, "writes the input 'out', but it is read-only"),
        ({"out": torch.ones(2).expand(3, 2)}, ValueError, "may share memory"),
        ({"count": 1.5}, TypeError, "captured as an integer"),
        ({"count": 2**63}, ValueError, "64-bit"),
        ({"factor": "2"}, TypeError, "captured as a float"),
        ({"y": 1}, TypeError, r"no input 'y'. The graph has \['x', "),
        ({"unused": 1}, ValueError, "no captured launch takes the input 'unused'"),
    ],
)
def test_a_refused_replay_changes_nothing(mode, inputs, kind, match):
    x, out, row, keys = torch.randn(3, 2), torch.empty(3, 2), torch.randn(2, 1, 8), torch.randn(2, 3, 8)
    with pypto.capture() as graph:
        graph.input("x", x)
        graph.input("unused", 0)
        y = scaled(first_rows(x, graph.input("count", 3)), graph.input("factor", 2.0))
        double(product(x, out), graph.input("out", torch.empty(3, 2)))
        graph.output(y, score(graph.input("row", row), keys))
    y.zero_()
    with raises_at(kind, "graph.replay", match=match):
        graph.replay(**{"count": 1, "factor": 5.0} | inputs)
    assert not y.any()
    assert graph.replay()[0] is y
    assert_same(y, x * 2)


@pytest.mark.parametrize(
    "change",
    [lambda x: x.resize_(500, 3), lambda x: x.untyped_storage().resize_(0), torch.Tensor.t_, lambda x: x.set_(x + 1)],
)
def test_a_tensor_that_has_moved_is_refused(interpreted, change):
    fixed, named = torch.randn(2, 3), torch.randn(2, 3)
    with pypto.capture() as graph:
        graph.output(product(fixed, graph.input("named", named)))
    change(named)
    with raises_at(ValueError, "graph.replay", match="the input 'named' has been resized.*Pass it"):
        graph.replay()
    assert_same(graph.replay(named=fixed + 1), fixed * (fixed + 1))
    change(fixed)
    with raises_at(ValueError, "graph.replay", match="the argument 'a' of 'product' has been resized"):
        graph.replay()


def test_arrays_live_until_they_are_replaced_or_the_graph_goes(interpreted):
    x, weight = np.ones((2, 4), np.float32), np.full((2, 2), 3, np.float32)
    alive = [weakref.ref(x), weakref.ref(weight)]
    with pypto.capture() as graph:
        graph.output(product(graph.input("x", x)[:, 2:], weight))
    del x, weight
    gc.collect()
    assert (graph.replay() == 3).all()
    assert (graph.replay(x=np.full((2, 4), 2, np.float32)) == 6).all()
    assert [each() is None for each in alive] == [True, False]
    del graph
    assert alive[1]() is None


def test_autograd_sees_what_a_replay_overwrites(interpreted):
    x, first, second = torch.randn(4, 2), torch.empty(4, 4), torch.empty(4, 4)
    with pypto.capture() as graph:
        double(x, graph.input("out", first)[:, :2])
        y = scaled(x, 2.0)
    for saved, inputs in (first, {}), (y, {}), (second, {"out": second}):
        loss = (torch.ones((), requires_grad=True) * saved).sum()
        graph.replay(**inputs)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    assert x._version == 0


@pytest.mark.parametrize("without_gradients", [torch.no_grad, torch.inference_mode])
def test_parameters_are_captured_only_without_gradients(interpreted, without_gradients):
    weight = torch.nn.Parameter(torch.randn(2, 3))
    with raises_at(NotImplementedError, "scaled(", match="'x' of 'scaled' requires grad"), pypto.capture():
        scaled(weight, 2.0)
    with without_gradients():
        with pypto.capture() as graph:
            graph.output(scaled(scaled(weight, 2.0).contiguous().reshape(3, 2).float(), 2.0))
        weight.add_(1)
        assert_same(graph.replay(), weight.view(3, 2) * 4)


def test_wrapped_tensors_and_subclasses_are_inputs_like_any_other(interpreted):
    class Tagged(torch.Tensor):
        pass

    for wrap in pypto.from_torch, lambda tensor: tensor.as_subclass(Tagged):
        with pypto.capture() as graph:
            graph.output(scaled(graph.input("x", wrap(torch.randn(2, 3))), 2.0))
        x = torch.randn(5, 3)
        assert_same(graph.replay(x=wrap(x)), x * 2)


def test_pytorch_operations_that_a_replay_would_miss_are_refused(interpreted):
    x = torch.randn(2, 3)
    with raises_at(NotImplementedError, ".relu()", match="PyTorch's relu writes"), pypto.capture() as graph:
        y = scaled(x, 2.0).relu()
        scaled(y, 2.0)
    with pytest.raises(ValueError, match="ended in an exception"):
        graph.replay()
    with raises_at(NotImplementedError, "+= 1", match="add_"), pypto.capture():
        scaled(x, 2.0)[0] += 1
    with raises_at(NotImplementedError, "torch.zeros", match="zeros"), pypto.capture():
        double(x, torch.zeros(2, 3))
    with raises_at(NotImplementedError, "x[1] = x[0]", match="copy_"), pypto.capture() as graph:
        x[1] = x[0]
        scaled(graph.input("x", x), 2.0)
    with pypto.capture() as graph:
        out = torch.empty_like(x)
        double(graph.input("x", x.clone()), out)
    assert_same(out, x * 2)
    assert len(graph) == 1


def test_a_number_that_a_replay_could_not_change_is_refused(interpreted):
    @jit
    def branching(x: Vector, limit: float, times):
        return x * times if limit > 0 else x

    x = torch.randn(3)
    with pypto.capture() as graph:
        limit, times = graph.input("limit", 1.0), graph.input("times", 2)
        with raises_at(TypeError, "branching(", match="'limit' of 'branching' is compiled into the kernel"):
            branching(x, limit, 2)
        with raises_at(TypeError, "branching(", match="Annotate an integer as pypto.SymbolicScalar"):
            branching(x, 1.0, times)
        for use in lambda: times + 1, lambda: 2 * limit, lambda: range(times), lambda: times == 2:
            with raises_at(TypeError, "lambda: times", match="can only be passed to a kernel"):
                use()
    assert len(graph) == 0


def test_misuse_of_the_block_is_refused(interpreted):
    x = torch.randn(2, 3)
    with pypto.capture() as other:
        pass
    with pypto.capture() as graph:
        y = scaled(graph.input("x", x), 2.0)
        scaled.compile(x, 2.0)
        for misuse, match in [
            (lambda: pypto.capture().__enter__(), "do not nest"),
            (lambda: graph.replay(), "only after its `with` block"),
            (lambda: other.replay(), "a replay cannot be captured"),
            (lambda: other.input("x", x), "inside the graph's `with` block"),
            (lambda: graph.input("x", 1), "already an input 'x'"),
            (lambda: graph.input("again", x), "is already the input 'x'"),
            (lambda: graph.input("row", y[0]), "shares memory with a result of 'scaled'"),
            (lambda: graph.output(y[0]), "not a view"),
            (lambda: scaled(memoryview(x.numpy().astype(">f4")), 2.0), "through a copy"),
        ]:
            with raises_at(tilewright.Error, "lambda: ", match=match):
                misuse()
    assert len(graph) == 1
    with raises_at(ValueError, "with raises_at", match="captures once"), graph:
        pass
    assert graph.replay() is None


def test_an_exception_in_the_block_ends_the_capture(interpreted):
    with pytest.raises(KeyError), pypto.capture() as graph:
        scaled(torch.randn(2, 3), 2.0)
        raise KeyError
    with raises_at(ValueError, "graph.replay", match="ended in an exception"):
        graph.replay()
    with pypto.capture() as graph:
        pass
    assert len(graph) == 0


def test_other_threads_are_not_captured(interpreted):
    x = torch.randn(2, 3)
    with concurrent.futures.ThreadPoolExecutor(1) as pool, pypto.capture() as graph:
        assert_same(pool.submit(scaled, x, 2.0).result(), x * 2)
    assert len(graph) == 0


def test_a_replay_releases_the_gil_and_serves_one_thread_at_a_time(compiled):
    x, out = torch.randn(2, 300, 300)
    with pypto.capture() as graph:
        for _ in range(50):
            double(x, out)
    refused = threading.Event()

    def replay_until_refused():
        for _ in itertools.takewhile(lambda _: not refused.is_set(), range(20_000)):
            try:
                graph.replay()
            except ValueError as error:
                assert "already being replayed" in str(error)
                refused.set()

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for future in [pool.submit(replay_until_refused) for _ in range(2)]:
            future.result()
    assert refused.is_set()


def test_a_capture_needs_neither_pytorch_nor_a_compiler(tmp_path):
    script = """
        import sys, numpy as np, pypto
        from launch_kernels import add
        total = np.ones(3, np.float32)
        with pypto.capture() as graph:
            add(total, total, total)
        graph.replay()
        print(total.sum(), "torch" in sys.modules)
    """
    finished = run_python(script, TILEWRIGHT_CXX="/missing", TILEWRIGHT_CACHE_DIR=str(tmp_path / "cache"))
    assert finished.stdout.split() == ["12.0", "False"]
    assert "leaked" not in finished.stderr
