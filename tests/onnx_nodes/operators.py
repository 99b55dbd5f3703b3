"""ONNX operators written in the language. Inputs come by position and attributes by keyword.

An input whose parameter is named in CONSTANT_INPUTS arrives as a Python number or list, and any other as a tensor.
A parameter named `outputs` gets the dtypes of the node's outputs.
"""

import functools
import math
import operator

from onnx import TensorProto

import pypto

CONSTANT_INPUTS = {"axis", "axes", "shape", "pads", "fill", "starts", "ends", "steps", "k", "split", "depth", "repeats"}
CONSTANT_INPUTS |= {"start", "limit", "delta"}

EIGHT_BIT_FLOATS = {
    TensorProto.FLOAT8E4M3FN: pypto.DT_FP8E4M3,
    TensorProto.FLOAT8E5M2: pypto.DT_FP8E5M2,
    TensorProto.FLOAT8E8M0: pypto.DT_FP8E8M0,
}
FLOATS = EIGHT_BIT_FLOATS | {
    TensorProto.FLOAT16: pypto.DT_FP16,
    TensorProto.BFLOAT16: pypto.DT_BF16,
    TensorProto.FLOAT: pypto.DT_FP32,
    TensorProto.DOUBLE: pypto.DT_DOUBLE,
}
OTHERS = ["BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"]
DTYPES = FLOATS | {getattr(TensorProto, name): getattr(pypto, f"DT_{name}") for name in OTHERS}

OPERATORS = {}


def define(function):
    OPERATORS[function.__name__] = function
    return function


def plain(function):
    return lambda *tensors: function(*tensors)


def folding(function):
    return lambda *tensors: functools.reduce(function, tensors)


SAME_NAME = "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsNaN Log Log1p Mul Neg"
SAME_NAME += " Reciprocal Relu Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh Where"
OTHER_NAME = {"And": "logical_and", "Or": "logical_or", "Xor": "logical_xor", "Not": "logical_not", "Identity": "clone"}
OTHER_NAME |= {"Equal": "eq", "Greater": "gt", "GreaterOrEqual": "ge", "Less": "lt", "LessOrEqual": "le"}
OTHER_NAME |= {f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ["And", "Or", "Xor", "Not"]}
for name, ours in ({name: name.lower() for name in SAME_NAME.split()} | OTHER_NAME).items():
    OPERATORS[name] = plain(getattr(pypto, ours))


def softplus(x):
    return pypto.relu(x) + pypto.log1p(pypto.exp(-pypto.abs(x)))


def hard_sigmoid(x, alpha=0.2, beta=0.5):
    return pypto.clip(x * alpha + beta, 0.0, 1.0)


def elu(x, alpha=1.0):
    return pypto.where(x > 0, x, pypto.expm1(x) * alpha)


OPERATORS.update(
    Max=folding(pypto.maximum),
    Min=folding(pypto.minimum),
    Sum=folding(operator.add),
    Mean=lambda *tensors: functools.reduce(operator.add, tensors) / len(tensors),
    Round=lambda x: pypto.round(x, 0),
    Pow=lambda x, y: pypto.cast(pypto.pow(x, y), x.dtype),
    Mod=lambda x, y, fmod=0: pypto.fmod(x, y) if fmod else pypto.remainder(x, y),
    Clip=lambda x, low=None, high=None: pypto.clip(x, low, high),
    LeakyRelu=lambda x, alpha=0.01: pypto.lrelu(x, alpha),
    PRelu=lambda x, slope: pypto.where(x < 0, x * slope, x),
    ThresholdedRelu=lambda x, alpha=1.0: pypto.where(x > alpha, x, 0.0),
    Elu=elu,
    Celu=lambda x, alpha=1.0: elu(x / alpha) * alpha,
    Selu=lambda x, alpha=1.6732631921768188, gamma=1.0507010221481323: elu(x, alpha) * gamma,
    HardSigmoid=hard_sigmoid,
    HardSwish=lambda x: x * hard_sigmoid(x, 1 / 6),
    Softplus=softplus,
    Softsign=lambda x: x / (pypto.abs(x) + 1),
    Mish=lambda x: x * pypto.tanh(softplus(x)),
    Swish=lambda x, alpha=1.0: x * pypto.sigmoid(x * alpha),
    Gelu=lambda x, approximate="none": pypto.gelu(x, approximate=approximate),
    Shrink=lambda x, bias=0.0, lambd=0.5: pypto.where(pypto.abs(x) > lambd, x - pypto.sign(x) * bias, 0.0),
    BitCast=lambda x, to: pypto.view(x, dtype=DTYPES[to]),
)


