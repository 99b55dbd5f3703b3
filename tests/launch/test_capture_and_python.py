"""A replay runs no Python. What Python made of a tensor's sizes or elements must never go stale unnoticed."""

import numpy as np
import pytest
import torch
from launch_kernels import Matrix, jit

import pypto
import tilewright
from helpers import assert_close, assert_same, raises_at

pytestmark = pytest.mark.usefixtures("interpreted")


@jit
def scaled(x: Matrix, factor: float):
    return x * factor


@jit
def copy_rows(x: Matrix, out: Matrix):
    for row in pypto.loop(x.shape[0]):
        out[row] = x[row]


@jit
def shifted(x: Matrix, count: pypto.SymbolicScalar):
    return x + count


@jit
def sum_rows(x: Matrix, factor: float, out: Matrix):
    out[:] = pypto.sum(x, 0, keepdim=True) * factor


@pypto.custom_op("captures::copied")
def copied(x: torch.Tensor) -> torch.Tensor:
    out = x.new_empty(x.shape)
    copy_rows(x, out)
    return out


@pypto.custom_op("captures::pooled")
def pooled(x: torch.Tensor, mean: bool) -> torch.Tensor:
    if len(x) > 9:
        raise tilewright.ShapeError("too many rows")
    out = x.new_empty(1, x.shape[1])
    sum_rows(x, 1 / len(x) if mean else 1.0, out)
    return out


BLOCKS = {
    "empty_like": lambda x: copy_rows(x, torch.empty_like(x)),
    "twice the rows": lambda x: copy_rows(x, torch.empty(2 * len(x), 3)),
    "a shape": lambda x: copy_rows(x, x.new_empty(x.shape)),
    "a float": lambda x: scaled(x, 1 / x.shape[0]),
    "size": lambda x: scaled(x, 1 / x.size(-2)),
    "numel": lambda x: scaled(x, 1 / x.numel()),
    "unpacking": lambda x: scaled(x, 1 / min(*x.shape, 9)),
    "a view's size": lambda x: scaled(x, 1 / x.T.shape[1]),
    "a result's size": lambda x: scaled(x, 1 / len(scaled(x, 2.0))),
    "a branch": lambda x: scaled(x, 2.0) if len(x) == 4 else None,
    "beside a view": lambda x: shifted(x.view(len(x), 3), len(x) + 1),
    "part of another": lambda x: (scaled(x, 2.0), scaled(torch.empty(9, 3)[: len(x)], 2.0)),
    "an operator's result": copied,
    "an operator's number": lambda x: pooled(x, True),
}


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_a_size_that_python_used_cannot_change(block):
    with pypto.capture() as graph:
        block(graph.input("x", torch.randn(4, 3)))
    for rows in 2, 7:
        with raises_at(tilewright.ShapeError, "graph.replay", match="would change"):
            graph.replay(x=torch.randn(rows, 3))
        graph.replay(x=torch.randn(4, 3))


@pytest.mark.parametrize("library", [torch, np])
def test_an_output_or_an_integer_that_was_made_for_a_length_keeps_it(library):
    x, out = (library.ones((4, 3), dtype=library.float32) for _ in range(2))
    for block, name in (lambda: copy_rows(x, out), "the argument 'out'"), (lambda: shifted(x, 4), "an integer"):
        with pypto.capture() as graph:
            graph.input("x", x)
            block()
        with raises_at(tilewright.ShapeError, "graph.replay", match=f"from 4 to 2, but {name}"):
            graph.replay(x=x[:2])


def test_sizes_are_free_if_all_that_was_made_of_them_is_replaced_or_follows():
    with pypto.capture() as graph:
        x = graph.input("x", torch.randn(4, 6))
        out = torch.empty_like(x)
        copy_rows(x.view(x.shape[0], 6), graph.input("out", out))
        copy_rows(x[: len(x)], graph.input("other", torch.empty(x.shape)))
        graph.output(shifted(scaled(x, 1 / x.shape[-1]), graph.input("rows", len(x))))
    x, out, other = torch.randn(3, 2, 6)
    assert_close(graph.replay(x=x, out=out, other=other, rows=2), x / 6 + 2)
    assert_same(out, x)
    assert_same(other, x)


