"""The model's tensors: a shape, and an array that holds just the valid corner."""

import math

import numpy as np

from .numbers import (
    FLOATS,
    NoOpinion,
    computed,
    converted,
    decode,
    encode,
    finite_magnitudes,
    grain,
    require_exact_sums,
)


class TooMuchWork(Exception):
    pass


class Run:
    """What the model notes while it runs one case."""

    work = 0
    budget = 0
    # An offset past the edge is an error only if it came from a tensor, which plain integers do not remember.
    offset_past_edge = False

    @classmethod
    def start(cls, budget):
        cls.work, cls.budget, cls.offset_past_edge = 0, budget, False

    @classmethod
    def spend(cls, extents):
        cls.work += math.prod(extents) + 50
        if cls.work > cls.budget:
            raise TooMuchWork


def corner(extents):
    return (*(slice(extent) for extent in extents), ...)


class Tensor:
    """A local tensor. `rough` marks values that may differ from a target's in their last bits."""

    def __init__(self, values, shape, dtype, rough=False):
        Run.spend(np.shape(values))
        self._values, self.shape, self.dtype, self.rough = computed(values, dtype), list(shape), dtype, rough
        assert all(extent <= size for extent, size in zip(self.valid, self.shape, strict=True))

    @property
    def values(self):
        return self._values

    @property
    def valid(self):
        return list(self.values.shape)

    def derive(self, values, shape=None, dtype=None):
        return Tensor(values, self.shape if shape is None else shape, dtype or self.dtype, self.rough)

    def read(self, index):
        return self.values[index]

    def write(self, index, values):
        self._values = self._values.copy()
        self._values[index] = values

    def move(self, value):
        value = broadcast(value, self.shape)
        if type(self) is Tensor:
            self._values = converted(value.values, self.dtype)
        else:
            store(self, value, [0] * len(self.shape))

    def __getitem__(self, items):
        items = spelled_out(items, self.shape)
        if any(isinstance(item, Tensor) for item in items):
            selected = self.values[as_numpy_index(self, items)]
            return self.derive(selected, selected.shape)
        starts, sizes, steps = zip(*map(span, items, self.shape))
        part = window(self, starts, sizes, steps, sizes)
        dropped = tuple(dim for dim, item in enumerate(items) if not isinstance(item, slice))
        if any(starts[dim] >= self.valid[dim] for dim in dropped):
            raise NoOpinion("an index outside the valid corner")
        values = part.values.squeeze(dropped)
        if values.ndim == 0 and self.dtype not in FLOATS:
            return int(values)
        return self.derive(values, [size for dim, size in enumerate(sizes) if dim not in dropped])

    def __setitem__(self, items, value):
        if items == slice(None):
            return self.move(value)
        items = spelled_out(items, self.shape)
        if any(isinstance(item, Tensor) for item in items):
            return put(self, items, value)
        starts, _, steps = zip(*map(span, items, self.shape))
        if not isinstance(value, Tensor):
            value = Tensor(value, [], "INT64")
        added = tuple(dim for dim, item in enumerate(items) if not isinstance(item, slice))
        values = np.expand_dims(value.values, added)
        store(self, value.derive(values, values.shape), starts, steps)


class Argument(Tensor):
    def __init__(self, memory, dtype):
        self.memory, self.shape, self.dtype, self.rough = memory, list(memory.shape), dtype, False

    @property
    def values(self):
        return self.read(...)

    @property
    def valid(self):
        return self.shape

    def read(self, index):
        return decode(self.memory[index], self.dtype)

    def write(self, index, values):
        self.memory[index] = encode(values, self.dtype)


class Alias(Tensor):
    def __init__(self, root, shape):
        self.root, self.shape, self.dtype, self.rough = root, list(shape), root.dtype, False

    @property
    def values(self):
        if self.root.valid != self.root.shape:
            raise NoOpinion("an alias of a tensor that is partly valid")
        Run.spend(self.shape)
        return self.root.values.reshape(self.shape)

    def write(self, index, values):
        everything = self.values.copy()
        everything[index] = values
        self.root.write(..., everything.reshape(self.root.shape))


def spelled_out(items, shape):
    items = items if isinstance(items, tuple) else (items,)
    return [*items, *[slice(None)] * (len(shape) - len(items))]


def as_numpy_index(tensor, items):
    """For whole slices and tensors of positions."""
    if any(isinstance(each, Tensor) and each.valid != each.shape for each in [tensor, *items]):
        raise NoOpinion("several indices, and a tensor that is partly valid")
    if any(isinstance(item, Tensor) and np.any(item.values >= size) for item, size in zip(items, tensor.shape)):
        raise IndexError
    return tuple(item.values if isinstance(item, Tensor) else item for item in items)


def put(target, items, value, add=False):
    places = np.arange(math.prod(target.shape)).reshape(target.shape)[as_numpy_index(target, items)].ravel()
    if value.valid != value.shape:
        raise NoOpinion("several indices, and a tensor that is partly valid")
    Run.spend(target.shape)
    result, values = target.values.copy().ravel(), value.values.ravel()
    if add and target.dtype in FLOATS:
        bound = finite_magnitudes(result).max(initial=0) + finite_magnitudes(values).sum()
        require_exact_sums(bound, min(grain(result), grain(values)))
    if add:
        np.add.at(result, places, values)
    else:
        result[places] = converted(values, target.dtype)  # The last wins.
    target.write(..., converted(result, target.dtype).reshape(target.shape))


