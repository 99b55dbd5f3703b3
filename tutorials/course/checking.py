"""Checks that report, so that "Run All" gets to the end of a notebook."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def exercise(name: str) -> Iterator[None]:
    """Says whether the checks inside pass. The worked answer is `answers/<name>.py`."""
    try:
        yield
    except NotImplementedError as error:
        print(f"✗ {name}: {str(error) or 'not written yet'}")
    except Exception as error:
        print(f"✗ {name}: {type(error).__name__}: {error}")
    else:
        print(f"✓ {name}")


@contextlib.contextmanager
def expecting(kind: type[Exception]) -> Iterator[None]:
    """Prints the error of a deliberate mistake, and fails if there is none."""
    try:
        yield
    except kind as error:
        print(f"{type(error).__name__}: {error}")
    else:
        raise AssertionError(f"this should have raised {kind.__name__}")
