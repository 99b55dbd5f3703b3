"""From recordings to the files of an export."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright import KernelValueError, _core

from ..._caller import fail
from ..._recording import Argument, ConstantArgument, FloatArgument, IntegerArgument, TensorArgument
from .. import arrays
from ..calling import Calling
from . import description

_KINDS = {TensorArgument: "tensor", IntegerArgument: "integer", FloatArgument: "float", ConstantArgument: "constant"}


@dataclass(frozen=True)
class Function:
    """One function of a library. Its overloads are all called alike."""

    name: str
    calling: Calling
    overloads: Sequence[_core.Overload]
    defined_at: tuple[str, int] = ("", 0)

    def given(self) -> dict[str, Argument]:
        return _run_time(self.calling)

    def native(self) -> _core.ExportedFunction:
        given = [(name, _core.GivenKind[_KINDS[type(argument)]]) for name, argument in self.given().items()]
        return _core.ExportedFunction(self.name, given, self.overloads, *self.defined_at)

    def described(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "parameters": [self._parameter(name, argument) for name, argument in self.calling.arguments.items()],
            "returns": description.encode_returns(self.calling.returns),
            "overloads": [_described(overload) for overload in self.overloads],
        }

    def _parameter(self, name: str, argument: Argument) -> dict[str, Any]:
        described: dict[str, Any] = {"name": name, "kind": _KINDS[type(argument)]}
        default = self.calling.signature.parameters[name].default
        if isinstance(argument, ConstantArgument):
            described["value"] = description.encode_value(argument.value)
        elif default is not inspect.Parameter.empty and type(default) in (int, float):
            described["default"] = description.encode_returns(default)
        return described


def _run_time(calling: Calling) -> dict[str, Argument]:
    return {name: given for name, given in calling.arguments.items() if not isinstance(given, ConstantArgument)}


def _described(overload: _core.Overload) -> dict[str, Any]:
    slots = [
        {"dtype": arrays.dtype_name(dtype), "shape": dims, "written": written}
        for dtype, dims, written in overload.parameters()
    ]
    return {"flattens": overload.flattens, "slots": slots}


def completed(overload: _core.Overload, calling: Calling) -> _core.Overload:
    """Adds what the program itself does not say."""
    overload.workspace_limit = calling.workspace_limit
    overload.fixed_floats = {
        slot: argument.value
        for slot, (name, argument) in enumerate(_run_time(calling).items())
        if isinstance(argument, FloatArgument) and name in calling.fixed_floats
    }
    return overload


def checked_name(name: object) -> str:
    try:
        _core.check_operator_name(str(name).encode(errors="backslashreplace").decode())
    except KernelValueError as error:
        fail(KernelValueError, error.message)
    return str(name)


def build(
    name: str,
    functions: Sequence[Function],
    isas: str | Sequence[str] | None,
    *,
    operator: str | None = None,
    details: Mapping[str, Any] | None = None,
    optimisation: int = 2,
    debug_level: int = 0,
) -> dict[str, str | bytes]:
    """Gives each file's contents, the description last. `details` join the description."""
    chosen = [_core.host_isa()] if isas is None else [isas] if isinstance(isas, str) else list(isas)
    if not chosen or not all(isinstance(isa, str) for isa in chosen):
        fail(KernelValueError, f"isas must name one or more ISAs, as in ['avx2', 'avx512'], not {isas!r}")
    contents = {"name": checked_name(name), "operator": operator or name, "isas": chosen, **(details or {})}
    contents["functions"] = [function.described() for function in functions]
    natives = [function.native() for function in functions]
    binary, header, sources = _core.build_library(name, operator or name, chosen, natives, optimisation, debug_level)
    files: dict[str, str | bytes] = {f"lib{name}.so": binary, f"{name}.h": header}
    if debug_level > 1:
        files |= sources
    return files | {f"{name}.json": description.text_of(contents, binary)}
