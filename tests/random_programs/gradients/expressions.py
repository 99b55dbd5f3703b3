"""Expressions of real numbers. Each keeps its operands away from the points where its derivative is infinite."""

from .. import expressions
from ..expressions import joined, plus
from ..program import as_list
from ..writer import replaced, require

DOMAINS = {
    "{}": "sin cos tanh atan asinh erf erfc sigmoid gelu silu softplus",
    "{} / 4": "exp exp2 expm1 sinh cosh",
    "{0} * {0} + 1.5": "sqrt rsqrt cbrt log log2 log10 log1p acosh reciprocal",
    "-0.5 - pypto.abs({})": "cbrt reciprocal",
    "0.8 * pypto.sin({})": "asin acos atanh tan",
}
FUNCTIONS = [f"pypto.{name}({operand})" for operand, names in DOMAINS.items() for name in names.split()]
FUNCTIONS += ["pypto.lrelu({})", "({} ** 3)", "pypto.pow(pypto.tanh({}), 5.0)", "(1.5 ** {})", "pypto.sign({0}) * {0}"]
PAIRS = [
    "({0} / ({1} * {1} + 0.5))",
    "({0} / (-1 - pypto.abs({1})))",
    "pypto.pow(pypto.abs({}) + 0.5, pypto.tanh({}))",
    "pypto.atan2({}, -0.5 - pypto.abs({}))",
    "pypto.atan2(pypto.sigmoid({}) + 0.2, {})",
    "pypto.hypot({}, pypto.abs({}) + 0.5)",
    "pypto.remainder({} * 2, pypto.sigmoid({}) + 0.5)",
    "pypto.fmod({} * 2, pypto.sigmoid({}) + 0.5)",
    "pypto.copysign({}, {})",
    "pypto.cast(pypto.cast({}, pypto.DT_DOUBLE) * {}, pypto.DT_FP32)",
]


def real(w, least_rank=0):
    return w.tensor(lambda value: value.dtype == "FP32" and value.rank >= least_rank)


def function(w):
    x = real(w)
    return x.like(f"({w.pick(FUNCTIONS).format(x)})")


def pair(w):
    x = real(w)
    y = w.broadcastable(x)
    return joined(w.pick(PAIRS).format(*w.random.sample([x, y], 2)), x, y)


def factors(w, x):
    """Near 1, so that a long product keeps its size. Some are exactly zero."""
    near_one = f"1 + pypto.sin({x}) / 4"
    return w.pick([near_one, f"pypto.where({x} > 1.2, 0, {near_one})", f"pypto.relu(pypto.tanh({x}) + 0.8)"])


def statistic(w):
    x = real(w, 1)
    axis = w.axis(x)
    text = w.pick(
        [
            f"pypto.mean({x}, {axis}, keepdim=True)",
            f"pypto.var({x}, {axis}, correction=0, keepdim=True)",
            f"pypto.prod({factors(w, x)}, {axis}, keepdim=True)",
            f"torch.logsumexp({x}, {axis}, keepdim=True)",
        ]
    )
    if w.chance(0.3):
        return x.like(f"({x} {w.pick('-*')} {text})")
    return x.like(text, replaced(x.shape, axis, 1))


def along_an_axis(w):
    x = real(w, 1)
    axis = w.axis(x)
    forms = [
        f"pypto.softmax({x}, {axis})",
        f"pypto.log_softmax({x}, {axis})",
        f"pypto.rms_norm({x}, epsilon=0.1)",
        f"pypto.cumprod({factors(w, x)}, {axis})",
        f"pypto.sort({x}, {axis}, descending={w.chance(0.5)})[0]",
        f"torch.cummax({w.made_whole(x)}, {axis})[0]",
    ]
    text = w.pick(forms)
    return x.like(text, whole=x.whole or "cummax" in text)


def shifted_exponential(w):
    """Some of these do not depend on the shift, and the others only look as if they did not."""
    x = real(w, 1)
    axis = w.axis(x)
    peak = f"pypto.{w.pick(['amax', 'amax', 'amax', 'amin'])}({x}, {axis}, keepdim=True)"
    power = f"pypto.exp({x} - {peak})"
    total = f"pypto.sum({w.pick([power, power, f'{power} * {power}', f'pypto.exp({x})'])}, {axis}, keepdim=True)"
    forms = [f"{power} / {total}", f"{power} / ({total} + 1)", f"{x} - {peak} - pypto.log({total})", power]
    return x.like(f"({w.pick(forms)})")


