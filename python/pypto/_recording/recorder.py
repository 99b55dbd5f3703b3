"""Calls a kernel with tracers for its arguments, and collects what it did."""

from __future__ import annotations

import contextlib
import gc
import inspect
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tilewright
from pypto._ops.arguments import stored_form
from pypto._recording import hooks
from pypto._recording.control_flow.regions import regions
from pypto._recording.control_flow.tracing import bytecode
from pypto._recording.guards.recording import watching
from pypto._recording.interface import Argument, ConstantArgument, Recording, ResultSlot, flattened
from pypto._recording.objects import structure, values
from pypto._recording.objects.copies import Pinned
from pypto._recording.objects.places import UndefinedVariables, unbound_name
from pypto._recording.rewriting.control_flow import HOOKS
from pypto._recording.rewriting.jumps import RESULT
from pypto._recording.tracers import Tracers
from pypto._session import context, factories
from pypto._session.attempt import Attempt, StartAgain
from pypto._session.factories import Factories
from pypto._session.grad_mode import grad_mode
from pypto._shape import Rank
from pypto._symbolic import KnownQuotient, RuntimeFloat, SymbolicScalar
from pypto._tensor import Tensor
from tilewright import _core
from tilewright._core import ErrorKind
from tilewright._library_code import is_own_namespace


def _held_by(value: Any) -> list[Any]:
    """Leaves out modules, classes and globals, which lead everywhere."""
    if isinstance(value, types.FunctionType):
        cells = [cell for name, cell in zip(value.__code__.co_freevars, value.__closure__ or ()) if name != HOOKS]
        return [*cells, value.__defaults__, value.__kwdefaults__, vars(value)]
    if isinstance(value, type | types.ModuleType):
        return []
    if type(value).__module__ == "numpy" and getattr(value, "dtype", None) == "O":
        return list(value.flat)  # The collector does not see these.
    return gc.get_referents(value)


def _holds_recorded_value(root: object) -> bool:
    pending, seen = [root], set()
    while pending:
        value = pending.pop()
        if values.is_recorded(value):
            return True
        if id(value) not in seen:
            seen.add(id(value))
            pending += _held_by(value)
    return False


def _add_results(returned: Any) -> Any:
    builder = context.session().builder
    slots: dict[int, ResultSlot] = {}

    def add(leaf: Any) -> Any:
        if isinstance(leaf, SymbolicScalar):
            if leaf.is_concrete():
                return leaf.concrete()
            return ResultSlot(builder.add_result(builder.tensor_from_integer(leaf._sym)))
        if isinstance(leaf, RuntimeFloat):
            return ResultSlot(builder.add_result(leaf._value))
        if isinstance(leaf, Tensor):
            if id(leaf) not in slots:
                slots[id(leaf)] = ResultSlot(builder.add_result(stored_form(leaf)._value))
            return slots[id(leaf)]
        if isinstance(leaf, types.GeneratorType | types.CoroutineType):
            leaf.close()
            builder.fail(ErrorKind.Type, "a kernel cannot be a generator or a coroutine, nor return one")
        if _holds_recorded_value(leaf):
            builder.fail(
                ErrorKind.Type,
                f"a kernel cannot return tensors or run-time numbers inside a {type(leaf).__name__}. Return them in a "
                "tuple, a named tuple, a list or a dict",
            )
        factories.need(leaf)
        return float(leaf) if isinstance(leaf, KnownQuotient) else int(leaf) if isinstance(leaf, Rank) else leaf

    returns = structure.map_leaves(returned, add, objects=False)
    if _holds_recorded_value(returns):
        builder.fail(
            ErrorKind.Type,
            "a kernel cannot return a tensor or a run-time number as a dict's key or a tuple's attribute",
        )
    return returns


def _note_dead_stores(function: Any, arguments: dict[str, Any]) -> None:
    """Finds `out = ...` in a kernel that could not be rewritten."""
    if not isinstance(function, types.FunctionType) or HOOKS in function.__code__.co_freevars:
        return
    session, code = context.session(), bytecode(function.__code__)
    lines = {offset: line for start, end, line in function.__code__.co_lines() for offset in range(start, end, 2)}
    for position, instruction in enumerate(code.instructions):
        name = instruction.argval
        stores = instruction.opname == "STORE_FAST" and isinstance(arguments.get(name), Tensor)
        if stores and not code.reads(name, position + 1):
            session.move_to(function.__code__.co_filename, lines[instruction.offset] or 0)
            session.builder.note_rebinding(name, arguments[name]._value, None)


