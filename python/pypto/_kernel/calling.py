"""How a recording is called, which an exported library must keep."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import NamedTuple

from .._recording import Argument


class Calling(NamedTuple):
    signature: inspect.Signature
    arguments: Mapping[str, Argument]
    fixed_floats: frozenset[str]  # The float arguments whose values the recording needed.
    returns: object
    workspace_limit: int  # In bytes. 0 is no limit.
