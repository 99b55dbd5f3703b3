"""What a reshape makes of a tensor that is only partly valid."""

import math

import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from op_cases import MARKER, compare, in_corner, kernel_of, marked, run

import pypto
from helpers import Guarded, assert_close, assert_same, interpreting
from pypto import DT_FP32, DYNAMIC, Tensor

SHAPES = st.sampled_from([(12,), (3, 4), (4, 3), (2, 6), (2, 2, 3), (1, 12), (3, 1, 4), (2, 3, 2, 1), (1, 1, 6, 2)])
examples = settings(max_examples=200, deadline=None, derandomize=True, database=None)


def corner(extents):
    return tuple(map(slice, extents))


def extents_in(data, shape):
    return [data.draw(st.integers(0, size) | st.just(size)) for size in shape]


def listed(sizes):
    return [sizes[dim] for dim in range(sizes.shape[0])]


@examples
@given(SHAPES, SHAPES, st.data())
def test_elements_keep_their_places(source, target, data):
    valid = extents_in(data, source)
    x = torch.arange(1.0, 13).reshape(source)
    expected = in_corner(x[corner(valid)], source).reshape(target)
    positions = (expected > 0).nonzero()
    with interpreting():
        result = run(lambda x, v: marked(pypto.view(x, valid_shape=listed(v)).reshape(target)), x, torch.tensor(valid))
    if len(positions) == 0 or len(positions) == (positions.amax(0) + 1).prod():
        assert_same(result, expected)
    else:
        assert_same(result.clamp(min=0), expected.clamp(min=0))
        assert set(result[expected < 0].tolist()) <= {0, MARKER}


@examples
@given(SHAPES, SHAPES, st.booleans(), st.data())
def test_a_stated_corner_is_filled_in_order_and_emptied_again(source, target, inplace, data):
    valid = extents_in(data, source)
    corners = torch.cartesian_prod(*(torch.arange(size + 1) for size in target)).reshape(-1, len(target))
    fitting = corners[corners.prod(1) == math.prod(valid)].tolist()
    if not fitting:
        return
    stated = data.draw(st.sampled_from(fitting))
    x = torch.arange(1.0, 13).reshape(source)

    def body(x, valid, stated):
        tile = pypto.view(x, valid_shape=listed(valid))
        packed = pypto.reshape(tile, target, valid_shape=listed(stated), inplace=inplace)
        seen = marked(packed)
        packed *= 2
        return seen, marked(pypto.reshape(packed, source, valid_shape=listed(valid))), marked(tile)

    with interpreting():
        packed, back, tile = run(body, x, torch.tensor(valid), torch.tensor(stated))
    real = x[corner(valid)]
    assert_same(packed, in_corner(real.reshape(stated), target))
    assert_same(back, in_corner(2 * real, source))
    assert_same(tile, in_corner((1 + inplace) * real, source))


@examples
@given(SHAPES, SHAPES, st.booleans(), st.data())
def test_no_stated_corner_shows_what_is_not_valid(source, target, inplace, data):
    valid, stated = extents_in(data, source), extents_in(data, target)
    x = torch.full(source, math.nan)
    x[corner(valid)] = torch.arange(1.0, 13).reshape(source)[corner(valid)]

    def body(x, valid, stated):
        return marked(pypto.view(x, valid_shape=listed(valid)).reshape(target, listed(stated), inplace=inplace))

    with interpreting():
        result = run(body, x, torch.tensor(valid), torch.tensor(stated)).flatten()
    found = result[result > 0].tolist()
    assert not result.isnan().any() and found == sorted(set(found))


def test_run_time_extents(mode):
    def body(x, sizes):
        batch, rows = sizes[0], sizes[1]
        tile = pypto.view(x, valid_shape=[batch, rows, 19])
        packed = pypto.reshape(tile, [15, 19], valid_shape=[batch * rows, 19])
        return {
            "packed": marked(packed),
            "spread": marked(pypto.reshape(packed.cumsum(0), [3, 5, 19], valid_shape=[batch, rows, 19])),
            "to one row": marked(pypto.reshape(tile.mT, [3, 95], valid_shape=[batch, 19 * rows])),
            "too few": marked(pypto.reshape(tile, [15, 19], valid_shape=[batch * rows - 1, 7])),
            "too many": marked(pypto.reshape(tile, [15, 19], valid_shape=[15, 19])),
            "in places": marked(pypto.reshape(tile, [15, 19]).sum(0)),
        }

    kernel = kernel_of(body, [torch.empty(3, 5, 19), torch.empty(2).int()])
    for batch, rows in [(3, 5), (2, 3), (3, 1), (1, 4), (2, 0)]:
        real = torch.randn(batch, rows, 19)
        x = F.pad(real, [0, 0, 0, 5 - rows, 0, 3 - batch], value=math.nan)
        results, flat = kernel(x, torch.tensor([batch, rows]).int()), real.flatten(0, 1)
        expected = {
            "packed": flat,
            "spread": flat.cumsum(0).reshape(real.shape),
            "to one row": real.mT.flatten(1),
            "too few": flat[:-1, :7],
            "too many": F.pad(flat, [0, 0, 0, 15 - len(flat)]),
            "in places": flat.sum(0),
        }
        compare(results, {name: in_corner(each, results[name].shape) for name, each in expected.items()})


