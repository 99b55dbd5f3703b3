"""What a patch did."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field


def pattern_of(name: str) -> str:
    """The same for the same module of each layer."""
    return re.sub(r"(?<=\.)\d+(?=\.|$)", "*", name) or "(the model)"


def _section(title: str, rows: Iterable[tuple[str, str, int]]) -> list[str]:
    counts: Counter[tuple[str, str]] = Counter()
    for name, text, count in rows:
        counts[pattern_of(name), text] += count
    width = max((len(name) for name, _ in counts), default=0)
    return [title] * bool(counts) + [f"  {count:>5}  {name:<{width}}  {text}" for (name, text), count in counts.items()]


@dataclass
class Report:
    """Print it for a summary. Modules go by their names in the model.

    Attributes:
        replaced: the fused module of each module that has one.
        left: why each other module runs its stock code. Those that only hold others are left out. Attention that its
            adapter refused is here too, though its attention function may be replaced.
        fallbacks: how many calls have gone to a replaced module's stock code so far, by the module and the reason.
        lossy: the options in force that change the model's results.
        adapter_would_add: what the model would gain from a full adapter. It is empty if one fits.
    """

    replaced: dict[str, str] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)
    fallbacks: Counter[tuple[str, str]] = field(default_factory=Counter)
    lossy: list[str] = field(default_factory=list)
    adapter_would_add: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join(
            [
                *_section("Replaced:", ((name, fused, 1) for name, fused in self.replaced.items())),
                *_section("Left as it was:", ((name, reason, 1) for name, reason in self.left.items())),
                *_section("Calls that fell back:", ((*key, count) for key, count in self.fallbacks.items())),
                *["A full adapter would add:"] * bool(self.adapter_would_add),
                *(f"  {gain}" for gain in self.adapter_would_add),
                *(f"Lossy: {option}" for option in self.lossy),
            ]
        )
