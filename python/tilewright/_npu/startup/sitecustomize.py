"""Runs as Python starts under `tilewright run`, and keeps the emulated NPU from other programs that a script starts."""

import os
import sys

_startup, _packages, *_given = os.environ.pop("PYTHONPATH").split(os.pathsep)
if _given:
    os.environ["PYTHONPATH"] = os.pathsep.join(_given)
sys.path.remove(os.path.abspath(_startup))

# This file hid any other of its name. If there is none, `site` expects the ImportError.
del sys.modules["sitecustomize"]
__import__("sitecustomize")