@define
def Div(x, y):
    return x / y if x.dtype in FLOATS.values() else pypto.floor_div(x - pypto.fmod(x, y), y)


@define
def BitShift(x, count, direction):
    return (pypto.bitwise_left_shift if direction == "LEFT" else pypto.bitwise_right_shift)(x, count)


@define
def IsInf(x, detect_negative=1, detect_positive=1):
    return pypto.eq(pypto.abs(x), math.inf) & pypto.where(x < 0, bool(detect_negative), bool(detect_positive))


def converted(x, dtype, saturate, rounding=pypto.CastMode.CAST_NONE):
    clamps = saturate and dtype in EIGHT_BIT_FLOATS.values()
    return pypto.cast(x, dtype, rounding, pypto.SaturationMode.ON if clamps else pypto.SaturationMode.OFF)


@define
def Cast(x, to, saturate=1, round_mode="up"):
    if DTYPES[to] != pypto.DT_FP8E8M0:
        return converted(x, DTYPES[to], saturate)
    modes = {"up": pypto.CastMode.CAST_CEIL, "down": pypto.CastMode.CAST_FLOOR, "nearest": pypto.CastMode.CAST_ROUND}
    return converted(x, DTYPES[to], saturate, modes[round_mode])


@define
def CastLike(x, like, saturate=1):
    return converted(x, like.dtype, saturate)


# Reductions and scans.


def reduction(function):
    def reduce(x, axes=None, keepdims=1, noop_with_empty_axes=0):
        if not axes and noop_with_empty_axes:
            return function(pypto.unsqueeze(x, 0), [0], False)
        return function(x, axes or list(range(x.dim)), bool(keepdims))

    return reduce


def log_sum_exp(x, dims, keepdim):
    row_max = pypto.amax(x, dims, True)
    row_max = pypto.where(pypto.isfinite(row_max), row_max, 0.0)
    return pypto.sum(pypto.log(pypto.sum(pypto.exp(x - row_max), dims, True)) + row_max, dims, keepdim)


REDUCTIONS = {
    "Sum": pypto.sum,
    "Prod": pypto.prod,
    "Max": pypto.amax,
    "Min": pypto.amin,
    "Mean": pypto.mean,
    "L1": lambda x, *how: pypto.sum(pypto.abs(x), *how),
    "L2": lambda x, *how: pypto.sqrt(pypto.sum(x * x, *how)),
    "SumSquare": lambda x, *how: pypto.sum(x * x, *how),
    "LogSum": lambda x, *how: pypto.log(pypto.sum(x, *how)),
    "LogSumExp": log_sum_exp,
}
OPERATORS.update({f"Reduce{name}": reduction(function) for name, function in REDUCTIONS.items()})


def position_of_best(function):
    def find(x, axis=0, keepdims=1, select_last_index=0):
        position = function(pypto.flip(x, [axis]) if select_last_index else x, axis, bool(keepdims))
        return pypto.cast(x.shape[axis] - 1 - position if select_last_index else position, pypto.DT_INT64)

    return find


def running(function, identity):
    def scan(x, axis, exclusive=0, reverse=0):
        line = pypto.transpose(pypto.flip(x, [axis]) if reverse else x, axis, -1)
        line = pypto.pad(line, [1, 0], value=identity)[..., :-1] if exclusive else line
        result = pypto.transpose(pypto.cast(function(line, -1), x.dtype), axis, -1)
        return pypto.flip(result, [axis]) if reverse else result

    return scan


def spatial_dims(x):
    return list(range(2, x.dim))


OPERATORS.update(
    ArgMax=position_of_best(pypto.argmax),
    ArgMin=position_of_best(pypto.argmin),
    CumSum=running(pypto.cumsum, 0),
    CumProd=running(pypto.cumprod, 1),
    Softmax=lambda x, axis=-1: pypto.softmax(x, axis),
    GlobalAveragePool=lambda x: pypto.mean(x, spatial_dims(x), True),
    GlobalMaxPool=lambda x: pypto.amax(x, spatial_dims(x), True),
)


@define
def LogSoftmax(x, axis=-1):
    shifted = x - pypto.amax(x, axis, True)
    # Leaving one largest term out of the sum keeps a log-probability near zero accurate.
    others = pypto.where(Hardmax(x, axis) > 0, 0.0, pypto.exp(shifted))
    return shifted - pypto.log1p(pypto.sum(others, axis, True))


