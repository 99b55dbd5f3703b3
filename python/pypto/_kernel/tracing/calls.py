"""The operators `torch.ops.tilewright.launch_*`, and the traced calls that their first argument names.

A graph holds only the name, so compiled code from a disk cache launches what this process has traced. The name has a
digest of all that such code may assume.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewright import Error, KernelValueError, UnsupportedError
from tilewright._caller import Line, calling_line, fail
from tilewright._interop import arrays
from tilewright._interop.gradients import refuse_tangents, refuse_writing_leaves

from ..._recording import ResultSlot
from ..notes import Notes
from ..operators.taped import Callee, TapedOperator, below_autograd, needs_tape
from .derivatives import Outline, outline_of
from .examples import example_for
from .interface import Leaf, evaluate, interface_of
from .nests import Structure, flatten, rebuild

CALLS: dict[str, TracedCall] = {}
_library = torch.library.Library("tilewright", "FRAGMENT")

Tensors = Sequence[torch.Tensor]


class TracedCall:
    """One call of a kernel in a graph. It keeps the constants, and the operator is given the other leaves.

    `own_backward`, if there is one, makes the call in the kernel's place, and gives it another backward.
    """

    def __init__(
        self,
        kernel: Any,
        own_backward: Callable[..., Any] | None,
        structure: Structure,
        leaves: Sequence[Any],
        line: Line,
    ) -> None:
        self.kernel, self._own_backward, self.line = kernel, own_backward, line
        self.example = example = example_for(kernel, structure, leaves)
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
        self._first_tensor, self._firsts = min(tensors), firsts
        self._wanted = [at for at, leaf in tensors.items() if leaf.requires_grad and torch.is_grad_enabled()]
        self._unjoined = self._outline(example.notes, self._wanted).unjoined

        returned = self._interface.returned
        slots = {leaf.parameter_index: at for at, leaf in enumerate(returned) if isinstance(leaf, ResultSlot)}
        self._result_positions = [slots[index] for index in range(len(slots))]
        self.operator = _operator(len(slots), bool(self._writes))
        self.name = self._register()

    def _register(self) -> str:
        operands = self._reads, self._floats, self._writes, self._integers, self._repeats, self._first_tensor
        assumed = repr((operands, self._interface.results, self._unjoined, self.line[:2], self.kernel.__name__))
        digest = hashlib.sha256(assumed.encode(errors="backslashreplace")).hexdigest()[:16]
        label = "".join(filter(str.isidentifier, self.kernel.__name__)).encode("ascii", "ignore").decode()
        names = (f"{label}.{digest}.{number}" for number in itertools.count())
        return next(name for name in names if CALLS.setdefault(name, self) is self)

    @property
    def is_current(self) -> bool:
        """Whether a graph that holds this call is still right."""
        if not self.example.is_current:
            return False
        return not self._unjoined or self._outline(self.example.latest_notes, self._wanted).unjoined == self._unjoined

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

    def has_float_outputs(self, writes: Tensors) -> bool:
        dtypes = [dtype for dtype, _ in self._interface.results] + [each.dtype for each in writes]
        return any(dtype.is_floating_point for dtype in dtypes)

    def _outline(self, notes: Notes, wanted: Sequence[int]) -> Outline:
        if self._own_backward is not None or not wanted:
            return Outline(tuple(self._firsts), ())
        return outline_of(notes, self._interface, self._firsts, wanted)

    def roles(self, operands: Tensors) -> tuple[list[bool], list[bool]]:
        """For each of the operator's tensors, whether the backward reads it, and whether it joins autograd."""
        positions = self._reads + self._floats + self._writes
        outline = self._outline(self.example.notes, [at for at, each in zip(positions, operands) if each.requires_grad])
        return [at in outline.saved for at in positions], [at not in outline.unjoined for at in positions]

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
            call = self._own_backward if self._own_backward and torch.is_grad_enabled() else self.kernel
            flatten(call(*args, **kwargs), returned)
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


def _launch(name: str, *operands: Any) -> Any:
    return _packed(_named(name).run(*operands))


def _run(name: str, *operands: Any) -> Any:
    if not torch.is_grad_enabled():
        return _launch(name, *operands)
    with torch.no_grad():
        return _launch(name, *operands)


def _fake(name: str, *operands: Any) -> Any:
    return _packed(_named(name).empty_results(*operands))


def _record(operator: Any, keys: Any, *args: Any) -> Any:
    """Autograd sees the operator as it does a launch."""
    name, reads, writes, _ = args
    if torch.is_grad_enabled() or torch.autograd.forward_ad._current_level >= 0:
        call, operands = _named(name), [*reads, *writes]
        subject = f"the kernel '{call.kernel.__name__}'"
        tensors = [(f"tensor {at}", each, at >= len(reads)) for at, each in enumerate(operands)]
        refuse_tangents(subject, tensors)
        if torch.is_grad_enabled() and any(each.requires_grad for each in operands) and call.has_float_outputs(writes):
            if not needs_tape(tensors):
                return _launch(*args)
            refuse_writing_leaves(subject, tensors, call.line)
            callee = Callee(name.partition(".")[0], subject, call.line)
            return _taped(operator)(callee, args, {}, *call.roles(operands))
    if writes and needs_tape(()):
        # The launch that would tell autograd of the write does not happen while tracing.
        torch.autograd.graph.increment_version(writes)
    return below_autograd(operator, keys, args, {})


@functools.cache
def _taped(operator: Any) -> TapedOperator:
    return TapedOperator(_library, operator, _launch)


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
    return TracedCall(kernel, getattr(source, "_own_backward", None), structure, leaves, line)


def has_tensors(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    leaves: list[Any] = []
    flatten((args, kwargs), leaves)
    return any(isinstance(leaf, torch.Tensor) for leaf in leaves)


def trace(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a tracer that watches the dispatcher."""
    leaves: list[Any] = []
    structure = flatten((args, kwargs), leaves)
    return traced_call(kernel, structure, leaves, calling_line()).add_to_graph(leaves)
