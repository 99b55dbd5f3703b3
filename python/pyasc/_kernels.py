"""Kernels whose parameters are chosen by a program, and not written out."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from pypto._kernel.kernel import Kernel


def with_parameters(
    body: Callable[..., Any], name: str, annotations: Mapping[str, Any], defined_at: tuple[str, int]
) -> Callable[..., Any]:
    """`body(*arguments)` as a function of those parameters. Errors about it as a whole point to `defined_at`."""

    def function(*arguments: Any) -> Any:
        return body(*arguments)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(key, kind, annotation=annotation) for key, annotation in annotations.items()]
    vars(function)["__signature__"] = inspect.Signature(parameters)
    function.__name__ = function.__qualname__ = name
    function.__code__ = function.__code__.replace(co_filename=defined_at[0], co_firstlineno=defined_at[1])
    return function


def interpret(kernel: Kernel, *arguments: Any) -> Any:
    return kernel._launch_with(lambda call: call.interpret(), True, *arguments)
