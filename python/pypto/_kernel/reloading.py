"""Has IPython's %autoreload update a kernel as it does a function, so that a name imported earlier follows an edit."""

from __future__ import annotations

import functools
import sys
from typing import Any


def _update(old: Any, new: Any) -> None:
    # This breaks the guards of the kernels and captures that have the old body in them.
    old.__wrapped__.__code__ = old.__wrapped__.__code__.replace()
    old._restore(new._portable_state())


@functools.cache
def _add_rule(autoreload: Any, kind: type) -> None:
    rules = getattr(autoreload, "UPDATE_RULES", [])
    rules.append((lambda old, new: type(old) is type(new) is kind, _update))


def follow_reloads(kind: type) -> None:
    """Call it whenever a kernel of that class is made, since the extension may be loaded at any time."""
    autoreload = sys.modules.get("IPython.extensions.autoreload")
    if autoreload is not None:
        _add_rule(autoreload, kind)
