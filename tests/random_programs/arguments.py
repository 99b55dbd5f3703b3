"""The memory of one call: each argument is a strided view into a buffer that is otherwise full of NaN."""

import math
import zlib
from dataclasses import dataclass, replace

import numpy as np

from .model import TooMuchWork
from .model.numbers import FLOATS, STORAGE, converted, encode
from .program import evaluate

GUARD = 128  # Elements at each end of a buffer: more than any shift, and several vectors.
MOST_ELEMENTS = 400_000


@dataclass(frozen=True)
class Case:
    sizes: dict[str, int]
    data_seed: int
    # "whole": small whole numbers. "quarters": with fractions. "special": with NaN and infinities.
    # "hostile": with an index out of range.
    flavour: str = "whole"

    def plainer(self):
        return [replace(self, flavour="whole")] * (self.flavour != "whole")


def placement(parameter, sizes):
    """Its shape and strides, where its first element lies in the span that it covers, and that span's length."""
    shape = [evaluate(dim, sizes) for dim in parameter.shape]
    layout, strides, span = parameter.layout, [0] * len(shape), 1
    for dim in reversed(layout.order):
        strides[dim] = span * layout.steps[dim]
        span = span * max(shape[dim] * abs(layout.steps[dim]), 1) + layout.padding * (dim == layout.order[-1])
    if max(span, math.prod(shape)) > MOST_ELEMENTS:
        raise TooMuchWork
    return shape, strides, sum(-stride * max(size - 1, 0) for size, stride in zip(shape, strides) if stride < 0), span


def marker(dtype):
    return encode(np.float64("nan"), dtype) if dtype in FLOATS else STORAGE[dtype](0x5B)


def stream(seed, name):
    """One for each name keeps the data the same while a program shrinks."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


def contents(parameter, shape, case):
    random = stream(case.data_seed, parameter.name)
    if parameter.role in ("indices", "offsets"):
        bound = max(evaluate(parameter.bound, case.sizes), 1)
        values = random.integers(bound + (case.flavour == "hostile"), size=shape)
        return np.sort(values) if parameter.role == "offsets" else values
    if parameter.dtype not in FLOATS:
        return random.integers(*{"B": (0, 2), "U": (0, 9), "I": (-5, 6)}[parameter.dtype[0]], size=shape)
    values = np.array(
        random.integers(-12, 13, shape) / 4 if case.flavour == "quarters" else random.integers(-4, 5, shape), float
    )
    if parameter.dtype == "FP8E8M0":
        values = 2.0 ** np.round(values / 2)
    if case.flavour == "special" and values.size:
        values = np.array(values)
        values.flat[random.integers(values.size, size=2)] = random.choice([np.nan, np.inf, -np.inf], 2)
    return converted(values, parameter.dtype)


class Arguments:
    def __init__(self, program, case):
        self._placements = {parameter.name: placement(parameter, case.sizes) for parameter in program.parameters}
        self._parameters = program.parameters
        self._scalars = {name: case.sizes.get(name, -1.5) for name in program.scalar_parameters()}
        self.initial = {}
        for parameter in program.parameters:
            if parameter.layout.shares is None:
                tenants = [other for other in program.parameters if self._owner(other) == parameter.name]
                length = max(self._placements[tenant.name][-1] for tenant in tenants) + 2 * GUARD
                self.initial[parameter.name] = np.full(length, marker(parameter.dtype), STORAGE[parameter.dtype])
        for parameter, view in zip(program.parameters, self._views(self.initial)):
            if parameter.role not in ("output", "rough"):
                view[...] = encode(contents(parameter, view.shape, case), parameter.dtype)

    @staticmethod
    def _owner(parameter):
        return parameter.layout.shares or parameter.name

    def _views(self, buffers):
        for parameter in self._parameters:
            shape, strides, first, _ = self._placements[parameter.name]
            buffer = buffers[self._owner(parameter)]
            start, size = GUARD + first + parameter.layout.shift, buffer.itemsize
            yield np.ndarray(
                shape, buffer.dtype, buffer.view(np.uint8), start * size, [step * size for step in strides]
            )

    def fresh(self):
        """Copies of the buffers, the tensor arguments that lie in those, and the other arguments."""
        buffers = {name: buffer.copy() for name, buffer in self.initial.items()}
        return buffers, list(self._views(buffers)), self._scalars

    def outside(self):
        """For each buffer, which elements belong to no argument."""
        masks = {name: np.ones(len(buffer), bool) for name, buffer in self.initial.items()}
        for view in self._views(masks):
            view[...] = False
        return masks
