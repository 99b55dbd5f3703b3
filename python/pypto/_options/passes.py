"""Settings of single passes. There is one pipeline, so `strategy` is ignored."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright import KernelTypeError
from tilewright._caller import fail

from . import store
from .table import PassConfigKey


@dataclass(frozen=True)
class PassConfigs:
    """What happens around a pass. Every pass's result is verified, and no pass can be disabled."""

    dumpGraph: bool
    printGraph: bool = False
    dumpPassTimeCost: bool = False
    preCheck: bool = True
    postCheck: bool = True
    disablePass: bool = False
    healthCheck: bool = False


def _check_key(key: object) -> None:
    if not isinstance(key, PassConfigKey):
        fail(KernelTypeError, f"the key must be a PassConfigKey, such as PassConfigKey.KEY_DUMP_GRAPH, not {key!r}")


def set_pass_config(strategy: str, identifier: str, key: PassConfigKey, value: bool) -> None:
    """Chooses whether the graph is written to the output folder around the pass named `identifier`."""
    _check_key(key)
    store.put({"dump_by_pass": tuple({**dict(store.get("dump_by_pass")), identifier: bool(value)}.items())})


def get_pass_config(strategy: str, identifier: str, key: PassConfigKey, default_value: bool) -> bool:
    """What `set_pass_config` set for the pass, or else `default_value`."""
    _check_key(key)
    chosen: dict[str, bool] = dict(store.get("dump_by_pass"))
    return chosen.get(identifier, default_value)


def set_pass_default_config(key: PassConfigKey, value: bool) -> None:
    """Like `set_pass_config`, for every pass that has no setting of its own."""
    _check_key(key)
    store.put({"dump_by_default": bool(value)})


def get_pass_default_config(key: PassConfigKey, default_value: bool) -> bool:
    """What `set_pass_default_config` set, or else `default_value`."""
    _check_key(key)
    chosen: bool | None = store.get("dump_by_default")
    return default_value if chosen is None else chosen


def get_pass_configs(strategy: str, identifier: str) -> PassConfigs:
    """All the settings that apply to a pass."""
    key = PassConfigKey.KEY_DUMP_GRAPH
    return PassConfigs(get_pass_config(strategy, identifier, key, get_pass_default_config(key, False)))
