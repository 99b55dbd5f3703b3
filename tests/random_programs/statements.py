"""Statements: definitions, writes, loops and branches. `generate` makes a whole kernel of them."""

import contextlib

from . import expressions
from .expressions import advanced_subscript, constant, indices, plus, ranked, regrouped, several_indices
from .model.numbers import INTEGERS
from .program import as_list, follows_from_sizes
from .writer import DoesNotFit, Loop, Value, Vocabulary, Writer, replaced, require

ADDS_EXACTLY = ["FP32", "DOUBLE", *INTEGERS]


def definition(w):
    w.define(w.weighted(w.vocabulary.expressions)(w))


def chain(w):
    """Values that feed each other and nothing else, which is what fusion and tiling work on."""
    kinds = [expressions.unary, expressions.binary, expressions.selection, expressions.cast, expressions.reduction]
    for _ in range(w.random.randint(2, 4)):
        w.follow_on()
        w.define(w.weighted(w.vocabulary.expressions | dict.fromkeys(kinds, 25))(w))


def scalar_definition(w):
    if w.chance(0.3):
        x = w.tensor(lambda value: value.dtype in ("INT8", "INT32", "INT64", "BOOL") and value.whole and value.rank)
        w.define_scalar(f"{x}{as_list(map(w.position, x.shape))} % 11")
    else:
        w.define_scalar(w.pick([w.scalar(), "0", f"({w.scalar(1)} if {w.condition()} else {w.scalar(1)})"]))


# Writes.


def write_at(w, target, value, offsets, add=False):
    if add or w.chance(0.3) or not offsets:
        w.line(f"pypto.{'atomic_add' if add else 'assemble'}({value}, {as_list(offsets)}, {target})")
    else:
        w.line(f"{target}{as_list(f'{offset}:' for offset in offsets)} = {value}")


def expose(w, value, role="output"):
    """Stores a value in a new output, at a place that depends on the enclosing loops."""
    dims, offsets, loops = w.along_tiles(value.shape)
    dtype = value.dtype if role == "rough" or w.chance(0.85) else w.pick(["FP32", "BF16"])
    loops = [loop for loop in loops if follows_from_sizes(loop.end) and w.chance(0.8)]
    if loops and dims:
        target = w.parameter([*(loop.end for loop in loops), *dims], dtype, role)
        w.line(f"{target}{as_list([*(loop.index for loop in loops), *(f'{offset}:' for offset in offsets)])} = {value}")
    elif dims == value.shape and dims and not any(offsets) and w.chance(0.6):
        w.line(f"{w.parameter(dims, dtype, role)}[:] = {value}")
    elif role == "output" and value.dtype in ADDS_EXACTLY and w.chance(0.4 if w.loops else 0.05):
        write_at(w, w.parameter(dims, value.dtype, "totals"), value, offsets, add=True)
    else:
        if w.chance(0.2):
            offsets = [f"{offset} + {w.pick([0, 1, 2])}" for offset in offsets]
        write_at(w, w.parameter(dims, dtype, role), value, offsets)


def inexact_output(w):
    expose(w, expressions.inexact(w), "rough")


def writable(w, accept=lambda value: True):
    target = w.tensor(lambda value: value.kind != "view" and value.rank > 0 and accept(value))
    if target.kind == "local":
        w.unused.add(target.text)
    return target


def changed(w, target):
    """A new value for `target`, often made from its old one."""
    value = w.exactly(target.shape, target.dtype, avoid=target)
    if target.dtype == "BOOL":
        return value.like(f"{target} ^ {value}")
    return value.like(w.pick(w.vocabulary.updates[: None if target.rank else -1]).format(target, value))


def whole_write(w):
    target = writable(w)
    if target.dtype != "BOOL" and w.chance(0.4):
        operand = constant(w, target.dtype) if w.chance(0.2) else w.exactly(target.shape, target.dtype, avoid=target)
        w.line(f"{target} {w.pick(['+=', '+=', '-='])} {operand}")
    else:
        w.line(w.pick(["{}[:] = {}", "{}.move({})"]).format(target, changed(w, target)))


