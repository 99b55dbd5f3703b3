"""Convolution, pooling, batch norm and resampling, against PyTorch's own operators."""

import itertools
import math

import pytest
import torch
from torch.nn import Parameter
from torch.utils._pytree import tree_leaves, tree_map_only

import pypto
from helpers import interpreting
from pypto._aten import dtypes, lower

aten = torch.ops.aten
TOLERANCES = {torch.float64: 1e-12, torch.float32: 3e-5, torch.bfloat16: 2e-2}


@pytest.fixture(
    params=[
        *("planar", "channels-last", "planar-dynamic", "channels-last-dynamic"),
        *(pytest.param(f"{form}-compiled", marks=pytest.mark.slow) for form in ("planar", "channels-last-dynamic")),
    ]
)
def form(request):
    """How a kernel gets its images, and whether it is compiled."""
    return request.param


def lowered(form, op, args, expected):
    """The operator's results from a kernel. A `Parameter` is never dynamic."""
    given = {place: each for place, each in enumerate(args) if isinstance(each, torch.Tensor)}
    rank = args[0].dim()
    order = [0, *range(2, rank), 1] if "channels-last" in form else list(range(rank))

    def body(*tensors):
        back = [order.index(dim) for dim in range(rank)]
        own = {place: pypto.permute(each, back) if each.dim == rank else each for place, each in zip(given, tensors)}
        return lower(op, [own.get(place, each) for place, each in enumerate(args)], {}, expected)

    def declared(tensor):
        is_image = "dynamic" in form and tensor.dim() == rank and not isinstance(tensor, Parameter)
        dims = [pypto.DYNAMIC if is_image and dim != 1 else pypto.STATIC for dim in order[: tensor.dim()]]
        return pypto.Tensor(dims, dtypes.from_torch(tensor.dtype))

    kernel = {
        1: lambda a: body(a),
        2: lambda a, b: body(a, b),
        3: lambda a, b, c: body(a, b, c),
        5: lambda a, b, c, d, e: body(a, b, c, d, e),
        7: lambda a, b, c, d, e, f, g: body(a, b, c, d, e, f, g),
    }[len(given)]
    kernel.__annotations__ = dict(zip("abcdefg", map(declared, given.values())))
    stored = [each.detach().permute(order).contiguous() if each.dim() == rank else each for each in given.values()]
    with interpreting("compiled" not in form):
        return pypto.jit(kernel)(*stored)


def check(form, op, *args, exact=False):
    """Returns PyTorch's results. Unless they are `exact`, they are compared with those in double precision."""
    with torch.no_grad():
        expected = precise = op(*args)
        if not exact:
            precise = op(*tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, args))
    results = lowered(form, op, args, expected)
    for result, wanted, typed in zip(*map(tree_leaves, (results, precise, expected)), strict=True):
        assert result.dtype == typed.dtype
        tolerance = 0 if exact else TOLERANCES[args[0].dtype]
        torch.testing.assert_close(result.double(), wanted.double(), rtol=tolerance, atol=tolerance, equal_nan=True)
    return expected


# The input, the weight, strides, paddings, dilations and groups.
CONVOLUTIONS = {
    "3x3": ((2, 17, 6, 5), (5, 17, 3, 3), [1, 1], [1, 1], [1, 1], 1),
    "few channels": ((2, 3, 9, 8), (4, 3, 4, 3), [2, 2], [3, 1], [1, 1], 1),
    "dilated": ((2, 2, 9, 8), (3, 2, 3, 2), [2, 1], [0, 2], [3, 2], 1),
    "pointwise": ((2, 5, 3, 4), (7, 5, 1, 1), [1, 1], [0, 0], [1, 1], 1),
    "strided pointwise": ((2, 5, 5, 4), (3, 5, 1, 1), [2], [0], [1], 1),
    "padded pointwise": ((1, 2, 3, 4), (3, 2, 1, 1), [1, 1], [1, 2], [1, 1], 1),
    "patches": ((2, 2, 5, 19), (3, 2, 2, 8), [2, 8], [0, 0], [1, 1], 1),
    "few windows": ((2, 3, 3, 2), (13, 3, 3, 3), [1, 1], [1, 1], [1, 1], 1),
    "large image": ((2, 1, 33, 32), (2, 1, 1, 2), [1, 1], [0, 1], [1, 1], 1),
    "small groups": ((2, 6, 5, 4), (9, 2, 3, 2), [1, 2], [1, 0], [1, 1], 3),
    "wide groups": ((2, 4, 3, 4), (66, 2, 2, 2), [1, 1], [1, 0], [1, 1], 2),
    "depthwise": ((2, 5, 6, 7), (5, 1, 3, 3), [1, 1], [1, 1], [1, 1], 5),
    "strided depthwise": ((2, 5, 6, 7), (5, 1, 3, 2), [2, 3], [1, 0], [1, 2], 5),
    "wide depthwise": ((2, 3, 6, 5), (3, 1, 5, 5), [1, 1], [2, 1], [1, 1], 3),
    "sub-pixel": ((2, 3, 7, 8), (4, 3, 4, 3), [2, 3], [3, 0], [1, 1], 1),
    "multiplier": ((2, 3, 5, 4), (6, 1, 3, 3), [2, 1], [1, 1], [1, 1], 3),
    "1-D": ((2, 4, 11), (5, 4, 3), [2], [1], [1], 1),
    "3-D": ((2, 4, 4, 3, 5), (2, 2, 2, 3, 2), [2, 1, 1], [1, 1, 0], [1, 1, 2], 2),
}


