"""Tensor expressions. Each function makes one from what is in scope, or raises DoesNotFit.

All but `inexact` have a single right result on the small numbers that arguments hold, so they can be compared bit for
bit. None shows the sign of a zero, which a target is free to choose in a maximum or a sum.
"""

import itertools

from exact_formats import ROUNDINGS

from .model.language import UNARY_ROUGH
from .model.numbers import FLOATS, INTEGERS, STORAGE
from .program import as_list, follows_from_sizes
from .writer import Value, replaced, require


def number(w, ranked=False):
    value = w.tensor(lambda value: value.rank > 0 or not ranked)
    return w.as_dtype(value, w.pick(["FP32", "INT32"])) if value.dtype == "BOOL" else value


def ranked(w, least=1):
    return w.tensor(lambda value: value.rank >= least)


def joined(text, *operands, dtype=None):
    """The result of an elementwise operation."""
    tensors = [operand for operand in operands if isinstance(operand, Value)]
    columns = itertools.zip_longest(*(reversed(value.shape) for value in tensors), fillvalue=1)
    dims = [set(column) - {1} or {1} for column in columns]
    require(all(len(options) == 1 for options in dims))
    shape = tuple(options.pop() for options in reversed(dims))
    return Value(text, shape, dtype or tensors[0].dtype, all(value.whole for value in tensors))


def constant(w, dtype):
    if w.chance(0.2):
        return f"({w.scalar(1)} % 5)"
    return w.pick([0, 1, 2, 3, 0.5, -1.0, -2.25, "gain"] if dtype in FLOATS else [0, 1, 2, 3, 7])


def second(w, value):
    return constant(w, value.dtype) if w.chance(0.3) else w.broadcastable(value)


def unary(w):
    x = number(w)
    forms = ["(-{})", "pypto.abs({})", "pypto.relu({})", "cloned({})", "({0} * {0})", "pypto.clip({}, 1, 3)"]
    if x.dtype in FLOATS:
        forms += ["pypto.floor({})", "pypto.ceil({} / 2)", "pypto.trunc({} * 0.75)", "pypto.round({} / 2, 0)"]
    else:
        forms += ["pypto.bitwise_not({})"]
    return x.like(w.pick(forms).format(x))


def binary(w):
    x = number(w)
    y, dtype = second(w, x), x.dtype
    if w.chance(0.08) and dtype != "DOUBLE":
        y, dtype = w.broadcastable(x, "FP32"), "FP32"
    form = w.pick(["({} + {})", "({} - {})", "({} * {})"] * 3 + ["pypto.maximum({}, {})", "pypto.minimum({}, {})"])
    return joined(form.format(*w.random.sample([x, y], 2)), x, y, dtype=dtype)


def division(w):
    x = number(w)
    y = w.broadcastable(x)
    divisor = w.pick([2, 3, f"pypto.clip({y}, 1, 5)"] + ([] if x.dtype[0] == "U" else [-3, f"pypto.clip({y}, -4, -1)"]))
    text = f"pypto.{w.pick(['floor_div', 'remainder', 'fmod'])}({x}, {divisor})"
    return joined(text, x, y) if isinstance(divisor, str) else x.like(text)


def bitwise(w):
    x = w.tensor()
    x = x if x.dtype in INTEGERS else w.as_dtype(x, w.pick(INTEGERS))
    y = w.broadcastable(x)
    shifts = [f"pypto.bitwise_{side}_shift({{}}, {{}} & 3)" for side in ("left", "right")]
    return joined(w.pick(["({} & {})", "({} | {})", "({} ^ {})", "pypto.gcd({}, {})", *shifts]).format(x, y), x, y)


def mask(w, x):
    y = second(w, x)
    form = w.pick(["({} < {})", "({} <= {})", "({} > {})", "({} >= {})", "pypto.eq({}, {})", "pypto.ne({}, {})"])
    result = joined(form.format(x, y), x, y, dtype="BOOL")
    if w.chance(0.25):
        extras = [f"({{}} & ({x} < 3))", f"({{}} ^ ({x} > 1))", f"({{}} | pypto.isnan({x}))", "pypto.logical_not({})"]
        result = result.like(w.pick(extras).format(result))
    return result


