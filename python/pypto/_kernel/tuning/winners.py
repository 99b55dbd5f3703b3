"""The winners of earlier tunings, in the disk cache.

An entry is a JSON object. `version` and `winner`, a position in the list of candidates, are what is read back. The
cache adds a checksum, so a damaged entry is not found.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from tilewright import ToolchainError, _core
from tilewright._caller import announce

_VERSION = 1


def key_of(parts: Sequence[object]) -> str:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=16).hexdigest()


def _read(key: str) -> dict[str, Any]:
    try:
        entry = json.loads(_core.Cache().find_tuning(key) or b"{}")
    except (ValueError, RecursionError):
        return {}
    return entry if isinstance(entry, dict) and type(entry.get("version")) is int else {}


def load(key: str) -> int | None:
    entry = _read(key)
    winner = entry.get("winner")
    return winner if entry.get("version") == _VERSION and type(winner) is int else None


def save(key: str, kernel: str, winner: int, parameters: str, seconds: float) -> None:
    if _read(key).get("version", 0) > _VERSION:
        return  # A later release shares this cache, and still wants its entry.
    entry = {"version": _VERSION, "kernel": kernel, "winner": winner, "parameters": parameters, "seconds": seconds}
    cache = _core.Cache()
    try:
        cache.publish_tuning(key, json.dumps(entry) + "\n")
    except ToolchainError:
        announce(f"tunings cannot be saved in {cache.folder}, so each process tunes again. Set TILEWRIGHT_CACHE_DIR")
