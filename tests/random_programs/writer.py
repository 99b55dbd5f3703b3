"""The state of a kernel while it is being written, and the choices that every kind of statement makes."""

import contextlib
import dataclasses
import itertools
import math
import random
from dataclasses import dataclass

from .model.numbers import FLOATS, STORAGE
from .program import SIZES, Layout, Parameter, Program, as_list, follows_from_sizes

STATIC_DIMS = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 8, 9, 13, 16, 17, 31, 32, 33, 64, 65, 100, 129, 300, 1024, 2051]
COMMON_DTYPES = ["FP32"] * 8 + ["BF16", "BF16", "FP16", "INT32", "INT32", "INT8", "INT64"]
PREFIXES = {"data": "x", "totals": "total", "output": "out", "rough": "approx", "indices": "at", "offsets": "at"}


class DoesNotFit(Exception):
    """This kind of statement cannot be made from what is in scope."""


def require(condition):
    if not condition:
        raise DoesNotFit


@dataclass(frozen=True)
class Value:
    text: str
    shape: tuple
    dtype: str
    whole: bool = False  # Believed to be wholly valid. If it is not, the model has no opinion of the case.
    kind: str = "local"  # Or "argument"; or "view", which is not to be written.

    def __str__(self):
        return self.text

    @property
    def rank(self):
        return len(self.shape)

    def like(self, text, shape=None, **changes):
        shape = self.shape if shape is None else tuple(shape)
        return dataclasses.replace(self, **{"text": text, "shape": shape, "kind": "local", **changes})


@dataclass(frozen=True)
class Loop:
    index: str  # Never negative.
    end: int | str  # The index stays below it.
    tile: int | str | None = None  # The step, if the loop walks along a dim.


@dataclass(frozen=True)
class Vocabulary:
    """What a kernel is made of. The tables give each kind its weight."""

    expressions: dict
    simple: dict
    nesting: dict
    updates: list  # New values from an old one, {0}, and another of its shape, {1}. The last needs a rank.
    most_lines: int  # No statement is begun after these many: compile time limits how many programs can be run.


def replaced(shape, axis, *dims):
    return (*shape[:axis], *dims, *shape[axis + 1 :])


