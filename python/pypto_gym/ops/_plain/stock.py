"""The implementations in transformers, which are rivals in benchmarks where it is installed."""

import importlib
from typing import Any


def modeling(model: str) -> Any:
    """The module of a model's classes, or None."""
    try:
        return importlib.import_module(f"transformers.models.{model}.modeling_{model}")
    except ImportError:
        return None