def test_an_alias_of_a_whole_tensor_keeps_its_places(mode):
    def body(x):
        rows = pypto.reshape(x, [2, 3, 4], valid_shape=[2, 2, 3], inplace=True)
        rows += 100
        return marked(rows)

    x, expected = torch.arange(24.0).reshape(6, 4), torch.arange(24.0).reshape(2, 3, 4)
    expected[:, :2, :3] += 100
    assert_same(run(body, x), in_corner(expected[:, :2, :3], (2, 3, 4)))
    assert_same(x, expected.reshape(6, 4))


def test_a_reshape_that_moves_nothing_is_a_view():
    @pypto.jit
    def heads(x: Tensor([DYNAMIC, 4, 16]), y: Tensor([DYNAMIC, 32])):
        for top in pypto.loop(0, x.shape[0], 8):
            rows = (x.shape[0] - top).min(8)
            tile = pypto.view(x, [8, 4, 16], [top, 0, 0], valid_shape=[rows, 4, 16])
            merged = pypto.reshape(tile * 2, [32, 16], valid_shape=[rows * 4, 16])
            split = pypto.reshape(merged + 1, [1, 8, 64], valid_shape=[1, rows, 64])
            y[2 * top :, :] = pypto.reshape(split, [16, 32])

    x, y = torch.randn(11, 4, 16), torch.empty(22, 32)
    graph = heads.compile(x, y).graphs["tensor"]
    heads(x, y)
    assert_close(y, (x * 2 + 1).reshape(22, 32))
    assert not {"if", "declare", "insert"} & set(graph.split()), graph


def test_scales_that_are_flattened_with_their_padding(mode):
    """Sparse attention dequantises gathered rows of four groups, in tiles that are padded to eight."""

    @pypto.jit
    def attend(query, codes: Tensor([DYNAMIC, 64]), scales: Tensor([DYNAMIC, 4]), scores: Tensor([3, DYNAMIC])):
        for top in pypto.loop(0, codes.shape[0], 16):
            wide = pypto.cast(pypto.view(codes, [16, 128], [top, 0]), DT_FP32)
            groups = pypto.reshape(wide, [128, 16]) * pypto.reshape(pypto.view(scales, [16, 8], [top, 0]), [128, 1])
            keys = pypto.view(pypto.reshape(groups, [16, 128]), [16, 64], [0, 0])
            scores[:, top:] = pypto.matmul(query, keys, DT_FP32, b_trans=True)

    for count in (37, 17, 16):
        query, codes, scales = torch.randn(3, 64), torch.randint(-9, 9, (count, 64)).char(), torch.rand(count, 4)
        scores = Guarded(3, count)
        attend(query, codes, scales, scores.tensor)
        assert_close(scores.checked(), query.double() @ (codes * scales.repeat_interleave(16, 1)).double().T, 1e-4)


def test_packed_rows_go_to_their_own_slots(mode):
    @pypto.jit
    def append(cache, slots: Tensor([DYNAMIC, DYNAMIC]), new: Tensor([DYNAMIC, DYNAMIC, 5])):
        for first in pypto.loop(0, new.shape[0], 2):
            index, tile = pypto.view(slots, [2, 4], [first, 0]), pypto.view(new, [2, 4, 5], [first, 0, 0])
            rows = pypto.reshape(tile, [8, 5], valid_shape=[tile.valid_shape[0] * new.shape[1], 5])
            cache.move(pypto.scatter_update(cache, -2, index, rows))

    for batch, length in [(3, 3), (4, 4), (2, 1)]:
        cache, new = torch.zeros(20, 5), torch.randn(batch, length, 5)
        slots = torch.randperm(20)[: batch * length].reshape(batch, length).int()
        append(cache, slots, new)
        assert_same(cache, torch.zeros(20, 5).index_put_((slots.long(),), new))


def test_a_reshape_knows_which_dynamic_dims_were_checked_to_be_equal(interpreted):
    @pypto.frontend.jit
    def merge(x: pypto.Tensor([pypto.DYNAMIC] * 3), y: pypto.Tensor([pypto.DYNAMIC] * 2), n: pypto.SymbolicScalar):
        y[:] = pypto.reshape(x + pypto.view(x, [n, n, n], [0, 1, 0]), [n, n * n])

    x, y = torch.arange(27.0).view(3, 3, 3), torch.zeros(3, 9)
    merge(x, y, 3)
    assert torch.equal(y, torch.cat([(x[:, :2] + x[:, 1:]).flatten(1), torch.zeros(3, 3)], 1))
