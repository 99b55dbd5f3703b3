"""`pypto.platform`, by which a program adapts to the chip."""

from __future__ import annotations

from tilewright import KernelTypeError, _npu
from tilewright._caller import fail
from tilewright._interop import npu

from . import chips, store
from .table import RunMode


class Platform:
    """The Ascend chip that kernels are written for."""

    __slots__ = ()

    @property
    def npuarch(self) -> str:
        """Either "DAV_2201" for the 910B, or "DAV_3510" for the 950.

        It follows the chip in use until it is set, and again once it is set to None.
        """
        stated: str | None = store.get("npuarch")
        named = store.get("soc_version")
        own = named if store.get("run_mode") == RunMode.SIM else None
        chip = own or _npu.simulated_chip() or named or npu.current_chip()
        return stated or chips.architecture_of(chips.chosen(chip, None))

    @npuarch.setter
    def npuarch(self, value: str | None) -> None:
        if not isinstance(value, str | None):
            fail(KernelTypeError, f"npuarch is a name such as 'DAV_3510', not {value!r}")
        store.put({"npuarch": value})

    def __repr__(self) -> str:
        return f"<platform {self.npuarch}>"


platform = Platform()
