"""Tells the user's code from library code, which is neither rewritten, guarded nor blamed for errors."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
import types

_PACKAGES = frozenset(
    {
        "pypto",
        "pyasc",
        "torch",
        "torch_npu",
        "torchair",
        "numpy",
        "ml_dtypes",
        "pytest",
        "_pytest",
        "hypothesis",
        "typing_extensions",
    }
)
# The rest of `tilewright`, such as the benchmarks, has kernels of its own.
_OWN_MODULES = tuple(f"tilewright.{name}" for name in ("_backend", "_caller", "_export", "_interop", "_npu"))
_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")


@functools.lru_cache(maxsize=4096)
def _is_library(module: str, file: str | None) -> bool:
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        # The user may have a `test` or `code` module of their own.
        return file is None or file.startswith(_STANDARD_LIBRARY)
    return package in _PACKAGES or module.startswith(_OWN_MODULES)


def is_library_namespace(namespace: dict[str, object]) -> bool:
    """Whether these are the globals of a library module."""
    name, file = namespace.get("__name__"), namespace.get("__file__")
    # Code given to `exec` with bare globals has no module name.
    return isinstance(name, str) and _is_library(name, file if isinstance(file, str) else None)


def is_own_namespace(namespace: dict[str, object]) -> bool:
    """Whether these are the globals of the language, or of what it runs on."""
    name = str(namespace.get("__name__"))
    return name.partition(".")[0] == "pypto" or name.startswith(_OWN_MODULES)


def is_library_class(kind: type) -> bool:
    name = kind.__module__
    if name == "builtins":
        return not any(isinstance(member, types.FunctionType) for member in vars(kind).values())
    module = sys.modules.get(name)
    return module is not None and is_library_namespace(vars(module))
