"""Operators as Python classes. docs/operator-classes.md is the reference."""

from ._compiling import CompiledOperator, compile_op
from ._config import CompileConfig
from ._dtypes import DataType
from ._operator import Operator
from ._registry import OpRegistry
from ._tensor import Tensor, where

__version__ = "0.2.0"
"""Of the interface that this package follows, and not of Tilewright."""

__all__ = ["CompileConfig", "CompiledOperator", "DataType", "OpRegistry", "Operator", "Tensor", "compile_op", "where"]
