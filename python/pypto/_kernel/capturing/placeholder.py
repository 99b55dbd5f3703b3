"""What `Graph.input` returns for a number."""

from __future__ import annotations

from typing import NoReturn

from tilewright import KernelTypeError
from tilewright._caller import fail


class NumberPlaceholder:
    """Only a kernel's argument. Python may not read the number, since what it made of it would never be renewed."""

    def __init__(self, name: str, value: int | float) -> None:
        self._name = name
        self._value = value

    def __repr__(self) -> str:
        return f"<the input {self._name!r} of a capture, first {self._value!r}>"

    def _refuse(self, *_operands: object) -> NoReturn:
        fail(
            KernelTypeError,
            f"the input {self._name!r} can only be passed to a kernel while its graph captures, since a replay runs no "
            "Python. Compute with it inside the kernel, or make what you need an input of its own",
        )

    __bool__ = __index__ = __int__ = __float__ = __neg__ = __abs__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _refuse
    __hash__ = object.__hash__