def comparison(w):
    return mask(w, number(w))


def selection(w):
    x = number(w)
    condition, y = mask(w, x) if w.chance(0.7) else w.broadcastable(x, "BOOL"), second(w, x)
    return joined("pypto.where({}, {}, {})".format(condition, *w.random.sample([x, y], 2)), x, y, condition)


def cast(w):
    x, dtype, options = w.tensor(), w.dtype() if w.chance(0.5) else w.pick(list(STORAGE)), ""
    require(dtype != x.dtype)
    if x.dtype in FLOATS and dtype not in ("FP32", "DOUBLE", "BOOL") and w.chance(0.5):
        options = f", pypto.CastMode.CAST_{w.pick(ROUNDINGS)}, pypto.SaturationMode.{w.pick(['ON', 'OFF'])}"
        x = x.like(f"{x} * {w.pick([0.25, 1.125, 67])}")
    return x.like(f"pypto.cast({x}, pypto.DT_{dtype}{options})", dtype=dtype)


def bitcast(w):
    source, dtype = w.pick([("INT32", "UINT32"), ("UINT8", "INT8"), ("FP32", "INT32"), ("BF16", "INT16")])
    x = w.parameter(ranked(w).shape, source, "indices", 9)
    return x.like(f"pypto.view({x}, dtype=pypto.DT_{dtype})", dtype=dtype)


def creation(w):
    dim = w.dim()
    if w.chance(0.5):
        return Value(f"pypto.arange({dim})", (dim,), "INT32", True)
    return w.exactly(w.shape(), w.dtype())


def factors(x):
    """Values whose product is exact, and changes with almost any of them."""
    if x.dtype in FLOATS:
        return x.like(f"(pypto.cast({x} > 0, pypto.DT_FP32) * 2 - 1)", dtype="FP32")
    return x.like(f"({x} | 1)")


def reduction(w):
    x, keepdim = number(w, ranked=True), w.chance(0.65)
    name = w.weighted({"sum": 6, "amax": 3, "amin": 1.5, "prod": 1, "argmax": 1, "argmin": 0.5})
    x, axes = factors(x) if name == "prod" else x, [w.axis(x)]
    if not name.startswith("arg") and x.rank > 1 and w.chance(0.25):
        axes = sorted(w.random.sample(range(x.rank), w.random.randint(2, x.rank)))
    shape = [1 if axis in axes else dim for axis, dim in enumerate(x.shape) if keepdim or axis not in axes]
    text = f"pypto.{name}({x}, {axes if len(axes) > 1 else axes[0]}, keepdim={keepdim})"
    widens = name in ("sum", "prod") and x.dtype not in FLOATS
    wide = x.dtype if x.dtype == "UINT64" or not widens else "INT64"
    result = x.like(text, shape, dtype="INT32" if name.startswith("arg") else wide)
    if widens and w.chance(0.6):
        result = result.like(f"pypto.cast({result}, pypto.DT_{x.dtype})", dtype=x.dtype)
    if keepdim and result.dtype == x.dtype and w.chance(0.4):
        return x.like(f"({x} {w.pick('-+*')} {result})")
    return result


def scan(w):
    x, name = number(w, ranked=True), w.pick(["cumsum", "cumsum", "cumprod"])
    x = w.as_dtype(x, "INT32") if x.dtype[0] == "U" else x
    x = factors(x) if name == "cumprod" else x
    return x.like(f"pypto.{name}({x}, {w.axis(x)})", dtype=x.dtype if x.dtype in FLOATS else "INT64")


def sorting(w):
    x = number(w, ranked=True)
    axis, descending = w.axis(x), w.chance(0.5)
    if isinstance(x.shape[axis], int) and w.chance(0.6):
        count, part = w.random.randint(1, min(x.shape[axis], 20)), w.pick([0, 1])
        text = f"pypto.topk({x}, {count}, {axis}, {descending})[{part}]"
        return x.like(text, replaced(x.shape, axis, count), dtype=[x.dtype, "INT32"][part])
    return x.like(f"pypto.argsort({x}, {axis}, {descending})", dtype="INT32")


