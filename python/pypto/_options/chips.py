"""The vendor's names for Ascend chips and their architectures."""

from __future__ import annotations

from tilewright import UnsupportedError, _core
from tilewright._caller import fail

_DEFAULT_CHIP, _NEWEST_CHIP = "ascend910b", "ascend950"
_DEFAULT_ARCHITECTURE, _NEWEST_ARCHITECTURE = "DAV_2201", "DAV_3510"

# A model that has no figures of its own counts as the first of these whose prefix it has.
_BY_PREFIX = {
    **{f"ascend910b{number}": f"ascend910b{number}" for number in range(1, 5)},
    "ascend910b": _DEFAULT_CHIP,
    "ascend910c": "ascend910_9391",
    "ascend910_93": "ascend910_9391",
    "ascend910_95": _NEWEST_CHIP,
    "ascend950": _NEWEST_CHIP,
}


def named(soc_version: str) -> str:
    """The target for a name such as "Ascend910B2C"."""
    name = soc_version.lower().encode(errors="backslashreplace").decode()
    try:
        return _core.AscendTarget.named(name).name
    except UnsupportedError as error:
        nearest = next((chip for prefix, chip in _BY_PREFIX.items() if name.startswith(prefix)), None)
        return nearest or fail(UnsupportedError, error.message)


def chosen(soc_version: str | None, npuarch: str | None) -> str:
    """The chip that those two options stand for."""
    if soc_version:
        return named(soc_version)
    return _NEWEST_CHIP if npuarch == _NEWEST_ARCHITECTURE else _DEFAULT_CHIP


def architecture_of(chip: str) -> str:
    return _NEWEST_ARCHITECTURE if chip.startswith(_NEWEST_CHIP) else _DEFAULT_ARCHITECTURE
