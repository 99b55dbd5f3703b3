"""The part of `pypto` that random kernels use, run at once on NumPy arrays, with Python's own loops and integers."""

import functools
import math
from types import SimpleNamespace

import numpy as np

from exact_formats import ROUNDINGS

from .numbers import FLOATS, STORAGE, NoOpinion, converted, encode, finite_magnitudes, grain, require_exact_sums
from .tensor import Alias, Run, Tensor, broadcast, common_corner, corner, elementwise, put, store, window

NAMES = {f"DT_{dtype}": dtype for dtype in STORAGE}
NAMES["CastMode"] = SimpleNamespace(**{f"CAST_{rounding}": rounding for rounding in ROUNDINGS})
NAMES["SaturationMode"] = SimpleNamespace(ON=True, OFF=False)


def operation(function):
    NAMES[function.__name__] = function
    return function


# Elementwise.

UNARY_ROUGH = {
    **{name: getattr(np, name) for name in ["sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, "d"),
    "erfc": np.vectorize(math.erfc, "d"),
}
BINARY_ROUGH = {"pow": np.power, "atan2": np.arctan2, "hypot": np.hypot, "div": np.divide}
COMPARISONS = {"eq": np.equal, "ne": np.not_equal, "isnan": np.isnan, "logical_not": np.logical_not}


def floor_divide(a, b):
    if np.any(finite_magnitudes(a) > 2**20) and a.dtype.kind == "f":
        raise NoOpinion("a float quotient too large to floor exactly")
    return np.floor_divide(a, b)


EXACT = {
    **{name: getattr(np, name) for name in ["abs", "floor", "ceil", "trunc", "maximum", "minimum", "remainder"]},
    **{name: getattr(np, name) for name in ["fmod", "gcd", "bitwise_not"]},
    "bitwise_left_shift": np.left_shift,
    "bitwise_right_shift": np.right_shift,
    "floor_div": floor_divide,
    "clone": np.copy,
    "relu": lambda x: np.maximum(x, 0),
    "round": lambda x, _decimals: np.rint(x),
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
}
for table, options in [(EXACT, {}), (UNARY_ROUGH | BINARY_ROUGH, {"rough": True}), (COMPARISONS, {"result": "BOOL"})]:
    NAMES.update({name: functools.partial(elementwise, function, **options) for name, function in table.items()})


@operation
def where(condition, if_true, if_false):
    like = if_true if isinstance(if_true, Tensor) else if_false
    return elementwise(np.where, condition.derive(condition.values, dtype=like.dtype), if_true, if_false)


@operation
def cast(x, dtype, mode=None, satmode=False):
    return x.derive(converted(x.values, dtype, mode, satmode), dtype=dtype)


# Creation.


@operation
def full(shape, value, dtype, *, valid_shape=None):
    extents = [min(max(extent, 0), size) for extent, size in zip(valid_shape or shape, shape)]
    Run.spend(extents)
    return Tensor(converted(np.full(extents, value), dtype), shape, dtype)


@operation
def tensor(shape, dtype):
    return full(shape, 0, dtype)


@operation
def arange(end):
    return Tensor(np.arange(end), [end], "INT32")


# Reductions, scans, sorting and products.


def without_dims(x, dims):
    if any(x.valid[dim] == 0 for dim in dims):
        raise NoOpinion("dropping a dim whose one element is not valid")
    return x.derive(x.values.squeeze(dims), [size for dim, size in enumerate(x.shape) if dim not in dims])


def reduced(x, values, dims, keepdim, dtype=None):
    result = x.derive(values, [1 if dim in dims else size for dim, size in enumerate(x.shape)], dtype)
    return result if keepdim else without_dims(result, dims)


def require_any_order(x, ufunc, dims):
    if x.dtype not in FLOATS or x.rough:
        return
    if ufunc is np.add:
        require_exact_sums(finite_magnitudes(x.values).sum(dims), grain(x.values))
    if ufunc is np.multiply and not np.isin(finite_magnitudes(x.values), [0, 1]).all():
        raise NoOpinion("a product that may round")


def identity(ufunc, dtype):
    if ufunc.identity is not None:
        return ufunc.identity
    if dtype in FLOATS:
        return -np.inf if ufunc is np.maximum else np.inf
    return np.iinfo(STORAGE[dtype]).min if ufunc is np.maximum else np.iinfo(STORAGE[dtype]).max


def reduce(ufunc, x, dim, keepdim=False):
    dims = tuple(dim) if isinstance(dim, list) else (dim,)
    require_any_order(x, ufunc, dims)
    if ufunc in (np.add, np.multiply) and x.dtype not in (*FLOATS, "UINT64"):
        x = cast(x, "INT64")
    return reduced(x, ufunc.reduce(x.values, dims, keepdims=True, initial=identity(ufunc, x.dtype)), dims, keepdim)


def scan(ufunc, x, dim):
    require_any_order(x, ufunc, dim)
    dtype = x.dtype if x.dtype in FLOATS else "INT64"
    return x.derive(ufunc.accumulate(cast(x, "DOUBLE" if dtype in FLOATS else dtype).values, dim), dtype=dtype)


def arg_reduce(function, x, dim, keepdim=False):
    if x.valid[dim] == 0:
        raise NoOpinion("the position of the best of no elements")
    return reduced(x, function(x.values, dim, keepdims=True), (dim,), keepdim, "INT32")


for name, ufunc in {"sum": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}.items():
    NAMES[name] = functools.partial(reduce, ufunc)
NAMES.update(cumsum=functools.partial(scan, np.add), cumprod=functools.partial(scan, np.multiply))
NAMES.update(argmax=functools.partial(arg_reduce, np.argmax), argmin=functools.partial(arg_reduce, np.argmin))


@operation
def softmax(x, dim):
    powers = NAMES["exp"](x - reduce(np.maximum, x, dim, True))
    return powers / reduce(np.add, powers, dim, True)


@operation
def argsort(x, dim, descending=True):
    Run.spend([8, *x.valid])
    if not descending:
        return x.derive(np.argsort(x.values, dim, kind="stable"), dtype="INT32")
    from_the_end = np.argsort(np.flip(x.values, dim), dim, kind="stable")
    return x.derive(x.valid[dim] - 1 - np.flip(from_the_end, dim), dtype="INT32")


@operation
def topk(x, k, dim, largest=True):
    shape = [k if axis == dim else size for axis, size in enumerate(x.shape)]
    order = argsort(x, dim, largest).values[corner(shape)]
    return x.derive(np.take_along_axis(x.values, order, dim), shape), x.derive(order, shape, "INT32")


@operation
def matmul(a, b, out_dtype, *, a_trans=False, b_trans=False):
    a, b = (transpose(x, -1, -2) if flag else x for x, flag in [(a, a_trans), (b, b_trans)])
    batch = list(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    a, b = (cast(broadcast(x, batch + x.shape[-2:]), x.dtype) for x in (a, b))
    batches, depth = list(map(min, a.valid[:-2], b.valid[:-2])), min(a.valid[-1], b.valid[-2])
    Run.spend([*batches, a.valid[-2], b.valid[-1], depth // 3 + 1])
    left, right = a.values[corner(batches)][..., :depth], b.values[corner(batches)][..., :depth, :]
    if a.dtype not in FLOATS:
        left, right = left.astype(np.int64), right.astype(np.int64)
    elif not (a.rough or b.rough):
        require_exact_sums(finite_magnitudes(left) @ finite_magnitudes(right), grain(left) * grain(right))
    product = converted(np.einsum("...ik,...kj->...ij", left, right), out_dtype)
    return Tensor(product, [*batch, a.shape[-2], b.shape[-1]], out_dtype, a.rough or b.rough)


@operation
def Quantized(codes, scale, group_size):
    rows = list(map(min, codes.valid[:-1], scale.valid[:-1]))
    valid = [*rows, min(codes.valid[-1], scale.valid[-1] * group_size)]
    if not np.isfinite(scale.values).all() or scale.rough or codes.rough:
        raise NoOpinion("a scale that does not factor out exactly")
    spread = np.repeat(scale.values, group_size, -1)
    return codes.derive(codes.values[corner(valid)] * spread[corner(valid)], dtype="FP32")


def packed(words, bits, spare_rows, spare_columns):
    """Codes less 1, with an INT8 scale for each 32."""
    panels, blocks, _ = words.shape
    data = np.ascontiguousarray(words.values.astype("<i4")).view(np.uint8)
    vectors, codes, low = data[..., : 64 * bits].reshape(panels, blocks, bits, 16, 4), 0, 0
    for width in (width for width in (8, 4, 2, 1) if bits & width):
        quads = [vectors[:, :, low + quad * width // 8] >> quad * width % 8 & 2**width - 1 for quad in range(8)]
        codes, low = codes + (np.concatenate(quads, -1).astype(int) << low), low + width
    values = ((codes - 1) * data[..., 64 * bits :, None].view(np.int8)).transpose(0, 2, 1, 3)
    values = values.reshape(16 * panels, -1)[: 16 * panels - spare_rows, : 32 * blocks - spare_columns]
    return words.derive(values, values.shape, "FP32")


# Moving elements.


@operation
def view(x, shape=None, offsets=None, *, valid_shape=None, dtype=None):
    if dtype is None:
        return window(x, offsets, shape, [1] * len(shape), valid_shape or shape)
    return x.derive(encode(x.values, x.dtype).view(STORAGE[dtype]), dtype=dtype)


@operation
def permute(x, order):
    return x.derive(x.values.transpose(order), [x.shape[dim] for dim in order])


@operation
def transpose(x, first, second):
    order = list(range(len(x.shape)))
    order[first], order[second] = order[second], order[first]
    return permute(x, order)


@operation
def unsqueeze(x, dim):
    return x.derive(np.expand_dims(x.values, dim), [*x.shape[:dim], 1, *x.shape[dim:]])


@operation
def reshape(x, shape, *, inplace=False):
    if inplace:
        return Alias(x, shape)
    if x.valid == x.shape:
        return x.derive(x.values.reshape(shape), shape)
    is_valid = np.zeros(x.shape, bool)
    is_valid[corner(x.valid)] = True
    if not is_valid.any():
        raise NoOpinion("which extent is zero after a reshape")
    extents = [positions.max() + 1 for positions in is_valid.reshape(shape).nonzero()]
    if math.prod(extents) != x.values.size:
        raise NoOpinion("how far the gaps after a reshape are valid")
    return x.derive(x.values.reshape(extents), shape)


@operation
def fillpad(x, mode="constant", value=0):
    result = full(x.shape, value, x.dtype).values
    result[corner(x.valid)] = x.values
    return x.derive(result)


@operation
def concat(tensors, dim):
    extents = [min(column) for column in zip(*(x.valid for x in tensors))]
    shape = list(tensors[0].shape)
    shape[dim], extents[dim] = sum(x.shape[dim] for x in tensors), None
    return tensors[0].derive(np.concatenate([x.values[corner(extents)] for x in tensors], dim), shape)


@operation
def pad(x, amounts, mode="constant", value=0):
    pairs = [(0, 0)] * (len(x.shape) - len(amounts) // 2) + list(zip(amounts[::2], amounts[1::2]))[::-1]
    shape = [size + sum(pair) for size, pair in zip(x.shape, pairs)]
    return x.derive(np.pad(x.values, pairs, constant_values=value), shape)


NAMES.update(
    expand_clone=broadcast,
    flip=lambda x, dims: x.derive(np.flip(x.values, dims)),
    tril=lambda x, diagonal: x.derive(np.tril(x.values, diagonal)),
    triu=lambda x, diagonal: x.derive(np.triu(x.values, diagonal)),
    assemble=lambda value, offsets, target: store(target, value, offsets),
    atomic_add=lambda value, offsets, target: store(target, value, offsets, add=True),
)


# Indexing by tensors.


def check_indices(index, x, dim):
    if np.any((index < 0) | (index >= x.shape[dim])):
        raise IndexError
    if np.any(index >= x.valid[dim]):
        raise NoOpinion("an index outside the valid corner")


@operation
def gather(x, dim, index):
    extents = [own if axis == dim else min(own, other) for axis, (own, other) in enumerate(zip(index.valid, x.valid))]
    if extents != index.valid and np.any(index.values >= x.valid[dim]):
        raise NoOpinion("whether an index that is not used is checked")
    positions = index.values[corner(extents)]
    check_indices(positions, x, dim)
    extents[dim] = None
    return x.derive(np.take_along_axis(x.values[corner(extents)], positions, dim), index.shape)


@operation
def index_select(x, dim, index):
    check_indices(index.values, x, dim)
    Run.spend([*x.valid[:dim], *index.valid, *x.valid[dim + 1 :]])
    return x.derive(np.take(x.values, index.values, dim), [*x.shape[:dim], *index.shape, *x.shape[dim + 1 :]])


@operation
def scatter_(target, dim, index, source, *, reduce=None):
    _, (positions, values) = common_corner([index, source])
    if positions.size < index.values.size and np.any(index.values >= target.valid[dim]):
        raise NoOpinion("whether an index that is not used is checked")
    check_indices(positions, target, dim)
    if target.valid != target.shape:
        raise NoOpinion("a scatter into a tensor that is partly valid")
    where_to = list(np.indices(positions.shape))
    where_to[dim], result = positions, target.values.copy()
    if reduce is None:
        result[tuple(axis.ravel() for axis in where_to)] = converted(values, target.dtype).ravel()  # The last wins.
    else:
        if target.dtype in FLOATS:
            bound = finite_magnitudes(result).max(initial=0) + finite_magnitudes(values).sum(dim)
            require_exact_sums(bound, min(grain(result), grain(values)))
        np.add.at(result, tuple(where_to), values)
    target.write(..., result)


@operation
def index_add_(target, dim, index, source):
    check_indices(index.values, target, dim)
    along = [index.shape[0] if axis == dim else 1 for axis in range(len(target.shape))]
    spread = index.derive(index.values.reshape([-1 if axis == dim else 1 for axis in range(len(along))]), along)
    scatter_(target, dim, broadcast(spread, source.shape), source, reduce="add")


@operation
def index_add(source, dim, index, addend):
    target = source.derive(source.values)
    index_add_(target, dim, index, addend)
    return target


@operation
def index_put_(target, indices, values, accumulate):
    put(target, indices, values, accumulate)


# Control flow.


class Index(int):
    """A loop index, which knows whether it is the first or the last."""


@operation
def loop(*bounds, **_hints):
    steps = range(*bounds)
    for step in steps:
        Run.spend([100])
        index = Index(step)
        index.is_first, index.is_last = step == steps[0], step == steps[-1]
        yield index


@operation
def loop_unroll(stop, *, unroll_list):
    start = 0
    for group in sorted({1, *unroll_list}, reverse=True):
        while start + group <= stop:
            Run.spend([100])
            yield start, group
            start += group


class CheckFailed(Exception):
    pass


@operation
def check(condition, _message):
    if not (condition.values.all() if isinstance(condition, Tensor) else condition):
        raise CheckFailed


NAMES.update(is_loop_begin=lambda index: index.is_first, is_loop_end=lambda index: index.is_last, cond=bool)
