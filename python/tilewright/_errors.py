"""The exceptions and the warning that Tilewright raises."""

from __future__ import annotations


class PyptoError(Exception):
    """The root of PyPTO's classes of error, which say at what stage one arose."""


class ParserError(PyptoError):
    """Python that cannot be made into a kernel."""


class PyptoGeneralError(PyptoError):
    """The base of the other stages."""


class FeError(PyptoGeneralError):
    """A bad argument to a kernel or to a function of the language."""


class PassError(PyptoGeneralError):
    """A failure to compile a recorded kernel."""


class PyptoRtError(PyptoGeneralError):
    """A failure while a kernel runs."""


class VerifyError(PyptoGeneralError):
    """A failed comparison under `enable_pass_verify`."""


class Error(PyptoError):
    """The base of Tilewright's exceptions. Each subclass is also the matching built-in exception, and PyPTO's.

    Attributes:
        message: What went wrong, without the position.
        file: The file of the responsible line, or None if there is no such line.
        line: Its number, or None.
        source: Its text, or "" if it could not be read.
        label: The semantic label in force there, or "".
    """

    def __init__(
        self, message: str, file: str | None = None, line: int | None = None, source: str = "", label: str = ""
    ) -> None:
        super().__init__(message)
        self.message = message
        self.file = file
        self.line = line
        self.source = source
        self.label = label

    def __str__(self) -> str:
        if self.file is None:
            return self.message
        text = f"{self.file}:{self.line}: {self.message}"
        if self.source:
            text += f"\n    {self.source}"
        if self.label:
            text += f"\n    (labelled {self.label!r})"
        return text

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.message,), self.__dict__


class KernelTypeError(Error, TypeError, FeError):
    """A value of the wrong type or dtype, or a wrong set of arguments."""


class KernelValueError(Error, ValueError, FeError):
    """A value of the right type that cannot be used."""


class StaleValueError(KernelValueError, RuntimeError):
    """A backward needs what is no longer there, which in PyTorch is a RuntimeError."""


class ShapeError(Error, ValueError, FeError):
    """Ranks or dims that do not fit together."""


class KernelIndexError(Error, IndexError, RuntimeError, FeError, PyptoRtError):
    """An index or offset out of range. PyTorch raises IndexError for some operators, and RuntimeError for others."""


class KernelZeroDivisionError(Error, ZeroDivisionError, RuntimeError, FeError, PyptoRtError):
    """An integer division by zero, which in PyTorch is a RuntimeError."""


class CheckError(Error, RuntimeError, PyptoRtError):
    """A failed `pypto.check`, or a failed comparison in a checking mode."""


class MismatchError(CheckError, VerifyError):
    """What `enable_pass_verify` raises."""


class UnsupportedError(Error, NotImplementedError, ParserError, FeError):
    """Something meaningful that Tilewright cannot do."""


class KernelMemoryError(Error, MemoryError, PyptoRtError):
    """Memory ran out, or the kernel's workspace limit was reached."""


class ToolchainError(Error, RuntimeError, PassError):
    """The C++ compiler or the kernel cache failed."""


class SimulationError(Error, RuntimeError, PyptoRtError):
    """The simulator found that an Ascend kernel's source breaks a rule of the chip."""


class InternalError(Error, RuntimeError, PassError):
    """A fault in Tilewright itself."""


class KernelWarning(UserWarning):
    """The category of all of Tilewright's warnings."""


for _public in (Error, KernelWarning, *Error.__subclasses__()):
    _public.__module__ = "tilewright"