class Writer:
    most_work = 30_000  # For one statement, over all trips.

    def __init__(self, seed, vocabulary):
        self.random, self.vocabulary = random.Random(seed), vocabulary
        self.lines, self.depth, self.parameters = [], 0, []
        self.tensors, self.scalars, self.loops, self.unused = [], [], [], set()
        self._numbers, self._takes_the_latest = itertools.count(), False
        self.dtypes = [self.pick(COMMON_DTYPES if self.chance(0.8) else list(STORAGE)) for _ in range(2)]
        self.dims = [size if self.chance(0.65) else self.pick(STATIC_DIMS) for size in SIZES]
        self.odd_strides, self.overlap = (self.pick([0, 0, 0.4]) for _ in range(2))

    def program(self):
        return Program(tuple(self.parameters), "", self.chance(0.15)).with_body("\n".join(self.lines))

    # Choices.

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, options):
        require(options)
        return self.random.choice(options)

    def weighted(self, table):
        return self.random.choices(list(table), table.values())[0]

    def dtype(self):
        return self.dtypes[self.chance(0.3)]

    def dim(self):
        return self.pick(self.dims if self.chance(0.8) else STATIC_DIMS[:14])

    def shape(self):
        return tuple(self.dim() for _ in range(self.pick([1, 2, 2, 2, 2, 3, 3, 4])))

    def axis(self, value):
        return self.pick([*range(value.rank), *range(value.rank)[-1:]])

    def tensor(self, accept=lambda value: True):
        """One in scope, most likely a recent one."""
        options = list(filter(accept, self.tensors))
        require(options)
        age = 0 if self._takes_the_latest else int(self.random.expovariate(0.6))
        value, self._takes_the_latest = options[-1 - min(age, len(options) - 1)], False
        self.unused.discard(value.text)
        return value

    def follow_on(self):
        """The next choice of a tensor is the latest."""
        self._takes_the_latest = True

    # Text.

    def name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def nominal(self, dims):
        return math.prod(dim if isinstance(dim, int) else 4 for dim in dims)

    def check_size(self, shape):
        trips = [self.nominal([loop.end]) // self.nominal([loop.tile or 1]) + 1 for loop in self.loops]
        require(len(shape) <= 6 and self.nominal([*shape, *trips]) <= self.most_work)

    def define(self, value, name=None):
        self.check_size(value.shape)
        named = dataclasses.replace(value, text=name or self.name("v"))
        self.line(f"{named} = {value}")
        self.tensors.append(named)
        self.unused.add(named.text)
        return named

    def define_scalar(self, text):
        self.scalars.append(self.name("s"))
        self.line(f"{self.scalars[-1]} = {text}")
        return self.scalars[-1]

    @contextlib.contextmanager
    def block(self, header, loop=None):
        outer = self.tensors, self.scalars, self.loops
        self.tensors, self.scalars, self.loops = [*self.tensors], [*self.scalars], self.loops + [loop] * bool(loop)
        self.line(header)
        self.depth, start = self.depth + 1, len(self.lines)
        try:
            yield
        finally:
            if len(self.lines) == start:
                self.line("pass")
            self.depth -= 1
            self.tensors, self.scalars, self.loops = outer

    # Parameters.

    def layout(self, shape, dtype, role):
        layout = Layout.row_major(len(shape))
        if shape and self.chance(self.odd_strides):
            order = self.random.sample(layout.order, len(shape)) if self.chance(0.5) else layout.order
            steps = [self.pick([1, 1, 1, 1, 2, 3, -1, -2] + [0] * (role == "data")) for _ in shape]
            layout = Layout(tuple(order), tuple(steps), self.pick([0, 1, 5]))
        hosts = [host for host in self.parameters if host.dtype == dtype and host.role == "data"]
        if role in ("data", "totals", "output") and hosts and self.chance(self.overlap):
            host = self.pick([host for host in hosts if host.shape == shape] or hosts)
            if host.shape == shape and all(host.layout.steps) and self.chance(0.7):
                layout = host.layout
            shift = self.pick([0, 0, 0, 1, -1, 3, -8, 33])
            layout = dataclasses.replace(layout, shares=host.layout.shares or host.name, shift=shift)
        return layout

    def parameter(self, shape, dtype, role="data", bound=0):
        require(all(map(follows_from_sizes, [*shape, bound])) and len(shape) <= 6)
        require(self.nominal(shape) <= self.most_work and (shape or role != "data" or dtype in FLOATS))
        shape, name = tuple(shape), self.name(PREFIXES[role])
        layout = self.layout(shape, dtype, role)
        self.parameters.append(Parameter(name, shape, dtype, role, layout, bound))
        value = Value(name, shape, dtype, True, "argument" if all(layout.steps) else "view")
        if role == "data":
            self.tensors.insert(0, value)
        return value

    # Integers.

    def scalar(self, depth=2):
        """Any small run-time integer."""
        if depth == 0 or self.chance(0.4):
            names = [loop.index for loop in self.loops] * 3 + self.scalars * 2
            names += [dim for dim in self.dims if dim in SIZES]
            return self.pick(names) if names and self.chance(0.8) else self.element(self.pick([3, 6, 20]))
        left, right = self.scalar(depth - 1), self.scalar(0) if self.chance(0.4) else self.random.randint(1, 7)
        form = self.pick(
            ["({} + {})", "({} - {})", "({1} - {0})", "({} * {})", "min({}, {})", "max({}, {})", None, None]
        )
        if form is None:
            return f"({left} {self.pick(['//', '%'])} {self.pick([2, 3, 4, 8, -3, f'(abs({right}) + 1)'])})"
        return form.format(left, right)

    def element(self, bound, role="indices"):
        """An integer from 0 to `bound - 1` that is read from a new argument."""
        loops = [loop for loop in self.loops if follows_from_sizes(loop.end)][-1:]
        table = self.parameter([loop.end for loop in loops] or [2], self.pick(["INT32", "INT32", "INT64"]), role, bound)
        return f"{table}[{loops[0].index if loops else self.pick([0, 1, -1])}]"

    def position(self, dim):
        """An index into a dim that is not empty."""
        indices = [loop.index for loop in self.loops if loop.end == dim]
        if indices and self.chance(0.8):
            return self.pick(indices)
        if follows_from_sizes(dim) and self.chance(0.3):
            return self.element(dim)
        if isinstance(dim, int) and self.chance(0.5):
            return self.random.randrange(dim)
        return self.pick([0, f"{self.scalar()} % max({dim}, 1)"])

    def offset(self, dim):
        if self.chance(0.5):
            return 0
        if self.loops and self.chance(0.5):
            return self.pick(self.loops).index + self.weighted({"": 12, " + 1": 3, " * 2": 3, " - 1": 0.3})
        return self.position(dim) if self.chance(0.5) else self.pick([1, 1, 2, 3, 8])

    def condition(self, depth=1):
        if depth and self.chance(0.25):
            return self.pick(["({} and {})", "({} or {})", "(not {} or {})"]).format(
                self.condition(0), self.condition(0)
            )
        indices = [loop.index for loop in self.loops if loop.index.startswith("i")]
        if indices and self.chance(0.35):
            return f"pypto.is_loop_{self.pick(['begin', 'end'])}({self.pick(indices)})"
        if self.chance(0.4):
            return f"{self.scalar(1)} % {self.pick([2, 3])} {self.pick(['==', '!='])} 0"
        return f"{self.scalar()} {self.pick(['<', '<=', '>', '>=', '!='])} {self.pick([1, 2, 4, 9, self.scalar(0)])}"

    # Tensors of a wanted shape and dtype.

    def as_dtype(self, value, dtype):
        return value if value.dtype == dtype else value.like(f"pypto.cast({value}, pypto.DT_{dtype})", dtype=dtype)

    def made_whole(self, value):
        return value if value.whole else value.like(f"pypto.fillpad({value}, value=1)", whole=True)

    def window(self, source, shape, offsets=None):
        self.check_size(shape)
        offsets, stated = offsets or map(self.offset, source.shape), ""
        if self.chance(0.25):
            stated = f", valid_shape={as_list(self.extent(dim) for dim in shape)}"
        text = f"pypto.view({source}, {as_list(shape)}, {as_list(offsets)}{stated})"
        return source.like(text, shape, whole=False, kind="view")

    def extent(self, dim):
        if self.chance(0.5):
            return dim
        return self.pick([f"max({dim} - 1, 0)", f"({dim} + 1) // 2", f"{self.scalar(1)} % ({dim} + 2)"])

    def exactly(self, shape, dtype, avoid=None):
        """A tensor of this shape and dtype: one in scope, a window on one, or a new argument."""
        shape = tuple(shape)
        self.check_size(shape)
        if self.chance(0.75):
            with contextlib.suppress(DoesNotFit):
                return self.as_dtype(self.tensor(lambda value: value.shape == shape and value != avoid), dtype)
        if shape and self.chance(0.25):
            with contextlib.suppress(DoesNotFit):
                return self.as_dtype(self.window(self.tensor(lambda value: value.rank == len(shape)), shape), dtype)
        if self.chance(0.95):
            with contextlib.suppress(DoesNotFit):
                return self.argument_for(shape, dtype)
        stated = f", valid_shape={as_list(map(self.extent, shape))}" if shape and self.chance(0.3) else ""
        return Value(f"pypto.full({as_list(shape)}, 1, pypto.DT_{dtype}{stated})", shape, dtype, not stated)

    def along_tiles(self, shape):
        """The shape of a tensor that the loops walk along in tiles of `shape`, the offsets, and the other loops."""
        dims, offsets, others = [dim if follows_from_sizes(dim) else 11 for dim in shape], [0] * len(shape), []
        for loop in self.loops:
            axes = [axis for axis, dim in enumerate(shape) if dim == loop.tile and offsets[axis] == 0]
            if axes and follows_from_sizes(loop.end):
                dims[axes[0]], offsets[axes[0]] = loop.end, loop.index
            else:
                others.append(loop)
        return tuple(dims), offsets, others

    def argument_for(self, shape, dtype):
        dims, offsets, _ = self.along_tiles(shape)
        if dims == shape or self.chance(0.15):
            return self.parameter(shape, dtype)
        return self.window(self.parameter(dims, dtype), shape, offsets)

    def broadcastable(self, value, dtype=None):
        """A second operand for `value`."""
        shape = value.shape
        if self.chance(0.35):
            shape = tuple(1 if self.chance(0.5) else dim for dim in shape)[self.chance(0.3) :]
        elif self.chance(0.15):
            shape = tuple(self.dim() if dim == 1 else dim for dim in shape)
        return self.exactly(shape, dtype or value.dtype, avoid=value if self.chance(0.9) else None)