@define
def Hardmax(x, axis=-1):
    hot = pypto.one_hot(pypto.argmax(pypto.transpose(x, axis, -1), -1), x.shape[axis])
    return pypto.cast(pypto.transpose(hot, axis, -1), x.dtype)


@define
def TopK(x, k, axis=-1, largest=1, sorted=1):
    values, positions = pypto.topk(x, k[0], axis, bool(largest))
    return values, pypto.cast(positions, pypto.DT_INT64)


# Norms and matmuls.


def standardised(x, dims, epsilon):
    mean = pypto.mean(x, dims, True)
    scale = pypto.rsqrt(pypto.var(x, dims, correction=0, keepdim=True) + epsilon)
    return (x - mean) * scale, mean, scale


def along(vector, axis, like):
    """A vector laid along one axis of `like`. A scalar stays one."""
    return pypto.reshape(vector, [-1] + [1] * (like.dim - 1 - axis % like.dim)) if vector.dim == 1 else vector


@define
def LayerNormalization(x, gain, bias, axis=-1, epsilon=1e-5):
    normal, mean, scale = standardised(x, list(range(x.dim))[axis:], epsilon)
    return normal * gain + bias, mean, scale


@define
def RMSNormalization(x, gain, axis=-1, epsilon=1e-5):
    rows = pypto.reshape(x, [*x.shape[:axis], -1])
    return pypto.reshape(pypto.rms_norm(rows, pypto.reshape(gain, [-1]), epsilon), x.shape)


@define
def InstanceNormalization(x, gain, bias, epsilon=1e-5):
    return standardised(x, spatial_dims(x), epsilon)[0] * along(gain, 1, x) + along(bias, 1, x)


@define
def GroupNormalization(x, gain, bias, num_groups, epsilon=1e-5):
    groups = standardised(pypto.reshape(x, [x.shape[0], num_groups, -1]), [2], epsilon)[0]
    return pypto.reshape(groups, x.shape) * along(gain, 1, x) + along(bias, 1, x)


@define
def MatMul(a, b):
    return pypto.matmul(a, b, a.dtype)


def centred(x, zero):
    return pypto.cast(x, pypto.DT_INT32) - (0 if zero is None else pypto.cast(zero, pypto.DT_INT32))


@define
def MatMulInteger(a, b, a_zero, b_zero):
    return pypto.matmul(centred(a, a_zero), centred(b, b_zero), pypto.DT_INT32)


@define
def Gemm(a, b, c=None, alpha=1.0, beta=1.0, transA=0, transB=0):
    product = pypto.matmul(a, b, a.dtype, a_trans=bool(transA), b_trans=bool(transB)) * alpha
    return pypto.cast(product if c is None or beta == 0 else product + c * beta, a.dtype)


@define
def Conv(x, weight, kernel_shape, strides=(1, 1), pads=(0, 0, 0, 0), auto_pad="NOTSET"):
    amounts = [pads[0], pads[2], pads[1], pads[3]]
    if auto_pad == "SAME_LOWER":
        totals = [window - 1 - (size - 1) % step for size, window, step in zip(x.shape[2:], kernel_shape, strides)]
        amounts = [amount for total in totals for amount in (total - total // 2, total // 2)]
    return pypto.conv(x, weight, x.dtype, list(strides), amounts, [1, 1])


def spread_factors(factors, x, axis, block_size):
    if block_size:
        return pypto.index_select(factors, axis, pypto.arange(x.shape[axis]) // block_size)
    return along(factors, axis, x) if math.prod(factors.shape) > 1 else pypto.reshape(factors, [])


@define
def QuantizeLinear(x, scale, zero=None, axis=1, block_size=0, output_dtype=2):
    dtype = DTYPES[output_dtype] if zero is None else zero.dtype
    scaled = x / spread_factors(scale, x, axis, block_size)
    if dtype not in FLOATS.values():
        scaled = pypto.round(scaled, 0)
    if zero is not None:
        scaled = scaled + pypto.cast(spread_factors(zero, x, axis, block_size), x.dtype)
    return pypto.cast(scaled, dtype, satmode=pypto.SaturationMode.ON)


@define
def DequantizeLinear(x, scale, zero=None, axis=1, block_size=0):
    levels = pypto.cast(x, pypto.DT_FP32)
    if zero is not None:
        levels = levels - pypto.cast(spread_factors(zero, x, axis, block_size), pypto.DT_FP32)
    return pypto.cast(levels * spread_factors(scale, x, axis, block_size), scale.dtype)


# Moving elements.


def from_the_start(index, size):
    return pypto.where(index < 0, index + size, index)


OPERATORS.update(
    Concat=lambda *tensors, axis: pypto.concat(list(tensors), axis),
    Transpose=lambda x, perm=None: pypto.permute(x, perm or list(range(x.dim))[::-1]),
    Flatten=lambda x, axis=1: pypto.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])]),
    Squeeze=lambda x, axes: pypto.squeeze(x, axes[0]),
    Unsqueeze=lambda x, axes: functools.reduce(pypto.unsqueeze, sorted(axes), x),
    Expand=lambda x, shape: x * pypto.ones(shape, dtype=x.dtype),
    Trilu=lambda x, k=0, upper=1: (pypto.triu if upper else pypto.tril)(x, k),
    Gather=lambda x, index, axis=0: pypto.index_select(x, axis, from_the_start(index, x.shape[axis])),
    GatherElements=lambda x, index, axis=0: pypto.gather(x, axis, from_the_start(index, x.shape[axis])),
    Range=lambda start, limit, delta, *, outputs: pypto.arange(start, limit, delta, dtype=outputs[0]),
)


