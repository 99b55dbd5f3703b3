"""The derived backward as a function of an operator's library, which a process with no compiler can then run."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from pypto._kernel.calling import Calling
from pypto._kernel.export import saving
from pypto._recording import ResultSlot, TensorArgument
from tilewright import Error, InternalError, _core

from ._dtypes import IN_LANGUAGE, is_float
from ._methods import Method, outputs_of
from ._overloads import Recorded
from ._tensor import Tensor


class _Derived(NamedTuple):
    recorded: Recorded
    wanted: list[int]  # The positions of the inputs that get a gradient.
    seeded: list[int]  # Those of the outputs whose gradients it takes, after the inputs.
    backward: _core.Backward | None  # None if every gradient is zero.


def _derive(recorded: Recorded) -> _Derived | None:
    """With respect to all the float inputs, since a library cannot know which will be wanted."""
    program, given = recorded.overload.program, recorded.calling.arguments.values()
    tensors = [at for at, each in enumerate(given) if isinstance(each, TensorArgument)]
    wanted = [at for at, (dtype, _) in zip(tensors, recorded.types) if is_float(dtype)]
    returned = [each.parameter_index for each in outputs_of(recorded.calling.returns) if each is not None]
    written = [at for at in tensors if program.parameters[at].is_written]
    suits_module = len(set(returned)) == len(returned) and (not written or written == tensors[:1] == returned[:1])
    if not wanted or not suits_module:
        return None
    slots = range(len(program.parameters))
    try:
        derivative = _core.Derivative(program, [slot in wanted for slot in slots], [])
        seeded = sorted(slot for slot in returned if derivative.varying_outputs[slot])
        backward = derivative.backward([slot in seeded for slot in slots], False) if seeded else None
    except InternalError:
        raise
    except Error:
        return None  # Inference needs no derivative.
    return _Derived(recorded, wanted, [*map(returned.index, seeded)], backward)


def _calling(derived: _Derived) -> Calling:
    arguments, outputs = dict(derived.recorded.calling.arguments), derived.recorded.output_types()
    for at in derived.seeded:
        names = (f"gradient{at}{'_' * extra}" for extra in itertools.count())
        name = next(name for name in names if name not in arguments)
        arguments[name] = TensorArgument(IN_LANGUAGE[outputs[at].dtype], outputs[at].dims)
    signature = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in arguments])
    returns = tuple(ResultSlot(len(arguments) + at) for at in range(len(derived.wanted)))
    return Calling(signature, arguments, derived.recorded.calling.fixed_floats, returns, 0)


def derived_function(forward: Method, recorded: Sequence[Recorded]) -> tuple[list[saving.Function], dict[str, Any]]:
    """Gives the function, if there is one, and what the description must say of it."""
    alike = [each for each in recorded if each.calling.returns == recorded[0].calling.returns]
    found = [*filter(None, map(_derive, alike))]
    if not found:
        return [], {}
    first, overloads, read = found[0], [], set[int]()
    for each in found:
        if each.backward is not None and (each.wanted, each.seeded) == (first.wanted, first.seeded):
            program = each.backward.program([True] * len(each.wanted))
            overloads.append(saving.completed(_core.Overload.of_program(program), each.recorded.calling))
            overloads[-1].flattens = each.recorded.overload.flattens
            read.update(at for at, is_read in enumerate(each.backward.reads) if is_read)
    details = {
        "derived": {"wanted": first.wanted, "seeded": first.seeded},
        "backward_inputs": [at for at, each in enumerate(forward.inputs) if each.kind is not Tensor or at in read],
    }
    if not overloads:
        return [], details
    return [saving.Function("derived_backward", _calling(first), overloads, forward.line[:2])], details
