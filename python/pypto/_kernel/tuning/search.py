"""Finds the cheapest candidate within a time budget. It knows nothing of what the cost is."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

# One measurement can be off by half on a busy machine, so those this close to the best are measured again, in turns.
_CLOSE = 2.0
_REMATCHES = 3


@dataclass
class Outcome:
    """Both are by the candidate's position. One that the budget did not reach is in neither."""

    costs: dict[int, float] = field(default_factory=dict)
    failures: dict[int, Exception] = field(default_factory=dict)

    @property
    def winner(self) -> int:
        return min(self.costs, key=self.costs.__getitem__)


def search(
    candidates: Sequence[int],
    cost_of: Callable[[int], float],
    budget: float,
    show: Callable[[int], None],
    is_noisy: bool,
) -> Outcome:
    """It goes on past the budget, which is in seconds, only until one candidate has worked."""
    outcome, deadline = Outcome(), time.monotonic() + budget

    def measure(candidate: int) -> None:
        if outcome.costs and time.monotonic() >= deadline:
            return
        try:
            cost = cost_of(candidate)
            outcome.costs[candidate] = min(cost, outcome.costs.get(candidate, cost))
        except Exception as error:
            outcome.costs.pop(candidate, None)
            outcome.failures[candidate] = error

    for done, candidate in enumerate(candidates):
        show(done)
        measure(candidate)
    show(len(candidates))
    for _ in range(_REMATCHES if is_noisy else 0):
        close = [each for each, cost in outcome.costs.items() if cost <= _CLOSE * min(outcome.costs.values())]
        for candidate in close if len(close) > 1 else []:
            measure(candidate)
    return outcome
