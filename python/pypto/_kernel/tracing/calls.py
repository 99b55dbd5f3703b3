"""The operators `torch.ops.tilewright.launch_*`, and the traced calls that their first argument names.

A graph holds only the name, so compiled code from a disk cache launches what this process has traced. The name has a
digest of all that such code may assume.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from tilewright import Error, KernelValueError, UnsupportedError
from tilewright._caller import Line, calling_line, fail
from tilewright._interop import arrays
from tilewright._interop.gradients import mark_writes, refuse_tangents, zero_or_refusal

from ..._recording import ResultSlot
from ..notes import Notes
from .examples import Example, example_for
from .interface import Leaf, evaluate, interface_of
from .nests import Structure, flatten, rebuild

CALLS: dict[str, TracedCall] = {}
_library = torch.library.Library("tilewright", "FRAGMENT")
zero_or_refusal()  # A backward graph that PyTorch has cached may call it.

Tensors = Sequence[torch.Tensor]


class TracedCall:
    """One call of a kernel in a graph. It keeps the constants, and the operator is given the other leaves."""

    def __init__(self, kernel: Any, structure: Structure, leaves: Sequence[Any], example: Example, line: Line) -> None:
        self.kernel, self.line, self.example = kernel, line, example
        self._structure, self._interface = structure, example.interface
        self._checked: weakref.WeakValueDictionary[int, Notes] = weakref.WeakValueDictionary()

        tensors = {position: leaf for position, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)}
        firsts = {position: next(at for at in tensors if tensors[at] is leaf) for position, leaf in tensors.items()}
        # A compiler gives an operator copies of what it writes, which overlap only if both are said to be written.
        targets = [leaves[position] for position in self._interface.written]
        distinct = dict.fromkeys(firsts.values())
        self._writes = tuple(at for at in distinct if any(torch._C._is_alias_of(leaves[at], each) for each in targets))
        self._reads = tuple(at for at in distinct if at not in self._writes)
        numbers = [position for position, dim in self._interface.variable if dim is None]
        self._floats = tuple(at for at in numbers if isinstance(leaves[at], torch.SymFloat))
        self._integers = tuple(at for at in numbers if isinstance(leaves[at], torch.SymInt))
        self._repeats = [(position, first) for position, first in firsts.items() if position != first]
        self._constants = [None if at in tensors else leaf for at, leaf in enumerate(example.leaves)]
        self._first_tensor = min(tensors)

        returned = self._interface.returned
        slots = {leaf.parameter_index: at for at, leaf in enumerate(returned) if isinstance(leaf, ResultSlot)}
        self._result_positions = [slots[index] for index in range(len(slots))]
        self.operator = _operator(len(slots), bool(self._writes))
        self.name = self._register()

    def _register(self) -> str:
        operands = self._reads, self._floats, self._writes, self._integers, self._repeats, self._first_tensor
        assumed = repr((operands, self._interface.results, self.line[:2], self.kernel.__name__))
        digest = hashlib.sha256(assumed.encode(errors="backslashreplace")).hexdigest()[:16]
        label = "".join(filter(str.isidentifier, self.kernel.__name__)).encode("ascii", "ignore").decode()
        names = (f"{label}.{digest}.{number}" for number in itertools.count())
        return next(name for name in names if CALLS.setdefault(name, self) is self)

    def add_to_graph(self, leaves: Sequence[Any]) -> Any:
        """Gives what the kernel returns. Dynamo traces this."""
        reads, writes = [leaves[at] for at in self._reads], [leaves[at] for at in self._writes]
        # An operator's own float would be fixed at the value that it was traced with.
        reads += [torch.ones((), dtype=torch.float64, device="cpu") * leaves[at] for at in self._floats]
        results = self.operator(self.name, reads, writes, [leaves[at] for at in self._integers])
        results = (results,) if isinstance(results, torch.Tensor) else results
        returned = []
        for leaf in self._interface.returned:
            if isinstance(leaf, ResultSlot):
                returned.append(results[leaf.parameter_index])
            else:
                returned.append(leaves[leaf.position] if isinstance(leaf, Leaf) else leaf)
        return rebuild(self._interface.structure, returned)

    def _leaves(self, reads: Tensors, writes: Tensors, integers: Sequence[Any]) -> list[Any]:
        leaves = list(self._constants)
        positions = self._reads + self._floats + self._writes + self._integers
        for position, value in zip(positions, (*reads, *writes, *integers)):
            leaves[position] = value
        for position, first in self._repeats:
            leaves[position] = leaves[first]
        return leaves

    def empty_results(self, reads: Tensors, writes: Tensors, integers: Sequence[Any]) -> list[torch.Tensor]:
        leaves = self._leaves(reads, writes, integers)
        device = leaves[self._first_tensor].device
        return [
            torch.empty([evaluate(dim, leaves) for dim in shape], dtype=dtype, device=device)
            for dtype, shape in self._interface.results
        ]

    def run(self, reads: Tensors, writes: Tensors, integers: Sequence[int]) -> list[torch.Tensor]:
        leaves = self._leaves(reads, writes, integers)
        for position in self._floats:
            leaves[position] = leaves[position].item()
        args, kwargs = rebuild(self._structure, leaves)
        try:
            notes = self.kernel._notes_for(*args, **kwargs)
            if id(notes) not in self._checked:
                self._check(notes, leaves)
            returned: list[Any] = []
            flatten(self.kernel(*args, **kwargs), returned)
        except Error as error:
            if (error.file, error.line) != calling_line()[:2]:
                raise
            fail(type(error), error.message, self.line)  # It named a line of generated code.
        return [returned[position] for position in self._result_positions]

    def _check(self, notes: Notes, leaves: Sequence[Any]) -> None:
        if interface_of(notes, self._structure, len(leaves)).at(leaves) != self._interface.at(leaves):
            fail(
                KernelValueError,
                f"the kernel '{self.kernel.__name__}' now writes other arguments, or returns something else, than when "
                "this graph was traced. Trace it again, and with dynamic=False if the cause is a size",
            )
        self._checked[id(notes)] = notes


def _named(name: str) -> TracedCall:
    if name not in CALLS:
        fail(UnsupportedError, f"another process traced the call '{name}'. To save a graph, use pypto.custom_op")
    return CALLS[name]


def _packed(results: Sequence[torch.Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


def _run(name: str, *operands: Any) -> Any:
    if not torch.is_grad_enabled():
        return _packed(_named(name).run(*operands))
    with torch.no_grad():
        return _run(name, *operands)


def _fake(name: str, *operands: Any) -> Any:
    return _packed(_named(name).empty_results(*operands))


def _record(operator: Any, keys: Any, name: str, reads: Tensors, writes: Tensors, integers: Sequence[Any]) -> Any:
    """Autograd sees the operator as it does a launch."""
    finish = None
    if torch.is_grad_enabled() or torch.autograd.forward_ad._current_level >= 0:
        call = _named(name)
        subject = f"the kernel '{call.kernel.__name__}'"
        tensors = [(f"tensor {at}", each, at >= len(reads)) for at, each in enumerate((*reads, *writes))]
        refuse_tangents(subject, tensors)
        finish = mark_writes(subject, tensors, call.line)
    with torch._C._AutoDispatchBelowAutograd():
        results = operator.redispatch(keys & torch._C._after_autograd_keyset, name, reads, writes, integers)
    if finish is None or results is None:
        return results
    return tuple(map(finish, results)) if isinstance(results, tuple) else finish(results)


@functools.cache
def _operator(result_count: int, writes: bool) -> Any:
    """There is one for each number of results, since an operator that writes cannot return a list."""
    name = f"launch_{result_count}{'_writing' * writes}"
    results = "Tensor" if result_count == 1 else f"({', '.join(['Tensor'] * result_count)})"
    _library.define(
        f"{name}(str call, Tensor[] reads, Tensor{'(a!)' * writes}[] writes, SymInt[] numbers) -> {results}"
    )
    operator = getattr(torch.ops.tilewright, name).default
    _library.impl(name, torch._disable_dynamo(_run), "CompositeExplicitAutograd")
    _library.impl(name, torch._disable_dynamo(functools.partial(_record, operator)), "Autograd", with_keyset=True)
    torch.library.register_fake(operator, _fake, lib=_library)
    if not result_count and not writes:
        torch.fx.node.has_side_effect(operator)  # It is there for its checks.
    return operator


def traced_call(source: Any, structure: Structure, leaves: Sequence[Any], line: Line) -> TracedCall:
    """`source` is a kernel, or has one for such arguments."""
    args, kwargs = rebuild(structure, leaves)
    kernel = source._kernel_for(args, kwargs)
    are_tensors = [isinstance(leaf, torch.Tensor) for leaf in leaves if arrays.is_array(leaf)]
    if not are_tensors or not all(are_tensors):
        fail(UnsupportedError, f"in a graph, '{kernel.__name__}' must take PyTorch's tensors, and no other arrays")
    return TracedCall(kernel, structure, leaves, example_for(kernel, structure, leaves), line)


def has_tensors(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    leaves: list[Any] = []
    flatten((args, kwargs), leaves)
    return any(isinstance(leaf, torch.Tensor) for leaf in leaves)


def trace(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a tracer that watches the dispatcher."""
    leaves: list[Any] = []
    structure = flatten((args, kwargs), leaves)
    return traced_call(kernel, structure, leaves, calling_line()).add_to_graph(leaves)