def matmul(w):
    x = ranked(w, 2)
    x = x if x.dtype in [*FLOATS, "INT8"] else w.as_dtype(x, w.pick(["FP32", "INT8"]))
    a_trans, b_trans, on_left = w.chance(0.2), w.chance(0.4), w.chance(0.8)
    batch, flip = x.shape[:-2], lambda dims, flag: tuple(dims[::-1] if flag else dims)
    other_batch = tuple(1 if w.chance(0.3) else dim for dim in batch)
    other = w.pick(["BF16", "FP16", "FP8E4M3"]) if x.dtype == "FP32" and w.chance(0.15) else x.dtype
    if on_left:
        (rows, depth), columns = flip(x.shape[-2:], a_trans), w.dim()
        a, b = x, w.exactly(other_batch + flip([depth, columns], b_trans), other)
    else:
        (depth, columns), rows = flip(x.shape[-2:], b_trans), w.dim()
        a, b = w.exactly(other_batch + flip([rows, depth], a_trans), other), x
    w.check_size([*batch, rows, columns, depth // 8 + 1 if isinstance(depth, int) else 1])
    dtype = {"INT8": "INT32", "DOUBLE": "DOUBLE"}.get(x.dtype, "FP32")
    dtype = x.dtype if x.dtype in ("BF16", "FP16") and w.chance(0.4) else dtype
    text = f"pypto.matmul({a}, {b}, pypto.DT_{dtype}{', a_trans=True' * a_trans}{', b_trans=True' * b_trans})"
    return Value(text, (*batch, rows, columns), dtype, a.whole and b.whole)


def packed_matmul(w):
    """Any words are a packed matrix, and with integer scales its products are exact."""
    x = ranked(w, 2)
    require(isinstance(x.shape[-1], int) and x.shape[-1] <= 300)
    blocks, bits, spare_rows = -(-x.shape[-1] // 32), w.random.randint(1, 8), w.pick([0, 0, 3])
    words = w.parameter([w.pick([1, 2, 3]), blocks, 16 * bits + 4], "INT32")
    shape = (*x.shape[:-1], 16 * words.shape[0] - spare_rows)
    w.check_size([*shape, blocks * 4])
    weight = f"packed({words}{w.pick(['', ' * 16909061'])}, {bits}, {spare_rows}, {-x.shape[-1] % 32})"
    left, whole = w.as_dtype(x, "FP32"), x.whole
    if w.chance(0.7):
        scale = w.exactly((*x.shape[:-1], blocks), "FP32")
        left, whole = f"pypto.Quantized({w.as_dtype(x, 'INT8')}, {scale}, group_size=32)", whole and scale.whole
    return Value(f"pypto.matmul({left}, {weight}, pypto.DT_FP32, b_trans=True)", shape, "FP32", whole)


def view(w):
    x = ranked(w)
    tiles = [loop.tile for loop in w.loops if loop.tile]
    return w.window(x, [dim if w.chance(0.5) else w.pick([w.dim(), *tiles]) for dim in x.shape])


def subscript(w):
    x, items, shape = ranked(w), [], []
    whole = x.whole
    for axis, dim in enumerate(x.shape):
        kind = w.weighted(
            {"all": 5, "index": 2 * (x.whole and x.rank > 1), "part": 2, "tail": 1, "step": 1, "back": 0.5}
        )
        if kind == "index" and (shape or axis < x.rank - 1):
            items.append(w.position(dim))
        elif kind == "part":
            start, size, whole = w.offset(dim), w.pick([1, 2, 3, 4, 8, 17]), False
            items.append(f"{start}:{start} + {size}")
            shape.append(size)
        elif kind in ("tail", "step") and dim != 1:
            start, step = (1, 1) if kind == "tail" else (w.pick([0, 1]), w.pick([2, 3]))
            items.append(f"{start}::{step}")
            shape.append(
                len(range(start, dim, step))
                if isinstance(dim, int)
                else f"(({dim} + {step - 1 - start}) // {step})"
                if start < step
                else f"max({dim} - 1, 0)"
            )
        else:
            items.append("::-1" if kind == "back" and x.whole else ":")
            shape.append(dim)
    return x.like(f"{x}{as_list(items)}", shape, whole=whole, kind="view")


def permutation(w):
    x = ranked(w, 2)
    order = w.random.sample(range(x.rank), x.rank)
    if w.chance(0.5):
        first, last = order[:2]
        order = [{first: last, last: first}.get(axis, axis) for axis in range(x.rank)]
        return x.like(f"pypto.transpose({x}, {first}, {last})", [x.shape[axis] for axis in order], kind="view")
    return x.like(f"pypto.permute({x}, {order})", [x.shape[axis] for axis in order], kind="view")


def expansion(w):
    x = w.tensor()
    axis = w.random.randint(0, x.rank)
    x = x.like(f"pypto.unsqueeze({x}, {axis})", [*x.shape[:axis], 1, *x.shape[axis:]], kind="view")
    shape = replaced(x.shape, axis, w.dim())
    return x.like(f"pypto.expand_clone({x}, {as_list(shape)})", shape) if w.chance(0.6) else x


def times(a, b):
    return a * b if isinstance(a, int) and isinstance(b, int) else b if a == 1 else a if b == 1 else f"({a} * {b})"


def regrouped(w, shape):
    """Another shape with as many elements."""
    shape = tuple(shape)
    for _ in range(w.pick([1, 1, 2])):
        axis = w.random.randrange(len(shape))
        dim, following = shape[axis], shape[axis + 1 : axis + 2]
        divisors = [part for part in range(2, 17) if isinstance(dim, int) and dim % part == 0]
        if following and w.chance(0.7):
            middle = [times(dim, *following)] if w.chance(0.7) else [*following, dim]
            shape = (*shape[:axis], *middle, *shape[axis + 2 :])
        else:
            part = w.pick(divisors or [1])
            shape = replaced(shape, axis, *w.random.sample([part, dim // part if part > 1 else dim], 2))
    return shape


def reshape(w):
    x = ranked(w)
    x = w.made_whole(x) if w.chance(0.6) else x
    shape = regrouped(w, x.shape)
    return x.like(f"pypto.reshape({x}, {as_list(shape)})", shape, kind="view")


def plus(a, b):
    return a + b if isinstance(a, int) and isinstance(b, int) else f"({a} + {b})"


def concatenation(w):
    x = ranked(w)
    axis = w.axis(x)
    y = w.exactly(replaced(x.shape, axis, w.dim()), x.dtype)
    shape = replaced(x.shape, axis, plus(x.shape[axis], y.shape[axis]))
    return x.like(f"pypto.concat([{x}, {y}], {axis})", shape, whole=x.whole and y.whole)


def padding(w):
    x = ranked(w)
    if not x.whole and w.chance(0.7):
        return w.made_whole(x)
    before, after = w.pick([0, 1, 3]), w.pick([1, 2, 9])
    shape = [*x.shape[:-1], plus(x.shape[-1], before + after)]
    return x.like(f"pypto.pad({x}, [{before}, {after}], value=1)", shape)


def rearrangement(w):
    x = ranked(w)
    if x.rank > 1 and w.chance(0.6):
        require(x.dtype != "FP8E8M0")  # It has no zero.
        return x.like(f"pypto.{w.pick(['tril', 'triu'])}({x}, {w.pick([0, 1, -2, w.scalar(1)])})")
    return x.like(f"pypto.flip({x}, [{w.axis(x)}])")


def indices(w, shape, bound):
    """A tensor of positions below `bound`."""
    if w.chance(0.7) and all(map(follows_from_sizes, [*shape, bound])):
        return w.parameter(shape, w.pick(["INT32", "INT64"]), "indices", bound)
    source = w.exactly(shape, "INT32")
    return source.like(f"pypto.remainder({source}, max({bound}, 1))")


def gathering(w):
    x = w.made_whole(ranked(w))
    axis = w.axis(x)
    shape = replaced(x.shape, axis, w.dim())
    if w.chance(0.5):
        index = indices(w, shape, x.shape[axis])
        return x.like(f"pypto.gather({x}, {axis}, {index})", shape, whole=index.whole)
    index = indices(w, [shape[axis]], x.shape[axis])
    return x.like(f"pypto.index_select({x}, {axis}, {index})", shape, whole=index.whole)


def several_indices(w, x, axes):
    """Positions along those axes, and the shape that they select."""
    shape = tuple(w.dim() for _ in range(w.pick([1, 1, 2])))
    shapes = [shape, *(w.pick([shape, shape, shape[-1:], (1,)]) for _ in axes[1:])]
    w.random.shuffle(shapes)
    others = [dim for axis, dim in enumerate(x.shape) if axis not in axes]
    first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    positions = [w.made_whole(indices(w, each, x.shape[axis])) for each, axis in zip(shapes, axes)]
    return positions, (*others[:first], *shape, *others[first:])


def advanced_subscript(w, x):
    require(x.rank > 1)
    axes = sorted(w.random.sample(range(x.rank), min(w.pick([2, 2, 3]), x.rank)))
    positions, shape = several_indices(w, x, axes)
    return f"{x}{as_list(positions[axes.index(axis)] if axis in axes else ':' for axis in range(x.rank))}", shape


def advanced_indexing(w):
    x = w.made_whole(w.tensor(lambda value: value.rank > 1))
    return x.like(*advanced_subscript(w, x))


EXACT = {
    unary: 8,
    binary: 22,
    division: 2,
    bitwise: 2,
    comparison: 1,
    selection: 5,
    cast: 5,
    bitcast: 0.5,
    creation: 2,
    reduction: 14,
    scan: 3,
    sorting: 3,
    matmul: 10,
    packed_matmul: 2,
    view: 7,
    subscript: 7,
    permutation: 5,
    expansion: 3,
    reshape: 5,
    concatenation: 3,
    padding: 3,
    rearrangement: 2,
    gathering: 4,
    advanced_indexing: 4,
}


def inexact(w):
    """An FP32 result with a small relative error, since nothing cancels. It may only be stored."""
    x = w.as_dtype(w.tensor(), "FP32")
    kind = w.weighted({"function": 6, "pair": 2, **dict.fromkeys(["softmax", "shifted", "sum"], 1.5 * bool(x.rank))})
    if kind == "function":
        name = w.pick(list(UNARY_ROUGH))
        operand = f"pypto.abs({x})" if name == "rsqrt" else f"{x} / 4"
        return x.like(f"pypto.{name}({operand})" + w.pick(["", f" * {x}"]) * (name in ("sigmoid", "tanh", "erf")))
    if kind == "pair":
        y = w.broadcastable(x)
        return joined(f"pypto.{w.pick(['pow', 'atan2', 'hypot', 'div'])}(pypto.abs({x}) + 1, pypto.abs({y}))", x, y)
    axis = w.axis(x)
    if kind == "shifted":  # Whether the exponent can be positive decides which routine a target uses.
        near = w.pick([x, x, x, f"pypto.flip({x}, [{w.axis(x)}])", w.exactly(x.shape, "FP32")])
        peak = f"pypto.{w.pick(['amax', 'amax', 'amin'])}({near}, {axis}, keepdim=True)"
        return x.like(f"pypto.exp({x} - {w.pick([peak, f'pypto.maximum({peak}, 1)', f'pypto.minimum({peak}, 1)'])})")
    if kind == "softmax":
        return x.like(f"pypto.softmax({x}, {axis})")
    return x.like(f"pypto.sum(pypto.sigmoid({x}), {axis}, keepdim=True)", replaced(x.shape, axis, 1))
