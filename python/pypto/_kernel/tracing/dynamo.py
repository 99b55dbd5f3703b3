"""A kernel's call under Dynamo, which reads bytecode and would break its graph at a native call."""

from __future__ import annotations

import functools
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch._dynamo import variables
from torch._dynamo.comptime import comptime
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, GlobalSource

from tilewright import UnsupportedError
from tilewright._caller import Line, fail
from tilewright._core import GuardKind
from tilewright._library_code import is_library_namespace

from .calls import TracedCall, traced_call
from .nests import flatten

_EVERYTHING = None
_READS_ATTRIBUTES = torch.__version__ >= "2.7"  # An older Dynamo cannot list an object's attributes.


def trace(source: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Dynamo traces this. `source` is a kernel, or has one for such arguments."""
    leaves: list[Any] = []
    structure = flatten((args, kwargs), leaves, _READS_ATTRIBUTES)  # noqa: F841
    call: Any = None
    comptime(_set_call)
    return _outside_the_graph(source, args, kwargs) if call is None else call.add_to_graph(leaves)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_the_graph(source: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return source._kernel_for(args, kwargs)(*args, **kwargs)


def _set_call(context: Any) -> None:
    """Runs while Dynamo is in `trace`. Where it breaks the graph, the plain call then runs, or gives its own error."""
    tx = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    local = tx.symbolic_locals
    try:
        leaves = [_value_of(each) for each in local["leaves"].items]
        source = local["source"].realize()
        kernel = _value_of(source) if source.source else source.value  # PyTorch 2.6 has no source for a method.
        call = traced_call(kernel, local["structure"].as_python_constant(), leaves, _line(tx))
        _refuse_stale_reads(tx, call)
    except torch._dynamo.exc.TorchDynamoException:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
    else:
        place = GlobalSource(tx.output.install_global_by_id("__tilewright_call", call))
        install_guard(AttrSource(place, "is_current").make_guard(GuardBuilder.CONSTANT_MATCH))
        local["call"] = variables.VariableTracker.build(tx, call, place)
        return
    context.graph_break(reason)


def _line(tx: Any) -> Line:
    while tx is not tx.output.root_tx and is_library_namespace(tx.f_globals):
        tx = tx.parent
    return Line.at(tx.f_code.co_filename, tx.lineno)


def _value_of(variable: Any) -> Any:
    """A fake tensor, a symbolic number, or a constant, which is then guarded as a launch compares it."""
    variable = variable.realize()
    if isinstance(variable, variables.SymNodeVariable):
        return variable.sym_num
    if isinstance(variable, variables.NumpyNdarrayVariable | variables.UnspecializedPythonVariable):
        fail(UnsupportedError, "in a graph, a kernel takes neither NumPy's values nor those of `random`")
    if isinstance(variable, variables.TensorVariable):
        return variable.as_proxy().node.meta["example_value"]
    is_object = isinstance(variable, variables.UserDefinedObjectVariable) and variable.source is not None
    try:
        value = variable.value if is_object else variable.as_python_constant()
    except NotImplementedError:
        value = NotImplemented
    is_new = isinstance(value, types.MethodType) or (isinstance(value, functools.partial) and variable.source is None)
    if value is NotImplemented or is_new:
        fail(UnsupportedError, f"a kernel's {variable.python_type().__name__} must be made outside the compiled code")
    if variable.source is not None and (is_object or callable(value)):
        install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
    return value


def _pending_changes(tx: Any) -> Iterator[tuple[int | None, Any]]:
    """The id of each object that the traced code has changed so far, if it is known, and the names that it set."""
    effects = tx.output.side_effects
    objects = {id(each): each for each in effects.keepalive}
    for identity, variable in effects.id_to_variable.items():
        if variable.source is None or not effects.is_modified(variable):
            continue
        names = set(effects.store_attr_mutations.get(variable, ())) or _EVERYTHING
        if isinstance(variable, variables.NewGlobalVariable):
            yield id(tx.output.global_scope), names
        elif isinstance(variable, variables.CellVariable):
            yield identity if isinstance(objects.get(identity), types.CellType) else None, _EVERYTHING
        else:
            yield identity, names
            yield id(getattr(objects.get(identity), "__dict__", variable)), names


def _refuse_stale_reads(tx: Any, call: TracedCall) -> None:
    """Dynamo puts off changes to Python's objects, and to its inputs, until the graph has run."""
    changes = list(_pending_changes(tx))
    inputs = [each for each in tx.output.side_effects.keepalive if type(each) in (torch.Tensor, torch.nn.Parameter)]
    for kind, holder, key, place in call.example.notes.assumptions.subjects:
        is_named = kind in (GuardKind.Entry, GuardKind.Attribute)
        is_changed = any(
            (identity == id(holder) or (identity is None and kind == GuardKind.Cell))
            and (names is _EVERYTHING or not is_named or key in names)
            for identity, names in changes
        )
        if kind == GuardKind.Elements and isinstance(holder, torch.Tensor):
            is_changed = any(torch._C._is_alias_of(holder, each) for each in inputs)
        if is_changed:
            message = f"the compiled code may change what '{call.kernel.__name__}' reads at {place}"
            fail(UnsupportedError, f"{message}. Pass that as an argument", call.line)
