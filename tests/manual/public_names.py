"""Lists what docs/compatibility.md promises. Run this file to write the list again."""

import argparse
import dataclasses
import enum
import importlib
import inspect
import re
from pathlib import Path

import tilewright
from tilewright import _cli

LIST = Path(__file__).with_suffix(".txt")
PLUMBING = {f"__{name}__" for name in ("init", "new", "repr", "copy", "deepcopy", "reduce_ex", "setattr", "setstate")}
PACKAGES = ("pyasc", "pypto", "pypto_gym", "tilewright")
# Users get these objects, and never import their classes.
RETURNED = {
    "<capture>": "pypto._kernel.capturing.graph.Graph",
    "<autotuned kernel>": "pypto._kernel.tuning.tuned.TunedKernel",
    "<custom op>": "pypto._kernel.custom_op.CustomOp",
    "<options>": "pypto._kernel.scopes.ScopedOptions",
    "<current scope>": "pypto._kernel.scopes.CurrentScope",
    "pypto.platform": "pypto._options.platform.Platform",
    "<explanation>": "pypto._kernel.explanation.Explanation",
    "<compiled for the CPU>": "pypto._kernel.compiled.CpuKernel",
    "<compiled for Ascend>": "pypto._kernel.ascend.compiled.AscendKernel",
    "<compiled for CUDA>": "pypto._kernel.cuda.CudaKernel",
    "<estimate>": "pypto._kernel.ascend.estimate.Estimate",
    "<loaded library>": "tilewright._export.loading.ExportedOperator",
}


def public_modules():
    root = Path(tilewright.__file__).parents[1]
    for file in sorted(file for package in PACKAGES for file in (root / package).rglob("*.py")):
        parts = [part for part in file.relative_to(root).with_suffix("").parts if part != "__init__"]
        if not any(part.startswith("_") for part in parts):
            yield importlib.import_module(".".join(parts))


class Default:
    """Prints alike in every process and version of Python."""

    def __init__(self, value):
        named = isinstance(value, enum.Enum)
        self._text = f"{type(value).__name__}.{value.name}" if named else re.sub(r"<.*>", "...", repr(value))

    def __repr__(self):
        return self._text


def signature_of(function):
    """Names, kinds and defaults. Annotations may be made more exact at any time."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return "(...)"
    bare = [
        inspect.Parameter(
            each.name, each.kind, default=each.empty if each.default is each.empty else Default(each.default)
        )
        for each in parameters
        if not each.name.startswith("_")
    ]
    return str(inspect.Signature(bare))


def is_ours(owner):
    return getattr(owner, "__module__", "").partition(".")[0] in PACKAGES


def members_of(name, owner):
    if issubclass(owner, enum.Enum):
        yield from (f"{name}.{member}" for member in owner.__members__)
        return
    members = {}
    for base in filter(is_ours, reversed(owner.__mro__)):
        members |= dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
    for member, value in members.items():
        is_method = inspect.isfunction(value) or isinstance(value, staticmethod | classmethod)
        is_operator = is_method and member.endswith("__") and member not in PLUMBING
        # Those that Python writes for a class vary with its version.
        if not member.startswith("_") or (is_operator and is_ours(value) and not dataclasses.is_dataclass(owner)):
            yield f"{name}.{member}{signature_of(getattr(owner, member)) if is_method else ''}"


def python_names():
    for module in public_modules():
        yield module.__name__
        for short in getattr(module, "__all__", ()):
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            if not inspect.isclass(value):
                yield name + (signature_of(value) if callable(value) else "")
            elif issubclass(value, BaseException):
                yield from (f"{name} extends {base.__name__}" for base in value.__mro__[1:-2])
            else:
                yield name + ("" if issubclass(value, enum.Enum) else signature_of(value))
                yield from members_of(name, value)
    for name, path in RETURNED.items():
        module, _, short = path.rpartition(".")
        yield from members_of(name, getattr(importlib.import_module(module), short))


def options_of(name, parser):
    yield name
    for action in parser._actions:
        yield from (f"{name} {option}" for option in action.option_strings if action.dest != "help")
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                yield from options_of(f"{name} {word}", inner)


def public_names():
    names = set(python_names())
    for word, command in _cli._COMMANDS.items():
        parser = argparse.ArgumentParser()
        if hasattr(command, "add_arguments"):
            command.add_arguments(parser)
        names.update(options_of(f"$ tilewright {word}", parser))
    return sorted(names)


if __name__ == "__main__":
    LIST.write_text("\n".join(public_names()) + "\n")
