"""Comparing results that are computed from a rounded or quantised intermediate."""

from collections.abc import Callable
from typing import Any

from ..._checking import as_tuple, assert_matches, assert_unbiased
from ..._operator import Arguments


def excusing_ties(usual: float, at_a_tie: float) -> Callable[[Any, Any, Arguments], None]:
    """A sum in another order can tip an intermediate to the next code, which moves all of that token's results.

    So a quarter of the tokens, rounded up, need only meet the tolerance `at_a_tie`, though with no offset or factor.
    """

    def compare(actual: Any, expected: Any, arguments: Arguments) -> None:
        for index, (ours, theirs) in enumerate(zip(as_tuple(actual), as_tuple(expected))):
            assert_matches(ours, theirs, at_a_tie, f"result {index}")
            assert_unbiased(ours, theirs, usual, f"result {index}")
            if len(ours) > 1:
                errors = (ours.float() - theirs.float()).abs().flatten(1).sum(1)
                best = errors.argsort()[: len(ours) * 3 // 4]
                assert_matches(ours[best], theirs[best], usual, f"result {index}, in its best tokens,")

    return compare
