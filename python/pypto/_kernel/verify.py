"""Checks golden data, each pass and the compiled code against the interpreter, on copies of a call's arguments."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tilewright import Error, KernelTypeError, KernelValueError, _core
from tilewright._caller import announce, fail
from tilewright._errors import MismatchError

from . import output, probes, values
from .notes import Notes
from .settings import Settings, warn_of_unknown_passes

_DEFAULT_ATOL = 1e-3
_pending_goldens: list[Any] = []


def set_verify_golden_data(in_out_tensors: Sequence[Any] | None = None, goldens: Sequence[Any] | None = None) -> None:
    """Gives the values to expect of the next call that has `enable_pass_verify` on.

    Args:
        in_out_tensors: Ignored: the call's own arguments are already on the host.
        goldens: An array, or None, for each tensor argument in order, and then for any results.
    """
    if not isinstance(goldens, list | tuple | None):
        fail(KernelTypeError, f"goldens must be a list with one entry for each tensor, not a {type(goldens).__name__}")
    _pending_goldens[:] = goldens or []


def departure(actual: Any, expected: Any, rtol: float, atol: float, origin: list[int] | None = None) -> str | None:
    """None if they agree. The default `atol` shrinks with values that are all below 1, or zeros would pass for them."""
    import numpy

    if atol == _DEFAULT_ATOL:
        atol *= min(numpy.abs(expected[numpy.isfinite(expected)].astype(float)).max(initial=0), 1) or 1
    return values.difference(actual, expected, rtol, atol, origin)


class Verifier:
    """Verifies the calls of one recording. Golden data is checked on every call, and each variant on its first."""

    def __init__(self, settings: Settings, notes: Notes) -> None:
        self._settings = settings
        self._notes = notes
        self._verified: set[object] = set()
        self._log: list[str] = []

    @functools.cached_property
    def _folder(self) -> Path:
        return output.new_folder(f"verify_{self._notes.kernel}")

    @property
    def _tensor_folder(self) -> Path:
        return Path(self._settings.pass_verify_save_tensor_dir or self._folder / "tensor").expanduser()

    def verify(self, call: _core.Call) -> None:
        goldens, _pending_goldens[:] = list(_pending_goldens), []
        announce(f"enable_pass_verify also runs the kernel '{self._notes.kernel}' on the interpreter, which is slow")
        handlers = {
            probes.Purpose.VERIFY_PRINT: probes.print_hit,
            probes.Purpose.VERIFY_SAVE: lambda hit: probes.save_hit(hit, self._tensor_folder),
        }
        reference = call.copy()
        reference.interpret(None, probes.listener(self._notes.probes, handlers))
        try:
            self._save(reference, "00_record")
            self._check_goldens(reference, goldens)
            if call.variant not in self._verified:
                self._check_passes(call, reference)
                self._verified.add(call.variant)
        finally:
            output.write(self._folder / "interpreter.log", "".join(self._log))

    def _check_goldens(self, reference: _core.Call, goldens: list[Any]) -> None:
        notes = self._notes
        slots = [*notes.tensors, *range(len(notes.arguments), reference.parameter_count)]
        if len(goldens) > len(slots):
            fail(KernelValueError, f"there are {len(goldens)} goldens, but '{notes.kernel}' has {len(slots)} tensors")
        expected = {slot: values.host_to_numpy(golden) for slot, golden in zip(slots, goldens) if golden is not None}
        self._log += [f"golden: {notes.name(slot)}: NO_COMPARE\n" for slot in slots if slot not in expected]
        if fault := self._compare("golden", reference, expected):
            fail(MismatchError, f"the kernel '{notes.kernel}', as written, departs from the golden data: {fault}")

    def _check_passes(self, call: _core.Call, reference: _core.Call) -> None:
        expected = {slot: values.to_numpy(reference.read(slot)) for slot in reference.outputs}
        graphs = call.lower()[1:]
        names = [graph.after for graph in graphs]
        named = set(self._settings.pass_verify_pass_filter) - {"all"}
        warn_of_unknown_passes(named, names)
        chosen = names if "all" in self._settings.pass_verify_pass_filter else named.intersection(names) or names
        for number, graph in enumerate(graphs, 1):
            if graph.after in chosen:
                self._check(call, graph, f"{number:02}_{graph.after}", expected)
        if not _core.interpreter_requested():
            self._check(call, None, "compiled", expected)

    def _check(self, call: _core.Call, graph: _core.Graph | None, step: str, expected: dict[int, Any]) -> None:
        """Checks the graph or, with none, the compiled code."""
        trial = call.copy()
        if graph is None:
            trial.compile()
        try:
            trial.run() if graph is None else trial.interpret(graph)
        except Error as error:
            fault: str | None = f"it raises {type(error).__name__}: {error.message}"
            self._log.append(f"{step}: FAILED: {fault}\n")
        else:
            self._save(trial, step)
            fault = self._compare(step, trial, expected)
        if fault:
            culprit = "the compiled code" if graph is None else f"the pass '{graph.after}'"
            fail(
                MismatchError,
                f"{culprit} is the first step whose result for '{self._notes.kernel}' departs from the interpreter's: "
                f"{fault}. If that is only rounding, raise pass_verify_error_tol; otherwise the fault is Tilewright's",
            )

    def _compare(self, step: str, call: _core.Call, expected: dict[int, Any]) -> str | None:
        """Logs a verdict on each tensor, and describes the first that fails."""
        faults = []
        for slot, wanted in expected.items():
            name = self._notes.name(slot)
            fault = departure(values.to_numpy(call.read(slot)), wanted, *self._settings.pass_verify_error_tol)
            self._log.append(f"{step}: {name}: {f'FAILED: {fault}' if fault else 'PASS'}\n")
            faults += [f"in '{name}', {fault}"] if fault else []
        return faults[0] if faults else None

    def _save(self, call: _core.Call, step: str) -> None:
        for slot in call.outputs if self._settings.pass_verify_save_tensor else []:
            values.save(call.read(slot), self._tensor_folder / step, self._notes.name(slot))