def operands(name, dtype=torch.float32):
    shape, filters, *window, groups = CONVOLUTIONS[name]
    weight = torch.randn(filters) / math.sqrt(math.prod(filters[1:]))
    return torch.randn(shape).to(dtype), Parameter(weight.to(dtype)), window, groups


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_and_its_gradients(form, name):
    x, weight, window, groups = operands(name)
    options = (*window, False, [0], groups)
    y = check(form, aten.convolution.default, x, weight, torch.randn(len(weight)), *options)
    check(form, aten.convolution_backward.default, y, x, weight, [len(weight)], *options, [True] * 3)


@pytest.mark.parametrize(
    "name", ["3x3", "few channels", "sub-pixel", "dilated", "small groups", "strided depthwise", "1-D", "3-D"]
)
def test_transposed_convolution_and_its_gradients(form, name):
    x, weight, (strides, paddings, dilations), groups = operands(name)
    x = torch.randn(2, len(weight), *x.shape[2:])
    extras = [max(pair) - 1 for pair in zip(strides, dilations)]
    options = (strides, paddings, dilations, True, extras, groups)
    y = check(form, aten.convolution.default, x, weight, None, *options)
    check(form, aten.convolution_backward.default, y / 4, x, weight, [y.shape[1]], *options, [True] * 3)


@pytest.mark.parametrize(("name", "dtype"), [("3x3", torch.bfloat16), ("depthwise", torch.float64)], ids=str)
def test_compiled_convolution(name, dtype):
    x, weight, window, groups = operands(name, dtype)
    check("channels-last-compiled", aten.convolution.default, x, weight, None, *window, False, [0], groups)


def test_an_infinity_reaches_only_the_windows_that_cover_it(form):
    for name, transposed in itertools.product(["3x3", "few channels", "strided depthwise"], [False, True]):
        x, weight, window, groups = operands(name)
        x = torch.randn(2, len(weight), 5, 6) if transposed else x
        x[0, 0, 0, 0] = x[1, 1, -1, -1] = math.inf
        check(form, aten.convolution.default, x, weight, None, *window, transposed, [0], groups)


def with_ties(*shape):
    x = torch.randint(3, shape).float()
    return x.masked_fill(torch.rand(shape) < 0.1, math.nan).masked_fill(torch.rand(shape) < 0.4, -math.inf)


# The input, and the kernel, strides and paddings.
POOLS = [
    ((2, 3, 7, 6), [3, 3], [2, 2], [1, 1]),
    ((2, 3, 5, 5), [2], [], [1]),
    ((1, 2, 4, 5, 3), [2, 3, 1], [3, 2, 1], [0]),
]


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("pool", POOLS, ids=str)
def test_pooling_and_its_gradients(form, pool, ceil_mode):
    shape, *window = pool
    name = f"pool{len(shape) - 2}d"
    x = with_ties(*shape)
    for dilation in ([1], [2]):
        options = (*window, dilation, ceil_mode)
        y, indices = check(form, getattr(aten, f"max_{name}_with_indices").default, x, *options, exact=True)
        backward = getattr(aten, f"max_{name}_with_indices_backward").default
        check(form, backward, torch.randn(y.shape), x, *options, indices)
    x = torch.randn(shape)
    for divisor in [(True, None), (False, None), (True, 5)]:
        y = check(form, getattr(aten, f"avg_{name}").default, x, *window, ceil_mode, *divisor)
        check(form, getattr(aten, f"avg_{name}_backward").default, y, x, *window, ceil_mode, *divisor)


