"""Whether a module's `forward` only computes a function of its arguments, its tensors and its plain attributes.

A trace shows PyTorch's operators. It would show neither what else the code does, nor what else its result depends on.
"""

from __future__ import annotations

import dis
import functools
import itertools
import logging
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import nn

from . import _origins as origins
from ._errors import Decline
from ._stock_code import stock_code_of

_WRITES = {"STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL"}
_BUILTINS = {
    *("abs", "all", "any", "bool", "float", "getattr", "hasattr", "int", "isinstance", "len", "list", "max", "min"),
    *("range", "super", "tuple", "zip", "AssertionError", "NotImplementedError", "RuntimeError", "ValueError"),
}
# These differ between a trace and a call, or between two calls.
_CONTEXT = {
    *("requires_grad", "is_grad_enabled", "is_inference_mode_enabled", "get_default_dtype", "distributed"),
    *("stride", "is_contiguous", "storage_offset", "as_strided", "data_ptr"),
}
_OF_EVERY_MODULE = {*vars(nn.Module()), "forward", "_old_forward", "_hf_hook"} - {"training"}
_IMPURE = "its code may do more than compute a result: it uses '{}'"


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    return (each for inner in origins.codes_in(code) for each in dis.get_instructions(inner))


@functools.cache
def written_by(code: CodeType) -> str | None:
    """A global that this method sets, or an attribute of its instance."""
    for before, each in itertools.pairwise(_instructions(code)):
        owner = before.argval[-1] if isinstance(before.argval, tuple) and before.argval else before.argval
        if each.opname in _WRITES and ("GLOBAL" in each.opname or owner == code.co_varnames[0]):
            return each.argval
    return None


@functools.cache
def _reads(code: CodeType) -> tuple[set[str], set[str]]:
    """All the names that it mentions, and the globals among them."""
    instructions = list(_instructions(code))
    for each in instructions:
        is_outer_write = each.opname == "STORE_DEREF" and each.argval in code.co_freevars
        if each.opname in (*_WRITES, "IMPORT_NAME") or is_outer_write:
            raise Decline(_IMPURE.format(each.argval))
    names = {each.argval for each in instructions if isinstance(each.argval, str)}
    if names & _CONTEXT:
        raise Decline(_IMPURE.format(min(names & _CONTEXT)))
    return names, {each.argval for each in instructions if each.opname == "LOAD_GLOBAL"}


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, int | float | str | torch.dtype | torch.device)


class _Inspection:
    def __init__(self, module: nn.Module) -> None:
        self._module, self._seen = module, set[FunctionType]()
        self._bases = [base for base in type(module).__mro__[:-1] if origins.package_of(base) != "torch"]

    def describe(self, value: Any, name: str) -> Any:
        """Equal for two values only if they have the same effect."""
        if _is_constant(value):
            return repr(value)
        if isinstance(value, MethodType) and value.__self__ is self._module:
            return "method", self.describe(value.__func__, name)
        if isinstance(value, functools.partial):
            return self.describe(value.func, name), self.describe((value.args, tuple(value.keywords.items())), name)
        if isinstance(value, FunctionType | property | staticmethod | classmethod):
            for function in origins.unwrapped(value):
                self._read(function, name)
            return value
        is_arithmetic = isinstance(value, ModuleType | BuiltinFunctionType | type)
        if is_arithmetic and (origins.package_of(value) in ("torch", "math") or value in self._bases):
            return value
        raise Decline(_IMPURE.format(name))

    def _read(self, function: Any, name: str) -> None:
        if not isinstance(function, FunctionType):
            self.describe(function, name)
            return
        home, package = str(function.__globals__.get("__name__")), origins.package_of(function)
        if function in self._seen or package == "torch" or home.startswith("transformers.utils."):
            return
        self._seen.add(function)
        # A snapshot watches the globals of no other code.
        if package not in ("transformers", origins.package_of(type(self._module))):
            raise Decline(_IMPURE.format(name))
        names, loaded = _reads(function.__code__)
        held = {each: function.__globals__[each] for each in loaded & function.__globals__.keys()}
        if others := loaded - held.keys() - _BUILTINS:
            raise Decline(_IMPURE.format(min(others)))
        cells = zip(function.__code__.co_freevars, function.__closure__ or ())
        members = [(each, vars(base)[each]) for base in self._bases for each in sorted(names & vars(base).keys())]
        defaults = [
            (name, each) for each in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        ]
        for each, value in (*held.items(), *((each, cell.cell_contents) for each, cell in cells), *members, *defaults):
            if package != "transformers" or not self._is_vouched_for(value, each):
                self.describe(value, each)

    def _is_vouched_for(self, value: Any, name: str) -> bool:
        """Of the registry of activations, a snapshot watches only these entries."""
        is_silu = name == "ACT2FN" and vars(self._module).get("activation") in ("silu", "swish")
        return is_silu or isinstance(value, logging.Logger)


def tensors_of(module: nn.Module) -> dict[tuple[str, str], torch.Tensor]:
    """Its own, by the table and the name of each."""
    tables = {table: vars(module)[table] for table in ("_parameters", "_buffers")}
    return {(table, name): each for table, held in tables.items() for name, each in held.items() if each is not None}


def settings_of(module: nn.Module) -> tuple[Any, ...]:
    """Equal for two modules of one class only if they compute the same function. Declines if it is no function."""
    inspection, names = _Inspection(module), stock_code_of(module).names | {"training"}
    inspection.describe(type(module).forward, "forward")
    settings = []
    for name in sorted(vars(module).keys() & names - _OF_EVERY_MODULE):
        value = vars(module)[name]
        if name == "config" and origins.package_of(type(module)) == "transformers":
            settings.append((name, object()))  # Only a snapshot follows that, so it is like no other.
        else:
            settings.append((name, inspection.describe(tuple(value) if type(value) is list else value, name)))
    return tuple(settings)
