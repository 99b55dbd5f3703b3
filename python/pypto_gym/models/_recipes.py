"""The values of `weights=`, and the format that each gives to each of a model's matrices."""

from __future__ import annotations

from dataclasses import dataclass

from torch import nn

from ._errors import ModelError

WEIGHTS = ("int8",)


def check_weights(weights: object) -> None:
    if weights is not None and weights not in WEIGHTS:
        raise ModelError(f"weights must be None or 'int8', not {weights!r}")


@dataclass(frozen=True)
class Recipe:
    name: str

    def format_for(self, weight: str, columns: int) -> str | None:
        return self.name


def recipe_for(model: nn.Module, weights: str) -> Recipe:
    return Recipe(weights)
