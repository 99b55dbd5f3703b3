"""What a library's function may read besides its arguments. One that is not listed may read anything."""

from __future__ import annotations

import enum
import io
import re
import types
from typing import Any

from pypto._recording.guards import kinds


class Behaviour(enum.Enum):
    PURE = enum.auto()
    """It reads only its arguments."""
    OUTPUT = enum.auto()
    """It shows its arguments to somebody, and gives nothing back."""
    FILE = enum.auto()
    """It reads the file that its first argument names."""
    SEEDED = enum.auto()
    """It is pure if it is given a seed."""
    SETTING = enum.auto()
    """It is pure, unless it takes nothing or is named as a getter: then it reads one of its library's settings."""
    UNKNOWN = enum.auto()


_PURE_PACKAGES = frozenset(
    {
        *("builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "dataclasses", "enum"),
        *("typing", "typing_extensions", "types", "copy", "fractions", "numbers", "statistics", "string", "re", "json"),
        *("struct", "bisect", "heapq", "textwrap", "contextlib", "abc", "inspect", "array", "ast", "pprint", "reprlib"),
        *("hashlib", "zlib", "base64", "binascii", "pickle", "unicodedata", "weakref", "keyword", "graphlib", "codecs"),
        *("pypto", "pyasc", "tilewright", "ml_dtypes", "pytest", "hypothesis"),
    }
)
_PURE_CLASSES = frozenset({"decimal", "datetime", "pathlib", "thread", "threading", "contextvars"})
_OUTPUT_PACKAGES = frozenset({"logging", "warnings", "pdb", "traceback"})
# Their code would otherwise be taken for the user's, and it reads the clock.
_DISPLAY_PACKAGES = frozenset({"IPython", "ipykernel", "ipdb", "icecream", "loguru", "rich", "structlog", "tqdm"})
_TORCH_OPERATIONS = frozenset(
    {"torch", "torch._jit_internal", "torch._tensor", "torch.functional", "torch.nn.functional", "torch.nn.init"}
)
_BY_NAME = {
    **dict.fromkeys(("builtins.print", "builtins.breakpoint", "pprint.pprint", "pprint.pp"), Behaviour.OUTPUT),
    **dict.fromkeys(("io.open", "builtins.open", "torch.load", "torch.from_file"), Behaviour.FILE),
    **{f"numpy.{name}": Behaviour.FILE for name in ("load", "loadtxt", "genfromtxt", "fromfile", "memmap")},
    **dict.fromkeys(("builtins.input", "builtins.__import__", "codecs.open"), Behaviour.UNKNOWN),
    **dict.fromkeys(
        ("io.StringIO", "io.BytesIO", "argparse.Namespace", "thread.allocate_lock", "decimal.localcontext"),
        Behaviour.PURE,
    ),
    **{f"posixpath.{name}": Behaviour.PURE for name in ("join", "split", "splitext", "basename", "dirname")},
    "random.Random": Behaviour.SEEDED,
}
_GETTER = re.compile(r"_?(get|is[_A-Z]|are_|has_|current|find|which|lookup|locked|read_)|.*_(count|available|enabled)$")
_SETTER = re.compile(r"_?(set|write|save|dump|print|make|mkdir|touch|remove|unlink|rename|sleep|collect)")


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def receiver_of(function: Any) -> Any:
    """The object whose state a method or another callable object has at hand, or None for a mere function."""
    if isinstance(function, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType):
        owner = function.__self__
        is_method = isinstance(function, types.MethodType) or hasattr(type(owner), function.__name__)
        return owner if is_method and not isinstance(owner, type | types.ModuleType) else None
    is_native = kinds.native_base(type(function)) is type(function) and hasattr(function, "__name__")
    return None if isinstance(function, type) or (is_native and not is_memoised(function)) else function


def module_of(function: Any) -> str:
    if isinstance(function, types.FunctionType):
        return str(function.__globals__.get("__name__"))
    owner = getattr(function, "__self__", None) if not isinstance(function, type) else None
    for source in (owner if isinstance(owner, type) else function, getattr(function, "__objclass__", None)):
        if source is not None and isinstance(module := getattr(source, "__module__", None), str):
            return module
    return str(type(function).__module__)


def is_pytorchs(function: Any) -> bool:
    """Whether it is an operation or a class of PyTorch's, and so not a wrapper that may call the user's code."""
    if isinstance(function, types.FunctionType):
        return module_of(function) in _TORCH_OPERATIONS
    receiver = receiver_of(function)
    return module_of(function).partition(".")[0] == "torch" if receiver is None else kinds.is_torch_tensor(receiver)


def is_memoised(function: object) -> bool:
    return kinds.full_name(type(function)) == "functools._lru_cache_wrapper"


def is_display(value: Any) -> bool:
    """Whether it is a function, a class or an object of a package for logs and progress bars."""
    if isinstance(value, types.MethodType):
        value = value.__self__
    module = module_of(value) if isinstance(value, types.FunctionType | type) else str(type(value).__module__)
    return module.partition(".")[0] in _DISPLAY_PACKAGES


def is_output(value: Any) -> bool:
    """Whether it is a logger, or a file that can only be written."""
    if is_display(value):
        return True
    if issubclass(type(value), io.IOBase) and not issubclass(type(value), io.StringIO | io.BytesIO):
        return value.closed or not value.readable()
    return kinds.is_a(value, "logging", "Logger") or kinds.is_a(value, "logging", "LoggerAdapter")


def is_getter(function: object) -> bool:
    return bool(_GETTER.match(name_of(function)))


def is_setter(function: object) -> bool:
    return bool(_SETTER.match(name_of(function)))


def behaviour_of(function: Any) -> Behaviour:
    """Of a callable that has no receiver."""
    module, name = module_of(function), name_of(function)
    package = module.partition(".")[0].lstrip("_")
    if known := _BY_NAME.get(f"{package}.{name}"):
        return known
    if isinstance(function, type) and issubclass(function, BaseException):
        return Behaviour.PURE
    if package in _OUTPUT_PACKAGES:
        return Behaviour.OUTPUT
    if module.startswith("numpy.random"):
        return Behaviour.SEEDED if isinstance(function, type) or name == "default_rng" else Behaviour.UNKNOWN
    if package in ("torch", "numpy"):
        return Behaviour.PURE if isinstance(function, type) else Behaviour.SETTING
    is_pure = package in _PURE_PACKAGES or (package in _PURE_CLASSES and isinstance(function, type))
    return Behaviour.PURE if is_pure or isinstance(function, types.MethodDescriptorType) else Behaviour.UNKNOWN
