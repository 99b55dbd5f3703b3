"""Runs first in each process that a test starts, and saves it most of the time of collecting garbage."""

import atexit
import gc
import sys

gc.set_threshold(50_000)


@atexit.register
def skip_last_collections():
    """The many processes without PyTorch still test that our objects are freed well at exit."""
    if "torch" in sys.modules:
        gc.freeze()
