"""What is known of an object's state from its class alone."""

from __future__ import annotations

import collections
import functools
import gc
import sys
import types
from contextvars import ContextVar
from typing import Any

from pypto._recording.interface import ABSENT

ATOMS = frozenset({int, float, bool, complex, str, bytes, range, types.NoneType, types.EllipsisType})
CONTAINERS = (list, dict, set, collections.deque)

_HOLDERS = (tuple, frozenset, slice, memoryview, ContextVar, types.MappingProxyType)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
# Nothing that a body can compute with changes in these, though they are hashed by identity or not at all.
_STATELESS = frozenset(
    {
        *(f"torch.{name}" for name in ("dtype", "layout", "memory_format", "finfo", "iinfo", "qscheme")),
        *("numpy.ufunc", "numpy.finfo", "numpy.iinfo", "_thread.lock", "_thread.RLock", "_struct.Struct"),
        *("functools._lru_list_elem", "_abc._abc_data", "builtins.NotImplementedType", "builtins.PyCapsule"),
        *("builtins.member_descriptor", "builtins.getset_descriptor", "_collections._tuplegetter"),
    }
)


def full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def is_a(value: object, module: str, name: str) -> bool:
    """For a class whose module need not have been imported. It runs none of the value's code."""
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def is_torch_tensor(value: object) -> bool:
    return is_a(value, "torch", "Tensor")


def is_ours(module: object) -> bool:
    return str(module).partition(".")[0] in ("pypto", "tilewright")


def is_fixed_class(kind: type) -> bool:
    """Whether Python refuses to set its attributes."""
    return not kind.__flags__ & _HEAP_TYPE or bool(kind.__flags__ & _IMMUTABLE_TYPE)


def native_base(kind: type) -> type:
    """The nearest base that keeps state outside attributes, or `object`."""
    for base in kind.__mro__:
        is_native = is_fixed_class(base) or isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        if is_native and base.__basicsize__ > object.__basicsize__:
            return base
    return object


@functools.lru_cache(maxsize=1024)
def _is_immutable(kind: type, _identity: int) -> bool:
    module, hash_of = str(kind.__module__), member_of(kind, "__hash__")
    if is_ours(module) or full_name(kind) in _STATELESS or kind is object:
        return True
    if module.startswith("pathlib") or module in ("fractions", "typing"):
        return True
    holds_others = issubclass(kind, _HOLDERS) or "__call__" in vars(kind)
    is_value = hash_of not in (None, object.__hash__)  # Python's rule for what may be hashed by value.
    return is_value and native_base(kind) is kind and not holds_others and not kind.__dictoffset__


def is_immutable(value: object) -> bool:
    """Whether it neither changes nor holds what can. The language's own objects belong to the recording."""
    kind: Any = type(value)
    return kind in ATOMS or (not issubclass(kind, type) and _is_immutable(kind, id(kind)))


def namespace_of(kind: type) -> dict[str, Any]:
    """The dict behind `vars(kind)`."""
    namespace: dict[str, Any] = gc.get_referents(vars(kind))[0]
    return namespace


def member_of(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), ABSENT)