@define
def Reshape(x, shape, allowzero=0):
    return pypto.reshape(x, [size if size or allowzero else x.shape[dim] for dim, size in enumerate(shape)])


@define
def Tile(x, repeats):
    for dim, count in enumerate(repeats):
        x = pypto.concat([x] * count, dim)
    return x


@define
def Slice(x, starts, ends, axes=None, steps=None):
    items = [slice(None)] * x.dim
    for dim, *bounds in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts)):
        start, stop, step = slice(*bounds).indices(x.shape[dim])  # A slice here may overhang; one in ONNX stops.
        items[dim] = slice(start, None if stop < 0 else stop, step)
    return x[tuple(items)]


@define
def Split(x, split=None, axis=0, num_outputs=None, *, outputs):
    size = -(-x.shape[axis] // len(outputs))
    sizes = split or [min(size, x.shape[axis] - part * size) for part in range(len(outputs))]
    return [Slice(x, [sum(sizes[:part])], [sum(sizes[: part + 1])], [axis]) for part in range(len(outputs))]


@define
def Pad(x, pads, fill=None, axes=None, mode="constant"):
    amounts = [(0, 0)] * x.dim
    for dim, before, after in zip(axes or range(x.dim), pads, pads[len(pads) // 2 :]):
        amounts[dim] = before, after
    added = [max(amount, 0) for pair in reversed(amounts) for amount in pair]

    def cropped(x):
        return x[tuple(slice(max(-before, 0), size + min(after, 0)) for (before, after), size in zip(amounts, x.shape))]

    if mode == "constant":
        return cropped(pypto.pad(x, added, value=fill or 0))
    return pypto.pad(cropped(x), added, {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


@define
def DepthToSpace(x, blocksize, mode="DCR"):
    (batch, channels, height, width), size = x.shape, blocksize
    split, order = ([size, size, -1], [0, 3, 4, 1, 5, 2]) if mode == "DCR" else ([-1, size, size], [0, 1, 4, 2, 5, 3])
    blocks = pypto.permute(pypto.reshape(x, [batch, *split, height, width]), order)
    return pypto.reshape(blocks, [batch, channels // size**2, height * size, width * size])


@define
def SpaceToDepth(x, blocksize, mode="DCR"):
    (batch, channels, height, width), size = x.shape, blocksize
    blocks = pypto.reshape(x, [batch, channels, height // size, size, width // size, size])
    moved = pypto.permute(blocks, [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return pypto.reshape(moved, [batch, -1, height // size, width // size])


@define
def OneHot(index, depth, values, axis=-1):
    depth = int(depth)
    hot = pypto.eq(pypto.unsqueeze(from_the_start(pypto.cast(index, pypto.DT_INT64), depth), -1), pypto.arange(depth))
    order = list(range(index.dim))
    order.insert(axis % hot.dim, index.dim)
    return pypto.where(pypto.permute(hot, order), values[1:2], values[0:1])


@define
def ScatterElements(x, index, updates, axis=0, reduction="none"):
    combine = {"none": None, "add": "add", "mul": "multiply"}[reduction]
    return pypto.scatter(x, axis, from_the_start(index, x.shape[axis]), updates, reduce=combine)
