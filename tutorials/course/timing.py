"""A quick timing. `tilewright bench` is the careful way."""

import timeit
from collections.abc import Callable


def microseconds(call: Callable[[], object], calls: int = 10) -> float:
    """The time of one call, in the best of five rounds, so that compiling and cold caches do not count."""
    return min(timeit.repeat(call, number=calls, repeat=5)) / calls * 1e6
