"""A writer of kernels for PyTorch's tensors, whose sizes are known beforehand."""

import dataclasses
import math

from ..program import SIZES, Layout, evaluate, follows_from_sizes
from ..trial import RAGGED
from ..writer import Writer, replaced

# The work of one statement, and the share of programs that get it. A loop goes parallel at about 30,000.
WORK = {1_500: 10, 6_000: 8, 50_000: 2}


class RealWriter(Writer):
    """Differences take dozens of runs, so the work is bounded for the very sizes that a program is run with."""

    def __init__(self, seed, vocabulary):
        super().__init__(seed, vocabulary)
        self.dtypes, self.most_work = ["FP32", "FP32"], self.weighted(WORK)
        self.is_large = self.most_work == max(WORK)
        largest = 5 * math.sqrt(self.most_work) if self.is_large else math.sqrt(self.most_work) / 2
        options = [size for size in [*RAGGED, 3, 4, 5, 6, 7, 130, 257, 1000] if size <= largest]
        self.sizes = {name: self.pick(options) for name in SIZES}
        self.dims = [name if self.chance(0.65) else self.pick([1, *options]) for name in SIZES]

    def nominal(self, dims):
        return math.prod(max(evaluate(dim, self.sizes), 1) if follows_from_sizes(dim) else 8 for dim in dims)

    def tensor(self, accept=lambda value: True):
        """Mostly a float, since a gradient ends at anything else."""
        if any(value.dtype == "FP32" and accept(value) for value in self.tensors) and self.chance(0.9):
            return super().tensor(lambda value: value.dtype == "FP32" and accept(value))
        return super().tensor(accept)

    def offset(self, dim):
        """Seldom past the edge, where nothing is left to differentiate."""
        offset = super().offset(dim)
        return offset % self.nominal([dim]) if isinstance(offset, int) and self.chance(0.9) else offset

    def exactly(self, shape, dtype, avoid=None):
        """Often made from a recent value of another shape, so that what a loop carries depends on its work."""
        unused = [value for value in self.tensors if value.text in self.unused and value != avoid]
        recent = [value for value in unused if value.dtype == dtype == "FP32" and value.shape != tuple(shape)]
        if not recent or not recent[-1].rank or self.chance(0.6):
            return super().exactly(shape, dtype, avoid)
        source = recent[-1]
        if source.rank == len(shape):
            value = self.made_whole(self.window(source, shape))
        else:
            value = super().exactly(shape, dtype, avoid)
            value = value.like(f"({value} * pypto.sum(pypto.sin({source})) / {self.nominal(source.shape)})")
        self.unused.discard(source.text)
        return value

    def broadcastable(self, value, dtype=None):
        """Sometimes an argument with a dynamic dim that turns out to be 1."""
        axes = [axis for axis, dim in enumerate(value.shape) if dim in SIZES]
        if not axes or not all(map(follows_from_sizes, value.shape)) or self.chance(0.9):
            return super().broadcastable(value, dtype)
        axis = self.pick(axes)
        other = self.parameter(replaced(value.shape, axis, f"min({value.shape[axis]}, 1)"), dtype or value.dtype)
        self.tensors.remove(other)
        return other.like(other.text, replaced(value.shape, axis, 1))

    def layout(self, shape, dtype, role):
        """No stride is negative, and arguments that overlap are one tensor."""
        hosts = [host for host in self.parameters if (host.shape, host.dtype, host.role) == (shape, dtype, "data")]
        hosts = [host for host in hosts if all(host.layout.steps)]
        if role in ("data", "totals", "output") and hosts and self.chance(self.overlap):
            host = self.pick(hosts)
            return dataclasses.replace(host.layout, shares=host.layout.shares or host.name)
        if not shape or not self.chance(self.odd_strides):
            return Layout.row_major(len(shape))
        # The order in which PyTorch sums the gradient of a large expanded tensor depends on its threads.
        steps = [1, 1, 1, 2, 3] + [0] * (role == "data" and not self.is_large)
        order = self.random.sample(range(len(shape)), len(shape))
        return Layout(tuple(order), tuple(self.pick(steps) for _ in shape), self.pick([0, 1, 5]))
