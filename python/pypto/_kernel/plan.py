"""Records a kernel for a call that no earlier recording fits, and says for which other calls the result holds."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tilewright import _core

from .. import _recording
from .._options import store, tiles
from .._recording import FloatArgument, ResultSlot, TensorArgument
from . import modes, probes
from .annotations import Parameter
from .arguments import Described, specialise_argument
from .assumptions import Assumptions
from .calling import Calling
from .notes import Notes
from .settings import Settings
from .toolkit import run_files


class Plan(NamedTuple):
    """What the native launch keeps of a recording."""

    executable: _core.Executable
    shapes: list[tuple[int | None, ...] | None]  # For each parameter. None is a dynamic dim, or no tensor.
    keyed: list[bool]  # For each parameter, whether the recording depends on its value.
    guards: list[_core.Guard]
    assumptions: Assumptions
    returns: object
    action: Callable[[_core.Call], bool] | None
    notes: Notes
    slot_type: type = ResultSlot


def make_plan(
    function: Callable[..., Any],
    parameters: Sequence[Parameter],
    options: Mapping[str, Any],
    described: Sequence[Described],
    static_dims: Sequence[tuple[int, int]],
) -> Plan:
    kernel = function.__name__
    with store.kernel_scope(options) as scope, probes.collecting() as collected:
        arguments = {
            parameter.name: specialise_argument(kernel, parameter, given, {d for i, d in static_dims if i == index})
            for index, (parameter, given) in enumerate(zip(parameters, described))
        }
        with tiles.following_hints() if Settings.current().chip else contextlib.nullcontext():
            recording = _recording.record(function, arguments)
        settings = Settings.current()
    slots = [name for name, argument in arguments.items() if not isinstance(argument, _recording.ConstantArgument)]
    tensors = [slot for slot, name in enumerate(slots) if isinstance(arguments[name], TensorArgument)]
    limit = settings.max_workspace_kb * 1024
    calling = Calling(inspect.signature(function), arguments, recording.specialised_floats, recording.returns, limit)
    notes = Notes(kernel, slots, tensors, collected, settings.chip, calling)
    inherited = [_core.Guard(_core.GuardKind.Entry, store.process_values, *entry) for entry in scope.inherited.items()]
    files = run_files.current() if settings.is_profiled else None
    return Plan(
        executable=_core.Executable(
            recording.program,
            recording.equal_dims,
            limit,
            settings.compile_debug_mode != 0,
            files.profile if files else None,
        ),
        shapes=[argument.shape if isinstance(argument, TensorArgument) else None for argument in arguments.values()],
        keyed=[_is_keyed(name, argument, recording) for name, argument in arguments.items()],
        guards=[*(read.guard for read in recording.reads), *inherited],
        assumptions=Assumptions(kernel, recording.reads),
        returns=recording.returns,
        action=modes.action_for(settings, notes, files),
        notes=notes,
    )


def _is_keyed(name: str, argument: object, recording: _recording.Recording) -> bool:
    return not isinstance(argument, FloatArgument) or name in recording.specialised_floats