def partial_write(w):
    target = writable(w)
    if target.rank > 1 and w.chance(0.35):
        axis = w.axis(target)
        value = w.exactly(replaced(target.shape, axis), target.dtype)
        items = replaced(["0:"] * target.rank, axis, w.position(target.shape[axis]))
        w.line(f"{target}{as_list(items)} = {value}")
        return
    value = w.as_dtype(w.tensor(lambda value: value.rank == target.rank), target.dtype)
    offsets = [w.offset(dim) for dim in target.shape]
    if w.chance(0.15):
        w.line(f"{target}{as_list(f'{offset}::{w.pick([1, 2, 3])}' for offset in offsets)} = {value}")
    else:
        write_at(w, target, value, offsets, add=target.dtype in ADDS_EXACTLY and w.chance(0.2))


def accumulation(w):
    """Adds to a tensor or to a slice of it, often a matmul."""
    target = writable(w, lambda value: value.dtype in ADDS_EXACTLY)
    shape, place = target.shape, target.text
    if target.rank > 1 and w.chance(0.7):
        axis = w.axis(target)
        place += as_list(replaced([":"] * target.rank, axis, w.position(shape[axis])))
        shape = replaced(shape, axis)
    if len(shape) < 2 or target.dtype not in ("FP32", "INT32") or w.chance(0.3):
        w.line(f"{place} += {w.exactly(shape, target.dtype)}")
        return
    k, dtype = w.dim(), "INT8" if target.dtype == "INT32" else "FP32"
    w.check_size([*shape, k // 8 + 1 if isinstance(k, int) else 1])
    a, b = w.exactly((*shape[:-1], k), dtype), w.exactly((*shape[:-2], k, shape[-1]), dtype)
    w.line(f"{place} += pypto.matmul({a}, {b}, pypto.DT_{target.dtype})")


def element_write(w):
    target = writable(w, lambda value: value.dtype in ("INT32", "INT64"))
    w.line(f"{target}{as_list(map(w.position, target.shape))} = {w.scalar()} % 13")


def scattering(w):
    target = writable(w, lambda value: value.whole)
    axis, adds = w.axis(target), target.dtype in ADDS_EXACTLY and w.chance(0.5)
    shape = replaced(target.shape, axis, w.dim())
    source = w.exactly(shape, target.dtype)
    if adds and w.chance(0.5):
        w.line(f"pypto.index_add_({target}, {axis}, {indices(w, [shape[axis]], target.shape[axis])}, {source})")
    else:
        combine = ', reduce="add"' * adds
        w.line(f"pypto.scatter_({target}, {axis}, {indices(w, shape, target.shape[axis])}, {source}{combine})")


def advanced_write(w):
    target = writable(w, lambda value: value.whole and value.rank > 1)
    if target.dtype in ADDS_EXACTLY and w.chance(0.5):
        positions, shape = several_indices(w, target, [0, 1])
        w.line(
            f"pypto.index_put_({target}, {as_list(positions)}, {w.made_whole(w.exactly(shape, target.dtype))}, True)"
        )
    else:
        place, shape = advanced_subscript(w, target)
        w.line(f"{place} = {w.made_whole(w.exactly(shape, target.dtype))}")


def declaration(w):
    like = ranked(w)
    shape = like.shape if w.chance(0.5) else tuple(w.dim() for _ in like.shape)
    target = w.define(Value(f"pypto.tensor({as_list(shape)}, pypto.DT_{like.dtype})", shape, like.dtype, True))
    write_at(w, target, like, [w.offset(dim) for dim in shape])


def aliasing(w):
    root = writable(w, lambda value: value.whole)
    shape = regrouped(w, root.shape)
    w.define(root.like(f"pypto.reshape({root}, {as_list(shape)}, inplace=True)", shape, kind="argument"))


def checking(w):
    if w.chance(0.5):
        w.line(f'pypto.check({w.scalar()} != {w.pick([13, 29, -11])}, "unlucky")')
    else:
        w.line(f'pypto.check(pypto.ne({expressions.number(w)}, 117), "unlucky")')


# Names that carry from one iteration to the next, or out of a branch.


def rebinding(w):
    require(w.depth)
    target = w.tensor(lambda value: value.text.startswith("c"))
    w.unused.add(target.text)
    alike = [v for v in w.tensors if v.text.startswith("c") and v != target and v.like("") == target.like("")]
    if alike and w.chance(0.3):
        other = w.pick(alike)
        w.line(f"{target}, {other} = {other} + 1, {target} * 1")
    else:
        w.line(f"{target} = {changed(w, target)}")


def scalar_rebinding(w):
    require(w.depth)
    name = w.pick(w.scalars)
    w.line(f"{name} = " + w.pick([f"{name} + 1", f"{name} + {w.element(4)}", f"({name} * 3 + {w.scalar(1)}) % 7"]))


def prepare_carried(w, tile=None):
    if w.chance(0.3):
        w.define_scalar(w.pick(["0", "1", w.scalar(1)]))
    if w.chance(0.5):
        like = w.tensor(lambda value: value.dtype != "BOOL")
        shape = replaced(like.shape, 0, tile) if tile and like.rank and w.chance(0.6) else like.shape
        start = Value(f"pypto.full({as_list(shape)}, {w.pick([0, 0, 1])}, pypto.DT_{like.dtype})", shape, like.dtype)
        for _ in range(w.pick([1, 1, 2])):
            w.define(
                like.like(f"{like} + 1", whole=False) if shape == like.shape and w.chance(0.3) else start, w.name("c")
            )


# Control flow.


def body(w, count, outer):
    """Statements, and then stores of the new values that nothing has used."""
    for _ in range(count):
        statement(w)
    for update in [rebinding, scalar_rebinding] if w.depth else []:
        if w.chance(0.7):
            with contextlib.suppress(DoesNotFit):
                update(w)
    for value in list(w.tensors):
        if value not in outer and value.text in w.unused and w.chance(0.95):
            with contextlib.suppress(DoesNotFit):
                expose(w, value)


def nested_body(w, header, loop=None, opening=None):
    outer = list(w.tensors)
    with w.block(header, loop):
        with contextlib.suppress(DoesNotFit):
            opening and opening()
        body(w, w.random.randint(1, 3), outer)


def tile_loop(w):
    """Walks along one dim of a tensor, as kernels written for an NPU do."""
    x = ranked(w)
    axis = w.pick([0, w.axis(x)])
    dim, tile, index = x.shape[axis], w.pick([1, 2, 3, 4, 4, 8, 8, 16, 24, 32, 64]), w.name("i")
    prepare_carried(w, tile)
    style = w.weighted({"steps": 5, "count": 2, "unrolled": 1, "rows": 2 * (x.rank > 1 and x.whole)})
    header = f"for {index} in pypto.loop(0, {dim}, {tile}):"
    if style == "count":
        header, index = f"for {index} in pypto.loop(({dim} + {tile - 1}) // {tile}):", f"({index} * {tile})"
    elif style == "unrolled":
        index, tile = w.name("u"), w.name("g")
        header = f"for {index}, {tile} in pypto.loop_unroll({dim}, unroll_list=[{w.pick([2, 4, 8])}]):"
    elif style == "rows":
        header, tile = f"for {index} in pypto.loop({dim}):", None

    def opening():
        if tile is None:
            row = f"{x}{as_list(replaced([':'] * x.rank, axis, index))}"
            w.define(x.like(row, replaced(x.shape, axis), kind="view"))
            return
        size = plus(tile, 1) if w.chance(0.08) else tile
        offsets = replaced([0] * x.rank, axis, index)
        tile_value = w.define(w.window(x, replaced(x.shape, axis, size), offsets))
        if x.kind != "view" and x.dtype != "BOOL" and w.chance(0.25):
            shifted = replaced(offsets, axis, index + w.pick(["", "", " + 1", f" + {tile}"]))
            write_at(w, x, changed(w, tile_value), shifted)

    nested_body(w, header, Loop(index, dim, tile), opening)


def counted_loop(w):
    prepare_carried(w)
    index, end = w.name("i"), w.dim() if w.chance(0.5) else w.pick([1, 2, 3, 5])
    options = [end, end, f"1, {end}", f"{end} - 1, -1, -1", f"1, {end}, 2", f"min({w.scalar()}, {end})"]
    bounds = w.element(plus(end, 1)) if w.chance(0.2) else w.pick(options)
    nested_body(w, f"for {index} in pypto.loop({bounds}):", Loop(index, end))


def segment_loop(w):
    """Packed sequences: each iteration has rows of its own, whose offsets come from a tensor or are carried."""
    x, count, index, tile = ranked(w), w.dim(), w.name("i"), w.pick([4, 8, 32])
    require(follows_from_sizes(x.shape[0]))
    carried = w.chance(0.4)
    table = w.parameter([plus(count, 1)], "INT32", *(("indices", tile) if carried else ("offsets", x.shape[0])))
    target, start = w.parameter(x.shape, x.dtype, "output"), w.name("start")
    if carried:
        w.line(f"{start} = 0")

    def opening():
        length = f"{table}[{index}]" if carried else f"{table}[{index} + 1] - {start}"
        if carried:
            length = f"min({length}, {x.shape[0]} - {start})"
        else:
            w.line(f"{start} = {table}[{index}]")
        length, shape, offsets = w.define_scalar(length), (tile, *x.shape[1:]), [start] + [0] * (x.rank - 1)
        text = f"pypto.view({x}, {as_list(shape)}, {as_list(offsets)}, valid_shape={as_list([length, *shape[1:]])})"
        rows = w.define(x.like(text, shape, whole=False, kind="view"))
        write_at(w, target, changed(w, rows), offsets)
        if carried:
            w.line(f"{start} = {start} + {length}")

    nested_body(w, f"for {index} in pypto.loop({count}):", Loop(index, count), opening)


def while_loop(w):
    prepare_carried(w)
    counter, index, end = w.name("count"), w.name("w"), w.dim()
    w.line(f"{counter} = {w.pick([0, 0, w.element(2)])}")
    condition = w.pick([f"{counter} < {end}", f"{counter} < {end} and {w.condition()}", "True"])

    def opening():
        if condition == "True":
            with w.block(f"if {counter} >= {end}:"):
                w.line("break")
        w.line(f"{index}, {counter} = {counter}, {counter} + {w.pick([1, 1, 2])}")

    nested_body(w, f"while {condition}:", Loop(index, end), opening)


def reduction_loop(w):
    """Adds up the tiles along one dim of a tensor, in each of the ways that people write it."""
    x = w.tensor(
        lambda value: (
            value.rank > 0 and value.dtype in ("FP32", "INT32", "INT64") and follows_from_sizes(value.shape[0])
        )
    )
    tile, index, rest = w.pick([1, 4, 8, 32, 64]), w.name("i"), x.shape[1:]
    kind = w.weighted({"sum": 3, "amax": 1, "index_add": 2, "matmul": 4 * (x.rank == 2 and x.dtype == "FP32")})
    rows = w.dim() if kind in ("index_add", "matmul") else 1
    ragged = rest and kind != "index_add" and w.chance(0.3)
    shape = (rows, *rest[:-1], w.pick([8, 32])) if ragged else (rows, *rest)
    if follows_from_sizes(rows) and all(map(follows_from_sizes, rest)) and w.chance(0.3):
        total = w.parameter(shape, x.dtype, "totals")
    else:
        total = w.define(
            x.like(f"pypto.full({as_list(shape)}, {w.pick([0, 0, 1])}, pypto.DT_{x.dtype})", shape, whole=False),
            w.name("c"),
        )
    count = w.chance(0.2) and w.define_scalar("0")
    window = f"pypto.view({x}, {as_list([tile, *shape[1:]])}, {as_list([index] + [0] * len(rest))})"
    with w.block(f"for {index} in pypto.loop(0, {x.shape[0]}, {tile}):", Loop(index, x.shape[0], tile)):
        if count:
            w.line(f"{count} = {count} + {w.element(4)}")
        if kind == "index_add":
            positions = f"pypto.view({w.parameter([x.shape[0]], 'INT32', 'indices', rows)}, [{tile}], [{index}])"
            forms = [
                "pypto.index_add_({0}, {1})",
                "{0}[:] = pypto.index_add({0}, {1})",
                "{0} = pypto.index_add({0}, {1})",
            ]
            w.line(w.pick(forms[: 2 if total.kind == "argument" else 3]).format(total, f"0, {positions}, {window}"))
        elif kind == "amax":
            w.line(f"{total}[:] = pypto.maximum({total}, pypto.amax({window}, 0, True))")
        else:
            part = f"pypto.cast(pypto.sum({window}, 0, True), pypto.DT_{x.dtype})"
            if kind == "matmul":
                left = f"pypto.view({w.parameter([rows, x.shape[0]], 'FP32')}, [{rows}, {tile}], [0, {index}])"
                part = (
                    f"pypto.matmul({left}{w.pick(['', '', ' * 2'])}, {window}{w.pick(['', '', ' + 1'])}, pypto.DT_FP32)"
                )
            add_part(w, total, part, index)


def add_part(w, total, part, index):
    if w.chance(0.7):
        forms = ["{0} += {1}", "{0} -= {1}", "{0}[:] = {1} + {0}", "{0} = {0} + {1}"]
        w.line(w.pick(forms[: 3 if total.kind == "argument" else 4]).format(total, part))
        return
    name = w.name("part")
    w.line(f"{name} = {part}")
    for header, value in [(f"if pypto.is_loop_begin({index}):", name), ("else:", f"{total} + {name}")]:
        with w.block(header):
            w.line(f"{total}[:] = {value}")
    if w.chance(0.5):
        with w.block(f"if pypto.is_loop_end({index}):"):
            expose(w, total)


def branch(w):
    if not w.loops:
        prepare_carried(w)
    nested_body(w, f"if {w.condition()}:")
    if w.chance(0.15):
        nested_body(w, f"elif {w.condition()}:")
    if w.chance(0.5):
        nested_body(w, "else:")


def early_exit(w):
    require(w.loops and not w.loops[-1].index.startswith("u"))
    with w.block(f"if {w.condition()}:"):
        w.line(w.pick(["continue", "break"]))


def lasting_definition(w):
    """A name that is first bound in a loop, and used after it."""
    index, trips, name = w.name("i"), w.pick([1, 1, 2, 3]), w.name("v")
    with w.block(f"for {index} in pypto.loop({trips}):", Loop(index, trips)):
        value = w.define(w.weighted(w.vocabulary.expressions)(w), name)
    w.tensors.append(value)


def merged_definition(w):
    """A name that each side of a branch gives a value of its own."""
    first, name = w.weighted(w.vocabulary.expressions)(w), w.name("v")
    second, condition = w.exactly(first.shape, first.dtype), w.condition()
    w.check_size(first.shape)
    for header, value in [(f"if {condition}:", first), ("else:", second)]:
        with w.block(header):
            w.line(f"{name} = pypto.clone({value})")
    w.tensors.append(first.like(name, whole=first.whole and second.whole))
    w.unused.add(name)


SIMPLE = {
    definition: 40,
    chain: 12,
    scalar_definition: 3,
    inexact_output: 5,
    whole_write: 7,
    partial_write: 9,
    accumulation: 6,
    element_write: 2,
    scattering: 3,
    advanced_write: 3,
    declaration: 2,
    aliasing: 2,
    checking: 1,
    rebinding: 4,
    merged_definition: 1.5,
    lasting_definition: 1,
    early_exit: 1,
}
NESTING = {tile_loop: 12, counted_loop: 5, segment_loop: 1.5, while_loop: 4, reduction_loop: 6, branch: 4}
UPDATES = ["{0} + {1}", "{0} + {1}", "{1} - {0}", "pypto.maximum({0}, {1})", "{1} * 2", "pypto.flip({0}, [0]) + {1}"]
EXACT = Vocabulary(expressions.EXACT, SIMPLE, NESTING, UPDATES, most_lines=14)


def statement(w):
    weights = w.vocabulary.nesting.items() if w.depth < 3 else []
    nesting = {kind: weight / (1 + w.depth * (kind is not branch)) for kind, weight in weights}
    for _ in range(20 * (len(w.lines) < w.vocabulary.most_lines)):
        with contextlib.suppress(DoesNotFit):
            return w.weighted(w.vocabulary.simple | nesting)(w)


def write_kernel(w):
    while not w.tensors:
        with contextlib.suppress(DoesNotFit):
            w.parameter(w.shape(), w.dtype())
    body(w, w.random.randint(2, 7), [])
    results = [value for value in w.tensors if value.whole and all(map(follows_from_sizes, value.shape))]
    if w.chance(0.25) or not w.lines:
        w.line(f"return {results[-1]}")
    return w.program()


def generate(seed):
    return write_kernel(Writer(seed, EXACT))