def span(item, size):
    """The start, size and step of one subscript. A slice may overhang its dim."""
    if not isinstance(item, slice):
        if not -size <= item < size:
            raise IndexError
        return item % size, 1, 1
    if item.step is not None and item.step < 0:
        positions = range(size)[item]
        return positions.start, len(positions), item.step
    start, stop, step = item.start or 0, size if item.stop is None else item.stop, item.step or 1
    if start < 0 or stop < 0:
        raise NoOpinion("a negative bound counts from the end only if it is a constant")
    return start, len(range(start, stop, step)), step


def check_offsets(offsets, shape, wanted):
    if all(wanted):
        if any(offset < 0 for offset in offsets):
            raise IndexError
    elif any(offset < 0 for offset in offsets):
        raise NoOpinion("the extents of an empty window at a negative offset")
    Run.offset_past_edge |= any(offset >= size for offset, size in zip(offsets, shape))


def positions_within(offsets, counts, steps, ends):
    """For each dim, as a slice: the first `count` steps from `offset`, but none from `end` on."""
    return tuple(
        slice(offset, min(offset + count * step, end), step) if step > 0 else slice(offset, None, step)
        for offset, count, step, end in zip(offsets, counts, steps, ends)
    )


def window(source, offsets, shape, steps, stated):
    if any(step < 0 and extent < size for step, extent, size in zip(steps, source.valid, source.shape)):
        raise NoOpinion("a reversed slice of a dim that is partly valid")
    wanted = [min(max(extent, 0), size) for extent, size in zip(stated, shape)]
    check_offsets([offset if step > 0 else 0 for offset, step in zip(offsets, steps)], source.shape, wanted)
    return source.derive(source.read(positions_within(offsets, wanted, steps, source.valid)), shape)


def store(target, value, offsets, steps=None, add=False):
    """Writes the valid part of `value`, as far as the target's valid corner goes."""
    Run.spend(value.valid)
    check_offsets(offsets, target.shape, value.valid)
    index = (*positions_within(offsets, value.valid, steps or [1] * len(offsets), target.valid), ...)
    old = target.read(index)
    new = value.values[corner(old.shape)]
    if add and target.dtype in FLOATS:
        require_exact_sums(np.nan_to_num(abs(old) + abs(new), posinf=0), min(grain(old), grain(new)))
    target.write(index, converted(old + new if add else new, target.dtype))


def stretched_extents(tensor, shape):
    """A dim of size 1 that is stretched is wholly valid if its one element is."""
    added = len(shape) - len(tensor.shape)
    pairs = zip([1] * added + tensor.valid, [1] * added + tensor.shape, shape)
    return [extent * size if own == 1 else extent for extent, own, size in pairs]


def broadcast(tensor, shape):
    if list(np.broadcast_shapes(tensor.shape, shape)) != list(shape):
        raise NoOpinion("shapes that do not broadcast")
    extents = stretched_extents(tensor, shape)
    Run.spend(extents)
    return tensor.derive(np.broadcast_to(tensor.values, extents), shape)


def common_corner(tensors):
    """Their broadcast shape, and each one's values over the extents that all have."""
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    extents = [min(column) for column in zip(*(stretched_extents(tensor, shape) for tensor in tensors))]
    Run.spend(extents)
    return shape, [
        np.broadcast_to(tensor.values, stretched_extents(tensor, shape))[corner(extents)] for tensor in tensors
    ]


def promoted(dtypes):
    """Only the mixtures that the generator makes."""
    distinct = set(dtypes)
    if len(distinct) == 1:
        return dtypes[0]
    if "FP32" in distinct:
        return "DOUBLE" if "DOUBLE" in distinct else "FP32"
    raise NoOpinion("promotion")


def elementwise(function, *operands, result=None, rough=False):
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    dtype = promoted([tensor.dtype for tensor in tensors])
    if (ranked := [tensor.dtype for tensor in tensors if tensor.shape]) and dtype not in ranked:
        raise NoOpinion("promotion by a tensor of rank 0")
    shape, corners = common_corner(tensors)
    values = [corners.pop(0) if isinstance(operand, Tensor) else np.asarray(operand) for operand in operands]
    answer = function(*(computed(value, dtype) for value in values))
    return Tensor(answer, shape, result or dtype, rough or any(tensor.rough for tensor in tensors))


def define_operators():
    def forwards(function, **options):
        return lambda *operands: elementwise(function, *operands, **options)

    def backwards(function):
        return lambda right, left: elementwise(function, left, right)

    def in_place(function):
        def update(target, other):
            store(target, elementwise(function, target, other), [0] * len(target.shape))
            return target

        return update

    arithmetic = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide}
    for name, function in {**arithmetic, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}.items():
        setattr(Tensor, f"__{name}__", forwards(function))
        setattr(Tensor, f"__r{name}__", backwards(function))
        setattr(Tensor, f"__i{name}__", in_place(function))
    for name, function in {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}.items():
        setattr(Tensor, f"__{name}__", forwards(function, result="BOOL"))
    Tensor.__neg__ = forwards(np.negative)


define_operators()
