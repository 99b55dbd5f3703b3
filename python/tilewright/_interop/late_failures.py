"""A GPU or an NPU finds a failed check after the call has returned."""

from __future__ import annotations

import sys
from collections.abc import Callable

from tilewright._errors import Error


def report_last_failure(synchronise: Callable[[], None], device: str) -> None:
    """For the end of the process."""
    try:
        synchronise()
    except Error as error:
        print(f"tilewright: a kernel failed on the {device}, and no later call raised it:\n{error}", file=sys.stderr)
