"""What the adapters need."""

import importlib
import re
import sys
from typing import Any

from ._errors import ModelError

_OLDEST_TRANSFORMERS = (5, 27)


def import_transformers() -> Any:
    if sys.version_info < (3, 11):
        raise ModelError("models need Python 3.11 or later, as the supported releases of transformers do")
    wanted = f"transformers>={'.'.join(map(str, _OLDEST_TRANSFORMERS))}"
    try:
        transformers = importlib.import_module("transformers")
    except ImportError:
        raise ModelError(f"models need transformers: pip install '{wanted}'") from None
    if tuple(map(int, re.findall(r"\d+", transformers.__version__)[:2])) < _OLDEST_TRANSFORMERS:
        raise ModelError(f"transformers {transformers.__version__} is too old: pip install '{wanted}'")
    return transformers


def import_gguf() -> Any:
    try:
        return importlib.import_module("gguf")
    except ImportError:
        raise ModelError("GGUF files need the package gguf: pip install gguf") from None