def edge_padding(w):
    x = w.made_whole(real(w, 1))
    text = f'pypto.pad({x}, [1, 1], mode="{w.pick(["replicate", "reflect", "circular"])}")'
    return x.like(text, [*x.shape[:-1], plus(x.shape[-1], 2)])


def combining_scatter(w):
    x = w.made_whole(real(w, 1))
    axis = w.axis(x)
    shape = replaced(x.shape, axis, w.dim())
    index, source = w.made_whole(expressions.indices(w, shape, x.shape[axis])), w.made_whole(w.exactly(shape, "FP32"))
    if w.chance(0.4):
        return x.like(f'pypto.scatter({x}, {axis}, {index}, {factors(w, source)}, reduce="multiply")')
    combiner, index = w.pick(["amax", "amin", "mean"]), w.as_dtype(index, "INT64")
    return x.like(f'torch.scatter_reduce({x}, {axis}, {index}, {source}, "{combiner}", include_self={w.chance(0.6)})')


def windows(w):
    """A sum of overlapping windows, as a stencil or a convolution is."""
    x = real(w, 1)
    axis = w.axis(x)
    if x.rank == 3 and isinstance(x.shape[1], int) and x.shape[1] < 10 and w.chance(0.7):
        weight = w.parameter([2, x.shape[1], 3], "FP32")
        text = f"torch.nn.functional.conv1d({w.made_whole(x)}, {weight}, padding=1)"
        return x.like(text, replaced(x.shape, 1, 2), whole=True)
    first, second = (
        f"pypto.view({x}, {as_list(x.shape)}, {as_list(replaced([0] * x.rank, axis, offset))})" for offset in (1, 2)
    )
    return x.like(f"({x} * {first} - {second})", whole=False)


def triangular_solution(w):
    x = w.made_whole(w.tensor(lambda value: value.dtype == "FP32" and value.rank == 2))
    rows = x.shape[0]
    require(w.nominal([rows]) <= 20)
    w.check_size([rows, *x.shape])
    matrix = f"pypto.tanh({w.made_whole(w.exactly((rows, rows), 'FP32'))}) / 4"
    return x.like(f"pypto.solve_triangular({matrix}, {x}, upper={w.chance(0.5)}, unitriangular=True)")


def scaled_by_a_number(w):
    x, source = real(w), real(w, 1)
    number = f"pypto.sum(pypto.sin({source}))"
    return x.like(f"({x} * {w.pick([number, number, f'rules.item({number})'])})")


def detached(w):
    x = real(w)
    y = w.broadcastable(x)
    forms = ["rules.detach({0}) * {1}", "{0} * pypto.sin(rules.detach({0} + {1}))"]
    return joined(f"({w.pick(forms).format(x, y)})", x, y)


def custom_backward(w):
    x, kind = real(w, 1), w.pick(["straight_through", "product", "tanh_and_total"])
    if kind == "product":
        y = w.exactly(x.shape, "FP32")
        return joined(f"rules.product({x}, {y})", x, y)
    if kind == "straight_through":
        return x.like(f"rules.straight_through({x})")
    if w.chance(0.5):
        return x.like(f"pypto.mul(*rules.tanh_and_total({x}))")
    return x.like(f"rules.tanh_and_total({x})[1]", replaced(x.shape, x.rank - 1, 1))


def to_integers(w):
    x = real(w)
    return x.like(f"({x} * pypto.cast(pypto.cast({x} * 3, pypto.DT_INT32), pypto.DT_FP32))")


TABLE = expressions.EXACT | {
    expressions.bitwise: 0,
    expressions.cast: 0,
    expressions.bitcast: 0,
    expressions.division: 1,
    expressions.creation: 0.5,
    expressions.comparison: 0.5,
    expressions.packed_matmul: 0.6,
    function: 32,
    pair: 10,
    statistic: 5,
    along_an_axis: 7,
    shifted_exponential: 3,
    edge_padding: 1,
    combining_scatter: 4,
    windows: 3,
    triangular_solution: 1,
    scaled_by_a_number: 1.5,
    detached: 3,
    custom_backward: 4,
    to_integers: 0.5,
}
