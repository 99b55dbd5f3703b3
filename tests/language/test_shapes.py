"""Slices, stores, reshapes and the other operations that move elements."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from op_cases import DTYPES, E8M0, both_ways, check, compare, run, sample

import pypto
from helpers import Guarded, assert_same, interpreting

S = np.s_


@both_ways(DTYPES, always_compiled=[torch.bfloat16, torch.bool])
def test_movement_keeps_every_dtype(dtype, mode):
    index = torch.tensor([[4, 0, 4], [1, 2, 3]])
    cases = {
        "slice": lambda x, _: x[1:, ::2],
        "transpose": lambda x, _: x.transpose(0, -1),
        "reshape": lambda x, _: x.reshape(-1, 6),
        "gather": lambda x, i: x.gather(1, i),
        "rows": lambda x, i: x[i],
        "scatter": lambda x, i: x.scatter(0, i, x),
        "expand": (lambda x, _: pypto.expand_clone(x[:, :1], [2, -1, 3]), lambda x, _: x[:, :1].expand(2, -1, 3)),
        "concat": (lambda x, _: pypto.concat([x, x[:2]]), lambda x, _: torch.cat([x, x[:2]])),
        "pad": (lambda x, _: pypto.pad(x, [1, 2], value=1), lambda x, _: F.pad(x, [1, 2], value=1)),
        "where": (lambda x, _: x.where(x > 1, x[0:1]), lambda x, _: x.where(x > 1, x[0:1])),
        "full": (lambda x, _: pypto.ones(2, 3, dtype=x.dtype), lambda x, _: torch.ones(2, 3)),
    }
    if dtype != E8M0:
        cases["tril"] = lambda x, _: x.tril(1)
    for name, case in cases.items():
        ours, theirs = case if isinstance(case, tuple) else (case, case)
        cases[name] = (ours, lambda x, i, f=theirs: f(x.double(), i).to(dtype))
    check(cases, sample(dtype, 6, 11), index, tolerance=0)


@pytest.mark.parametrize("dynamic", [False, True])
def test_subscripts(dynamic, mode):
    keys = [S[1], S[-1, 2], S[..., -2], S[1:, :-1], S[-2:], S[:, 1::2, ::3], S[None, 0, ..., None], S[0, 1, 2], S[2:1]]
    keys += [S[::-1], S[:, 3:0:-2], S[..., :-4:-1], S[-9:, ::-3]]
    cases = {str(key): (lambda x, k=key: x[k], lambda x, k=key: torch.tensor(x.numpy()[k].copy())) for key in keys}
    check(cases, torch.randn(3, 5, 7), dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_rearranging(dynamic, mode):
    cases = {
        "flatten": lambda x: x.reshape(-1),
        "merge": lambda x: x.reshape(x.shape[0] * x.shape[1], x.shape[2]),
        "split": lambda x: x.reshape(x.shape[0], -1, 2, 5),
        "unrelated": lambda x: x.reshape(5, 8, 3),
        "of a transpose": lambda x: x.transpose(0, 2).reshape(-1, 4),
        "permute": lambda x: x.permute(2, 0, 1),
        "mT": lambda x: x.mT,
        "unsqueeze": lambda x: x.unsqueeze(-1).unsqueeze(1),
        "squeeze": lambda x: x[:, 1:2, None].squeeze((1, 2)),
        "flip": lambda x: x.flip([0, 2]),
        "triu": lambda x: x.triu(x.shape[0] - 4),
        "concat": (lambda x: x.concat([x * 2, x[:, :1]], 1), lambda x: torch.cat([x, x * 2, x[:, :1]], 1)),
        "stack": (lambda x: pypto.stack([x, -x], -1), lambda x: torch.stack([x, -x], -1)),
        "interleave": (
            lambda x: pypto.concat(pypto.interleave(x, -x), -1),
            lambda x: torch.stack([x, -x], -1).flatten(-2),
        ),
        "deinterleave": (lambda x: pypto.deinterleave(x, -x)[1], lambda x: torch.cat([x, -x], -1)[..., 1::2]),
        "gathermask": (lambda x: pypto.gathermask(x, 5), lambda x: x[..., 2::4]),
    }
    for how in ("constant", "replicate", "reflect", "circular"):
        cases[how] = (lambda x, h=how: pypto.pad(x, [2, 3, 1, 0], h), lambda x, h=how: F.pad(x, [2, 3, 1, 0], h))
    check(cases, torch.randn(3, 4, 10), dynamic=dynamic, tolerance=0)


def test_rank_8(mode):
    cases = {"permute": lambda x: x.permute(7, 1, 5, 3, 4, 2, 6, 0) + 1, "sum": lambda x: x.sum((0, 3, 6))}
    check(cases, torch.randn(2, 1, 3, 2, 2, 3, 2, 3))


def test_creation(mode):
    def body(n):
        count = n.shape[0]
        return {
            "zeros": pypto.zeros(2, count),
            "ones": pypto.ones([3], dtype=pypto.DT_INT8),
            "full": pypto.full([count], 3, pypto.DT_BF16),
            "rank 0": pypto.full([], 2.5),
            "arange": pypto.arange(count),
            "down": pypto.arange(10, -count, -3),
            "empty": pypto.arange(3, 1),
            "float": pypto.arange(1, 2.5, 0.1),
            "wide": pypto.arange(2**40, 2**40 + 3, dtype=pypto.DT_INT64),
            "one_hot": pypto.one_hot(n, 7),
        }

    n = torch.tensor([6, 0, 3, 3]).int()
    expected = {
        "zeros": torch.zeros(2, 4),
        "ones": torch.ones(3, dtype=torch.int8),
        "full": torch.full([4], 3).bfloat16(),
        "rank 0": torch.tensor(2.5),
        "arange": torch.arange(4).int(),
        "down": torch.arange(10, -4, -3).int(),
        "empty": torch.empty(0).int(),
        "float": torch.arange(1, 2.5, 0.1),
        "wide": torch.arange(2**40, 2**40 + 3),
        "one_hot": F.one_hot(n.long(), 7),
    }
    compare(run(body, n, dynamic=True), expected)


def test_stores(mode):
    def body(out, v):
        out[:] = 0
        out[0:, 0:] = v  # An open end takes the value's extent.
        out[2, 1:4] = v[0]
        out[3:5, 4:] = v[1]  # A missing dim is stretched.
        out[5:7, :3] = v[:1]  # So is a dim of size 1 before a stop.
        out[7, ::3] = v[1]
        out[0, -1] = 5
        out[1, 4:] = v[0, 0]
        out[8, 5:2:-1] = v[0]
        pypto.assemble([(v, [9, 5]), (v * 2, [9, 0])], out)  # Clipped at both edges.
        pypto.atomic_add(v, [8, 5], out)

    out, v = Guarded(10, 7), torch.randn(2, 3)
    run(body, out.tensor, v, dynamic=True)
    expected = torch.zeros(10, 7)
    expected[:2, :3], expected[2, 1:4], expected[3:5, 4:], expected[5:7, :3], expected[7, ::3] = (
        v,
        v[0],
        v[1],
        v[0],
        v[1],
    )
    expected[0, -1], expected[1, 4:], expected[8, 3:6] = 5, v[0, 0], v[0].flip(0)
    expected[9, 5:], expected[9, :3] = v[0, :2], 2 * v[0]
    expected[8:, 5:] += v[:, :2]
    assert_same(out.checked(), expected)


def test_a_store_converts_and_a_whole_one_broadcasts(mode):
    def body(wide, narrow, counts, x):
        wide[:] = x
        narrow.move(x[None, None])
        counts[:] = x * 10

    x, outputs = torch.randn(5), [torch.empty(2, 5).double(), torch.empty(5).bfloat16(), torch.empty(5).int()]
    run(body, *outputs, x)
    compare(dict(enumerate(outputs)), dict(enumerate([x.double().expand(2, 5), x.bfloat16(), (x * 10).int()])), 0)


def test_values_are_snapshots(mode):
    def body(x):
        before, local = x[:], pypto.tensor([6], pypto.DT_FP32)
        x[1:] = x[:-1]
        local[1:] = before[:2]
        early = local * 1
        local[0] = 9
        return before, early, local

    x = torch.tensor([1.0, 2, 3, 4])
    before, early, local = run(body, x)
    assert (x.tolist(), before.tolist()) == ([1, 1, 2, 3], [1, 2, 3, 4])
    assert (early.tolist(), local.tolist()) == ([0, 1, 2, 0, 0, 0], [9, 1, 2, 0, 0, 0])


def test_transposing_in_place(mode):
    def body(x):
        x[:] = x.T
        x.tril_(3)

    x = torch.randn(37, 37)
    expected = x.T.tril(3)
    run(body, x)
    assert_same(x, expected)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_reshape_in_place_is_an_alias(dynamic, mode):
    def body(x, rows):
        flat = x.reshape([-1, x.shape[2]], inplace=True)
        line = flat.reshape([-1], inplace=True)
        x[0, 0] = 1
        seen = flat[0] * 1
        flat[4:, :] = flat[:2] * 2
        flat[rows] = 7
        line[rows] = 3
        flat.scatter_(0, rows[None] + 1, 4)
        flat.scatter_(1, rows[None] % 4, 5)
        return seen

    x, rows = torch.randn(3, 4, 5).transpose(0, 1), torch.tensor([7, 9])
    expected = x.reshape(12, 5).clone()
    expected[0] = 1
    expected[4:6], expected[rows] = expected[:2] * 2, 7
    expected.view(-1)[rows] = 3
    expected.scatter_(0, rows[None] + 1, 4).scatter_(1, rows[None] % 4, 5)
    assert run(body, x, rows, dynamic=dynamic).tolist() == [1] * 5
    assert_same(x, expected.reshape(4, 3, 5))


def test_elements_are_run_time_integers(mode):
    def body(x, n):
        n[1, 0] = n[0, 0] + n[0, 1]
        return x[n[1, 0]] + x[x.argmax(0)] + n.sum().item()

    x, n = torch.arange(9.0), torch.tensor([[2, 3], [0, 1]])
    assert run(body, x, n).item() == 5 + 8 + 11


BOUNDS = st.none() | st.integers(-7, 5)
ITEMS = st.integers(-5, 4) | st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([None, 1, 2, 3, -1, -2])) | st.none()


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(ITEMS, max_size=3), st.booleans())
def test_any_subscript_reads_and_writes_as_in_numpy(items, dynamic):
    def body(x):
        part = x[(*items, ...)]
        x[(*items, ...)] = -part
        return part

    x = torch.randn(5, 5, 5)
    expected = x.numpy().copy()
    part = expected[(*items, ...)].copy()
    expected[(*items, ...)] = -part
    with interpreting():
        assert_same(run(body, x, dynamic=dynamic), part)
    assert_same(x, expected)


def test_members():
    def body(x):
        local = pypto.Tensor([2, 3], pypto.DT_FP16, "scratch", pypto.TileOpFormat.TILEOP_NZ)
        local.set_cache_policy(pypto.CachePolicy.PREFETCH, True)
        assert (local.shape, local.dim, local.dtype, local.name) == ([2, 3], 2, pypto.DT_FP16, "scratch")
        assert (local.format, x.format) == (pypto.TileOpFormat.TILEOP_NZ, pypto.TileOpFormat.TILEOP_ND)
        assert [local.get_cache_policy(policy) for policy in pypto.CachePolicy] == [True, False]
        assert local.id == local.id != x.id
        top, bottom = x
        return top + bottom

    with interpreting():
        assert run(body, torch.ones(2, 3)).tolist() == [2, 2, 2]
    declared = pypto.tensor([-1, 8], pypto.DT_BF16, "x")
    assert (declared.shape, declared.dtype, declared.name) == ([-1, 8], pypto.DT_BF16, "x")


def test_every_public_name_explains_itself():
    public = [getattr(pypto, name) for name in pypto.__all__]
    public += [getattr(pypto.Tensor, name) for name in dir(pypto.Tensor) if not name.startswith("_")]
    assert [each for each in public if callable(each) and not each.__doc__] == []


def test_an_optional_tensor(interpreted):
    @pypto.frontend.jit
    def shift(x: pypto.Tensor, bias: pypto.Tensor[[pypto.DYNAMIC], pypto.DT_FP32] | None):
        return x + (1 if bias is None else bias)

    assert shift(torch.ones(2), None).tolist() == [2, 2]
    assert shift(torch.ones(2), torch.arange(2.0)).tolist() == [1, 2]
    with pytest.raises(TypeError, match="FP32"):
        shift(torch.ones(2), torch.arange(2))


@pytest.mark.parametrize("dynamic", [False, True])
def test_reshapes_of_nothing(dynamic, mode):
    cases = {shape: lambda x, s=shape: x.reshape(s) for shape in [(3, 4, 0), (0,), (0, 5), (7, 0, 1), (-1, 12)]}
    check(cases, torch.empty(0, 3, 4), dynamic=dynamic)


def test_arange_of_float_arguments(interpreted):
    @pypto.frontend.jit
    def steps(end: float):
        return pypto.arange(0, end, 0.5)

    assert (steps(1.2).tolist(), steps(0.7).tolist()) == ([0, 0.5, 1], [0, 0.5])


def test_a_tensor_of_one_element_decides_a_branch(mode):
    def body(x, y):
        for row in pypto.loop(x.shape[0]):
            if x[row, 0] > 0 and not x[row].isnan().any():
                y[row : row + 1] = x[row, 1:2]

    x, y = torch.tensor([[1, 5, 0], [-1, 6, 0], [1, 7, torch.nan]]), torch.zeros(3)
    run(body, x, y, dynamic=True)
    assert y.tolist() == [5, 0, 0]


def test_compositions_with_loops_of_their_own_work_inside_loops(mode):
    def body(a, b, index):
        packed = b.to(pypto.DT_INT4)
        for _ in pypto.loop(index.shape[0]):
            b = pypto.solve_triangular(a, b, upper=False)
            b[index, index] = 2
            packed = packed.flip(0)
        return b, packed.to(pypto.DT_FP32), packed.dtype

    a, b, index = torch.randn(4, 4) + 3 * torch.eye(4), torch.randn(4, 4), torch.tensor([0, 3, 1])
    result, flipped, dtype = run(body, a, b, index, dynamic=True)
    assert (dtype, flipped.tolist()) == (pypto.DT_INT4, b.trunc().flip(0).tolist())
    for _ in index:
        b = torch.linalg.solve_triangular(a, b, upper=False)
        b[index, index] = 2
    compare({"b": result}, {"b": b})