def test_an_operator_takes_other_sizes_if_it_would_launch_the_same_and_checks_them():
    with pypto.capture() as graph:
        total = pooled(scaled(graph.input("x", torch.randn(3, 3)), 2.0), False)
    for rows in 2, 9, 3:
        x = torch.randn(rows, 3)
        graph.replay(x=x)
        assert_close(total, x.sum(0, keepdim=True) * 2)
    with pytest.raises(tilewright.ShapeError, match="too many rows"):
        graph.replay(x=torch.randn(10, 3))


@pytest.mark.parametrize("setting", [torch.no_grad, torch.inference_mode])
def test_a_result_that_is_no_output_follows_its_shape(setting):
    with setting(), pypto.capture() as graph:
        y = scaled(graph.input("x", torch.randn(4, 3)), 2.0)
    for rows in 2, 7, 7, 0:
        x = torch.randn(rows, 3)
        graph.replay(x=x)
        assert_same(y, x * 2)


@pytest.mark.parametrize(("convert", "view"), [(np.asarray, lambda y: y), (torch.as_tensor, lambda y: y[:, :2])])
def test_a_result_that_cannot_follow_is_refused_while_it_is_kept(convert, view):
    x = convert(torch.randn(4, 3))
    with pypto.capture() as graph:
        kept = view(scaled(graph.input("x", x), 2.0))
    with raises_at(tilewright.ShapeError, "graph.replay", match="would keep the old elements"):
        graph.replay(x=convert(torch.randn(2, 3)))
    del kept
    graph.replay(x=convert(torch.randn(2, 3)))


READS = {
    "item": lambda y: y[0, 0].item(),
    "tolist": lambda y: y.tolist(),
    "bool": lambda y: bool(y.sum() > 0),
    "float": lambda y: float(y.clone().max()),
    "numpy": lambda y: y.numpy(),
    "asarray": lambda y: np.asarray(y * 2),
    "dlpack": lambda y: np.from_dlpack(y),
    "equal": lambda y: torch.equal(y, y.T),
    "allclose": lambda y: torch.allclose(y, y.T),
    "in": lambda y: 1.0 in y,
    "a list": lambda y: torch.tensor([y[0, 0], y[1, 1]]),
    "an argument": lambda y: shifted(y, y.argmax()),
}


@pytest.mark.parametrize("setting", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_python_cannot_read_what_a_replay_changes(read, setting):
    weight, written = torch.randn(2, 3, 3)
    with setting(), pypto.capture() as graph:
        x = graph.input("x", torch.randn(3, 3))
        copy_rows(weight, written)
        for changing in x, scaled(x, 2.0), written:
            with raises_at(tilewright.UnsupportedError, "lambda y:", match="reads a tensor that a replay changes"):
                read(changing)
        assert weight.sum().item() == pytest.approx(sum(map(sum, weight.tolist())), abs=1e-5)


def test_a_read_before_the_write_and_a_result_of_pytorchs_are_refused_at_the_end():
    x, state = torch.randn(3, 3), torch.randn(3, 3)
    with raises_at(tilewright.UnsupportedError, ".item()", match="`item` reads"), pypto.capture():
        copy_rows(scaled(x, state[0, 0].item()), state)
    with raises_at(tilewright.UnsupportedError, ".relu()", match="relu computes from"), pypto.capture():
        y = scaled(x, 2.0).relu()
    with raises_at(tilewright.UnsupportedError, "len(", match="computes from"), pypto.capture():
        scaled(x, float(len(scaled(x, 2.0).nonzero())))


def test_printing_cloning_and_making_inputs_are_no_reads(capsys):
    with pypto.capture() as graph:
        x = graph.input("x", torch.ones(2, 3))
        y = scaled(graph.input("positive", (x > 0).float()), 2.0)
        first = y.clone()
        print(y, f"{y.sum():.1f}", x.shape)
    assert capsys.readouterr().out.endswith("2.]]) 12.0 torch.Size([2, 3])\n")
    graph.replay(positive=torch.zeros(2, 3))
    assert (first.sum(), y.sum()) == (12, 0)
