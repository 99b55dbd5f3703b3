"""A third reading of the language, beside the compiler and the interpreter, which share one front end.

It also decides which cases have one right answer, bit for bit, and how much work a case is.
"""

from types import SimpleNamespace

from .language import NAMES, CheckFailed, packed
from .numbers import NoOpinion, converted, encode
from .tensor import Argument, Run, TooMuchWork

__all__ = ["Argument", "CheckFailed", "NoOpinion", "Run", "TooMuchWork", "packed", "pypto", "returned"]

pypto = SimpleNamespace(**NAMES)


def returned(tensor):
    """The array that the caller gets."""
    if tensor.valid != tensor.shape:
        raise NoOpinion("a result that is partly valid")
    return encode(converted(tensor.values, tensor.dtype), tensor.dtype)
