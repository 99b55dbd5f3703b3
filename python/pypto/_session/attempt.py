"""What an abandoned recording of a kernel passes on to the next."""

from __future__ import annotations

from types import CodeType
from typing import NamedTuple

Site = tuple[CodeType, int]
"""A call in the user's code, by the offset of its instruction."""


class Attempt(NamedTuple):
    recorded_factories: frozenset[Site] = frozenset()
    """The calls such as `torch.arange(8)` that give the kernel's tensors."""
    trusts_whole_dims: bool = False
    """Whether a dim that is wholly valid in a loop's first iteration may be taken to stay so."""


class StartAgain(BaseException):
    """It is no `Exception`, so that the body does not catch it."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