@pytest.mark.parametrize(
    ("shape", "size"),
    [((2, 3, 7, 5), [3, 8]), ((2, 3, 6, 5), [3, 1]), ((1, 2, 3, 4, 5), [2, 2, 3]), ((3, 7, 4), [5, 3])],
)
def test_adaptive_pooling_and_its_gradients(form, shape, size):
    name = f"pool{len(size)}d"
    x = with_ties(*shape)
    y, indices = check(form, getattr(aten, f"adaptive_max_{name}").default, x, size, exact=True)
    check(form, getattr(aten, f"adaptive_max_{name}_backward").default, torch.randn(y.shape), x, indices)
    y = check(form, getattr(aten, f"_adaptive_avg_{name}").default, torch.randn(shape), size)
    check(form, getattr(aten, f"_adaptive_avg_{name}_backward").default, y, x)


@pytest.mark.parametrize("shape", [(7, 3), (2, 3, 5, 4)])
def test_batch_norm_and_its_gradients(form, shape):
    x, gradient = torch.randn(shape) + 10, torch.randn(shape)
    weight, bias, *running = torch.rand(4, 3) + 0.5
    check(form, aten._native_batch_norm_legit_no_training.default, x, weight, bias, *running, 0.1, 1e-3)
    check(form, aten._native_batch_norm_legit.no_stats, x, None, None, True, 0.1, 1e-3)
    results = check(form, aten._native_batch_norm_legit_functional.default, x, weight, bias, *running, True, 0.1, 1e-3)
    for training in (True, False):
        rest = (weight, *running, *results[1:3], training, 1e-3, [True] * 3)
        check(form, aten.native_batch_norm_backward.default, gradient, x, *rest)


@pytest.mark.parametrize(
    ("name", "shape", "size", "options"),
    [
        ("upsample_nearest1d", (2, 2, 2), [82], ()),
        ("upsample_nearest2d", (2, 3, 3, 5), [6, 20], (2.0, 4.0)),
        ("upsample_nearest2d", (2, 3, 7, 9), [11, 6], (1.7, 0.7)),
        ("_upsample_nearest_exact3d", (1, 2, 3, 5, 4), [6, 7, 3], ()),
        ("upsample_linear1d", (2, 2, 5), [1], (True,)),
        ("upsample_bilinear2d", (2, 3, 4, 7), [9, 5], (True,)),
        ("upsample_bilinear2d", (2, 3, 7, 9), [11, 6], (False, 1.7, 0.7)),
        ("upsample_trilinear3d", (1, 2, 3, 1, 4), [3, 2, 7], (False,)),
        ("upsample_bicubic2d", (2, 3, 4, 7), [9, 5], (False,)),
    ],
)
def test_upsampling_and_its_gradient(form, name, shape, size, options):
    is_nearest = "nearest" in name
    y = check(form, getattr(aten, name).default, torch.randn(shape), size, *options, exact=is_nearest)
    gradient = torch.randint(9, y.shape).float()
    check(form, getattr(aten, f"{name}_backward").default, gradient, size, shape, *options, exact=is_nearest)


@pytest.mark.parametrize("interpolation", [0, 1, 2])
def test_grid_sampling(form, interpolation):
    x, grid = torch.randn(2, 3, 4, 8), torch.randint(-40, 40, (2, 5, 7, 2)) / 16
    for padding, align_corners in itertools.product([0, 1, 2], [False, True]):
        check(form, aten.grid_sampler_2d.default, x, grid, interpolation, padding, align_corners)


def test_group_norm_of_either_order(form):
    weight, bias = torch.randn(2, 6)
    check(form, aten.native_group_norm.default, torch.randn(2, 6, 3, 5) + 10, weight, bias, 2, 6, 15, 3, 1e-3)


@pytest.mark.parametrize("mode_name", ["reflection", "replication"])
def test_gradient_of_padding(form, mode_name):
    x, padding = torch.randn(2, 3, 4, 6), [3, -1, 1, 2]
    y = getattr(aten, f"{mode_name}_pad2d")(x, padding)
    check(form, getattr(aten, f"{mode_name}_pad2d_backward").default, y, x, padding)
