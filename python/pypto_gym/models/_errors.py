"""What can go wrong with a model."""

import inspect
import warnings

from tilewright import Error, KernelWarning


class ModelError(Error, ValueError):
    """A model, a checkpoint or a request that cannot be used."""


class Decline(Exception):
    """A fused module raises this, with its reason, to leave a module or one call of it to the stock code.

    It must not have changed anything yet.
    """


def warn(message: str) -> None:
    """At the user's line."""
    depth, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("pypto_gym", "torch", "transformers"):
        depth, frame = depth + 1, frame.f_back
    warnings.warn(message, KernelWarning, depth)
