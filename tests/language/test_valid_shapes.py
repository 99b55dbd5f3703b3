"""What lies outside the valid corner changes nothing, whatever the operation."""

import math

import pytest
import torch
import torch.nn.functional as F
from op_cases import compare, in_corner, kernel_of, marked, run

import pypto
from helpers import Guarded, assert_close
from pypto import DT_FP32

CASES = {
    "elementwise": lambda t: (t * t[:1] + t[:, :1]).exp(),
    "cast, negate, sum": (lambda t: (-t.to(pypto.DT_INT32)).sum(1), lambda t: (-t.int()).sum(1)),
    "max of negatives": lambda t: (-abs(t) - 1).amax(-1, True),
    "down the rows": lambda t: t.amin(0),
    "mean": lambda t: t.mean((0, 1), True),
    "var": lambda t: t.var(1, correction=0),
    "argmax": lambda t: t.argmax(1),
    "cumsum": lambda t: t.cumsum(1),
    "softmax": lambda t: t.softmax(-1),
    "sort": lambda t: t.sort(1).values,
    "matmul": lambda t: t @ t.T,
    "over the rows": lambda t: t.T @ t,
    "slice": lambda t: t[1:, 1::2],
    "row": lambda t: t[0],
    "flip": lambda t: t.flip([1]),
    "tril": lambda t: t.tril(),
    "gather": lambda t: t.gather(1, t.argmin(1, True)),
    "select": lambda t: t.index_select(0, t.argmax(0)),
    "mask": lambda t: t[t > 0].sum().reshape(1),
    "concat": (lambda t: pypto.concat([t, -t], 1), lambda t: torch.cat([t, -t], 1)),
    "pad": (lambda t: pypto.pad(t, [1, 2, 0, 1], value=3), lambda t: F.pad(t, [1, 2, 0, 1], value=3)),
    "replicate": (lambda t: pypto.pad(t, [1, 2], "replicate"), lambda t: F.pad(t, [1, 2], "replicate")),
    "fillpad": (
        lambda t: pypto.fillpad(t, value="-inf"),
        lambda t: F.pad(t, [0, 20 - t.shape[1], 0, 6 - t.shape[0]], value=-math.inf),
    ),
    "conv": (
        lambda t: pypto.conv(t[:, None], pypto.ones(2, 1, 3), DT_FP32, [2], [1, 1], [1]),
        lambda t: F.conv1d(t[:, None], torch.ones(2, 1, 3), None, 2, 1),
    ),
}


def test_operations_see_only_the_valid_corner(mode):
    pairs = {name: case if isinstance(case, tuple) else (case, case) for name, case in CASES.items()}

    def body(x, sizes):
        tile = pypto.view(x, [6, 20], [0, 0], valid_shape=[sizes[0], sizes[1]])
        return {name: marked(ours(tile)) for name, (ours, _) in pairs.items()}

    kernel = kernel_of(body, [torch.empty(6, 20), torch.empty(2).int()])
    for rows, columns in [(6, 20), (1, 1), (5, 13), (3, 17)]:
        data = torch.randn(rows, columns) * 2
        results = kernel(
            F.pad(data, [0, 20 - columns, 0, 6 - rows], value=math.nan), torch.tensor([rows, columns]).int()
        )
        compare(results, {name: in_corner(f(data), results[name].shape) for name, (_, f) in pairs.items()}, 1e-4)


def test_how_extents_are_derived(mode):
    def body(x):
        short = pypto.view(x, [8], [2], valid_shape=[2])
        local = pypto.zeros(8)
        local[:] = short
        kept = pypto.ones(8)
        kept += short
        return {
            "overhang": marked(pypto.view(x, [8], [2])),
            "past the end": marked(x[7:10]),
            "stated too long": marked(pypto.view(x, [8], [2], valid_shape=[99])),
            "stated negative": marked(pypto.view(x, [8], [-5], valid_shape=[-1])),
            "view of a view": marked(pypto.view(short, [4], [1])),
            "the smaller wins": marked(short + pypto.view(x, [8], [0])),
            "moved": marked(local),
            "added in place": marked(kept),
            "stretched from nothing": marked(pypto.view(x, [1], [9]) + x[:3]),
            "full": marked(pypto.full([4], 1.0, DT_FP32, valid_shape=[3])),
            "expanded": marked(pypto.expand_clone(x[:1], [4], valid_shape=[2])),
            "row outside": marked(pypto.view(x[None], [3, 2], [0, 0])[2]),
        }

    results = run(body, torch.arange(5.0), dynamic=True)
    expected = {
        "overhang": [2, 3, 4],
        "past the end": [],
        "stated too long": [2, 3, 4],
        "stated negative": [],
        "view of a view": [3],
        "the smaller wins": [2, 4],
        "moved": [2, 3],
        "added in place": [3, 4, 1, 1, 1, 1, 1, 1],
        "stretched from nothing": [],
        "full": [1, 1, 1],
        "expanded": [0, 0],
        "row outside": [],
    }
    compare(results, {name: in_corner(torch.tensor(each), results[name].shape) for name, each in expected.items()})


@pytest.mark.parametrize("tile", [8, 13])
def test_tails_write_every_output_and_nothing_beyond(tile, mode):
    def body(x, y):
        for row in pypto.loop(0, x.shape[0], tile):
            for column in pypto.loop(0, x.shape[1], tile):
                y[row:, column:] = x[row : row + tile, column : column + tile] + 1

    kernel = kernel_of(body, [torch.empty(1, 1)] * 2, dynamic=True)
    for rows, columns in [(1, 1), (tile - 1, tile + 1), (tile, 2 * tile), (31, 37), (0, 5)]:
        x, y = torch.randn(rows, columns), Guarded(rows, columns)
        kernel(x, y.tensor)
        assert_close(y.checked(), x + 1)