def _tracebacks(error: BaseException) -> Iterator[types.TracebackType]:
    traceback = error.__traceback__
    while traceback is not None:
        yield traceback
        traceback = traceback.tb_next


def _explained(error: NameError) -> Exception:
    """The error to raise for a name that a loop or branch left unbound."""
    undefined = context.state(UndefinedVariables).named_in(error)
    if undefined is None:
        return error
    context.state(Factories).need_all()
    name, last = unbound_name(error), list(_tracebacks(error))[-1]
    position = (last.tb_frame.f_code.co_filename, last.tb_lineno)
    subject = "the returned value" if name == RESULT else f"`{name}`"
    try:
        context.fail_at(
            position,
            ErrorKind.Type,
            f"{subject} {undefined.reason}, at the run-time loop or branch of line {undefined.line}. Only tensors "
            "of one dtype and shape, and numbers, can differ between paths",
        )
    except tilewright.Error as explained:
        return explained.with_traceback(error.__traceback__)


def _without_our_frames(error: BaseException) -> types.TracebackType | None:
    entries = list(_tracebacks(error))
    is_ours = [is_own_namespace(entry.tb_frame.f_globals) for entry in entries]
    if isinstance(error, tilewright.InternalError):
        return error.__traceback__
    kept = None
    for entry, ours in zip(entries[::-1], is_ours[::-1], strict=True):
        # The frame that raised something other than our own errors may show why.
        if not ours or (entry is entries[-1] and not isinstance(error, tilewright.Error)):
            kept = types.TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return kept


@contextlib.contextmanager
def recording(name: str) -> Iterator[context.Session]:
    session = context.Session(name.encode(errors="backslashreplace").decode())
    with context.activate(session), session.cleanups:
        try:
            yield session
        except NameError as error:
            explained = _explained(error)
            if explained is error:
                raise
            raise explained from None
        if regions().open:
            regions().refuse_unfinished()
        context.state(Pinned).check()


def finish(session: context.Session) -> _core.Program:
    program = session.builder.finish()
    for file, line in _core.shrinking_lines(program):
        message = (
            "a tensor that this loop carries takes the valid shape of each iteration's tile, so a short tile shrinks "
            "it for good. Accumulate with `+=`, which keeps its extents, or pad the tile with pypto.fillpad"
        )
        warnings.warn_explicit(message, tilewright.KernelWarning, file, line)
    return program


def record(function: Callable[..., object], arguments: Mapping[str, Argument]) -> Recording:
    """`arguments` describes each of the function's parameters, in order."""
    code = function.__code__
    where = code.co_filename, code.co_firstlineno
    return record_body(function, function.__name__, where, arguments, inspect.signature(function))


def record_body(
    body: Callable[..., object],
    name: str,
    where: tuple[str, int],
    arguments: Mapping[str, Argument],
    signature: inspect.Signature | None = None,
) -> Recording:
    """With no signature, `body` takes the arguments by position. Errors about it as a whole point to `where`."""
    attempt = Attempt(trusts_whole_dims=True)
    while True:
        try:
            return _record(body, name, where, arguments, signature, attempt)
        except StartAgain as request:
            attempt = request.attempt
        except Exception as error:
            error.__traceback__ = _without_our_frames(error)
            raise error  # In Python 3.10, a bare `raise` would restore the frames.


def _record(
    function: Callable[..., object],
    name: str,
    where: tuple[str, int],
    arguments: Mapping[str, Argument],
    signature: inspect.Signature | None,
    attempt: Attempt,
) -> Recording:
    with recording(name) as session:
        session.attempt = attempt
        session.move_to(*where)
        tracers = Tracers(arguments)
        args, kwargs = tuple(tracers.given.values()), {}
        if signature is not None:
            bound = signature.bind_partial()
            bound.arguments.update(tracers.given)
            args, kwargs = bound.args, bound.kwargs
        constants = (each.value for _, each in flattened(arguments.items()) if isinstance(each, ConstantArgument))
        with grad_mode().following(), watching(constants) as guards:
            body = hooks.callee(function)
            session.in_body = True
            returned = body(*args, **kwargs)
            session.in_body = False
            hooks.reads.used(returned)
        if regions().open:
            regions().refuse_unfinished()
        if session.has_trusted_whole_dims and session.builder.has_late_ragged_dims:
            raise StartAgain(attempt._replace(trusts_whole_dims=False))
        tracers.refuse_changed_containers(where)
        returns = _add_results(returned)
        _note_dead_stores(body, tracers.given)
        reads = guards.finish()
    equal_dims = session.builder.equal_dims()
    return Recording(finish(session), frozenset(session.specialised_floats), reads, returns, equal_dims)
