"""Tells whether a name in PyTorch or transformers still means what their source files say.

A function may have been replaced before this package was even imported, so there is no earlier state to compare with.
The files' bytecode is the witness.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any

_LIBRARIES = ("torch", "transformers", "peft")
# `kernels`, if it is installed, wraps some of transformers' functions in modules.
_PLUMBING = sys.stdlib_module_names | {"typing_extensions", "kernels"}


def package_of(thing: Any) -> str:
    """Where it was made. A wrapper copies `__module__`, but not its globals."""
    if isinstance(thing, FunctionType):
        home = thing.__globals__.get("__name__")
    else:
        home = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    return str(home).partition(".")[0]


def is_in_library(thing: Any) -> bool:
    return package_of(thing) in _LIBRARIES


def is_plumbing(thing: Any) -> bool:
    return package_of(thing) in _PLUMBING


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def _inside(wrapper: Any) -> Any:
    if package_of(getattr(type(wrapper), "forward", None)) == "kernels":
        return vars(wrapper).get("forward") or inspect.getclosurevars(type(wrapper).forward).nonlocals.get("func")
    return getattr(wrapper, "__dict__", {}).get("__wrapped__")


def unwrapped(value: Any) -> list[Any]:
    """The value, and all that it wraps, from the outside in."""
    chain = [value.fget if isinstance(value, property) else getattr(value, "__func__", value)]
    while len(chain) < 32 and (inner := _inside(chain[-1])) is not None:
        chain.append(inner)
    return chain


@functools.cache
def _codes_from(loader: Any, module: str) -> dict[str, list[CodeType]]:
    codes: dict[str, list[CodeType]] = {}
    with contextlib.suppress(AttributeError, ImportError, OSError, SyntaxError):  # Native modules have no source.
        for code in codes_in(loader.get_code(module)):
            codes.setdefault(code.co_name, []).append(code)
    return codes


def _loader_of(module: str) -> Any:
    return getattr(sys.modules.get(module), "__dict__", {}).get("__loader__")


def codes_of(module: str) -> list[CodeType]:
    """All that its source has."""
    return [code for codes in _codes_from(_loader_of(module), module).values() for code in codes]


def is_intact(thing: Any) -> bool:
    if not isinstance(thing, FunctionType):
        kind = thing if isinstance(thing, type) else type(thing)
        return is_in_library(kind) or (is_plumbing(kind) and package_of(kind) != "unittest")
    if not is_in_library(thing):
        return is_plumbing(thing)
    codes = _codes_from(thing.__globals__.get("__loader__"), thing.__globals__["__name__"])
    return not codes or thing.__code__ in codes.get(thing.__code__.co_name, ())


def _label(thing: Any) -> str:
    return str(getattr(thing, "__name__", type(thing).__name__))


@dataclass
class _Statement:
    """One that binds a name: all that it mentions, and its constants."""

    names: set[str] = field(default_factory=set)
    constants: list[Any] = field(default_factory=list)
    is_import: bool = False

    def definition_of(self, name: str) -> CodeType | None:
        bodies = (inner for each in self.constants if isinstance(each, CodeType) for inner in codes_in(each))
        return next((body for body in bodies if body.co_name == name), None)

    def could_make(self, name: str, chain: list[Any]) -> bool:
        body = self.definition_of(name)
        if body is None or isinstance(chain[-1], type):
            is_from_a_factory = "<locals>" in getattr(chain[-1], "__qualname__", "")
            return is_from_a_factory or any(_label(each) in self.names | {name} for each in chain)
        functions = [each for each in chain if isinstance(each, FunctionType)]
        defined = next((each for each in functions if each.__code__ == body), None)
        if defined is None:
            return False
        decorators = {package_of(each) for each in functions} - _PLUMBING - {package_of(defined)}
        return decorators <= self.names and self._has_defaults(defined.__defaults__ or ())

    def _has_defaults(self, defaults: tuple[Any, ...]) -> bool:
        """Literal defaults are one constant. Tuples of strings may be annotations or the names of keywords."""
        tuples = [each for each in self.constants if isinstance(each, tuple) and len(each) == len(defaults)]
        literal = [each for each in tuples if not all(isinstance(item, str | type(...)) for item in each)]
        return not literal or repr(defaults) in map(repr, tuples)


@functools.cache
def _statements_in(body: CodeType) -> dict[str, list[_Statement]]:
    statements: dict[str, list[_Statement]] = {}
    statement = _Statement()
    for instruction in dis.get_instructions(body):
        if instruction.opname in ("STORE_NAME", "STORE_GLOBAL"):
            statements.setdefault(instruction.argval, []).append(statement)
            statement = _Statement()
        elif instruction.opname == "POP_TOP":
            statement = _Statement()
        elif instruction.opcode in dis.hasconst:
            statement.constants.append(instruction.argval)
        elif instruction.opcode in dis.hasname:
            statement.names.add(instruction.argval)
            statement.is_import |= instruction.opname == "IMPORT_FROM"
    return statements


def _statements_of(module: str, class_name: str | None) -> dict[str, list[_Statement]]:
    return _statements_from(_loader_of(module), module, class_name)


@functools.cache
def _statements_from(loader: Any, module: str, class_name: str | None) -> dict[str, list[_Statement]]:
    bodies = _codes_from(loader, module).get(class_name or "<module>", ())
    merged: dict[str, list[_Statement]] = {}
    for body in bodies:
        for name, statements in _statements_in(body).items():
            merged.setdefault(name, []).extend(statements)
    return merged


def is_registered_rightly(key: str, value: Any) -> bool:
    """For a function that no statement binds. The libraries name such a one after its key."""
    chain = unwrapped(value)
    word = "silu" if key == "swish" else key.strip("_").lower()
    return all(map(is_intact, chain)) and any(word in _label(each).lower() for each in chain)


def is_original(module: str, class_name: str | None, name: str, value: Any) -> bool:
    """Whether this callable or property is the one that a library's module, or a class in it, has under `name`."""
    statements = _statements_of(module, class_name).get(name)
    if not statements:
        return is_registered_rightly(name, value)
    chain = unwrapped(value)
    # PyTorch imports its helpers under other names than their own.
    is_helper = module.startswith("torch.") and class_name is None and any(each.is_import for each in statements)
    return all(map(is_intact, chain)) and (is_helper or any(each.could_make(name, chain) for each in statements))


def is_defined(kind: type, name: str) -> bool:
    """Whether the source of a library's class has this method."""
    statements = _statements_of(kind.__module__, kind.__name__).get(name, ())
    return any(each.definition_of(name) for each in statements)


def is_made_by(parent: type, child: type) -> bool:
    """Whether a library's constructor names the class of this child."""
    statements = _statements_of(parent.__module__, parent.__name__).get("__init__", ())
    constructors = filter(None, (each.definition_of("__init__") for each in statements))
    return is_in_library(child) and any(child.__name__ in each.co_names for each in constructors)
