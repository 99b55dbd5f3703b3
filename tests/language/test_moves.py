"""`t[:] = v` and `t.move(v)`, where the two have different shapes."""

import pytest
import torch

import pypto
from helpers import Guarded, assert_close, assert_same, raises_at
from pypto import DT_FP32, DYNAMIC, Tensor

Cache = Tensor([DYNAMIC, 4, 1, 6], DT_FP32)
X = torch.arange(24.0).reshape(4, 6)


@pytest.mark.parametrize("to_itself", [True, False])
def test_a_flat_update_moves_into_a_paged_cache(to_itself, mode):
    @pypto.jit
    def append(cache: Cache, slots: Tensor([DYNAMIC, 1]), new: Tensor([DYNAMIC, 6]), out: Cache):
        for _ in pypto.loop(1):
            flat = pypto.reshape(cache, [cache.shape[0] * 4, 6], inplace=True)
        for top, count in pypto.loop_unroll(new.shape[0], unroll_list=[4, 2]):
            updated = pypto.scatter_update(flat, -2, slots[top : top + count], new[top : top + count])
            (cache if to_itself else out).move(updated)

    for blocks, count in [(3, 7), (1, 2), (5, 1)]:
        cache, new, out = torch.zeros(blocks, 4, 1, 6), torch.randn(count, 6), Guarded(blocks, 4, 1, 6)
        slots = torch.randperm(blocks * 4)[:count]
        append(cache, slots[:, None].int(), new, out.tensor)
        expected = torch.zeros(blocks * 4, 6).index_put_((slots,), new).view_as(cache)
        assert_same(cache, expected)
        assert_same(out.checked(), torch.full_like(cache, torch.nan) if to_itself else expected)


def test_the_name_takes_the_values_shape(mode):
    @pypto.jit
    def reshaping(x, y):
        local = pypto.tensor([2, 2], DT_FP32)
        local[:] = x.T.to(pypto.DT_INT32)
        local.move(local[1:] + 1)
        y[:] = x + 1
        y[0] = 0
        x.move(x.reshape([8, 3], inplace=True))
        x[1] = -1
        return local, x.shape, y.shape

    x, y = X.clone(), torch.empty(2, 3, 4)
    local, *shapes = reshaping(x, y)
    assert shapes == [[8, 3], [4, 6]]
    assert_same(local, X.T[1:].int() + 1)
    assert_same(x, X.view(8, 3).index_fill(0, torch.tensor(1), -1).view(4, 6))
    assert_same(y, (X + 1).index_fill(0, torch.tensor(0), 0).view(2, 3, 4))


def test_a_dynamic_dim_either_broadcasts_or_holds_all(mode):
    @pypto.jit
    def store(x: Tensor([DYNAMIC, 6]), y: Tensor([DYNAMIC, 2, 6])):
        y[:] = x

    for rows, expected in [(4, X.view(2, 2, 6)), (2, X[:2].expand(2, 2, 6)), (1, X[:1].expand(2, 2, 6))]:
        y = Guarded(2, 2, 6)
        store(X[:rows], y.tensor)
        assert_same(y.checked(), expected)
    with raises_at(ValueError, "y[:] = x", match=r"\[3, 6\] does not broadcast to \[2, 2, 6\]"):
        store(X[:3], torch.empty(2, 2, 6))


def test_a_padded_tile_fits_by_its_valid_part(mode):
    @pypto.jit
    def double(x: Tensor([DYNAMIC, 6]), y: Tensor([DYNAMIC, 6])):
        y[:] = pypto.view(x, [16, 8], [0, 0]) * 2

    for rows in (4, 1):
        y = Guarded(rows, 6)
        double(X[:rows], y.tensor)
        assert_same(y.checked(), X[:rows] * 2)
    with raises_at(ValueError, "y[:] = ", match="does not broadcast"):
        double(X, torch.empty(3, 6))


@pytest.mark.parametrize("shape", [None, [5]])
def test_a_tensor_takes_its_shape_inside_a_loop(shape, mode):
    @pypto.jit
    def product_of_rows(x: Tensor([DYNAMIC, 6])):
        product = pypto.tensor(shape, DT_FP32)
        was_empty = product.is_empty()
        for i in pypto.loop(x.shape[0]):
            if pypto.is_loop_begin(i):
                product.move(x[i : i + 1])
            else:
                product[:] = product * x[i : i + 1]
        return product, was_empty, product.is_empty()

    product, was_empty, is_empty = product_of_rows(X)
    assert_close(product, X.prod(0, keepdim=True))
    assert (was_empty, is_empty) == (shape is None, False)


def test_what_cannot_take_another_shape(interpreted):
    def grows(x):
        rows = pypto.zeros(2, 6)
        for _ in pypto.loop(3):
            rows[:] = pypto.concat([rows, x])
        return rows

    def shrinks(x: Tensor([DYNAMIC, 6])):
        tile = pypto.Tensor()
        for top, count in pypto.loop_unroll(x.shape[0], unroll_list=[2]):
            tile.move(x[top : top + count])
            x[top:] = tile

    def overflows(x):
        x[:] = pypto.zeros(2, 3, 5)

    for body, line in [(grows, "rows[:] ="), (shrinks, "tile.move"), (overflows, "x[:] =")]:
        with raises_at(ValueError, line, match="another number of elements"):
            pypto.jit(body)(X.clone())
