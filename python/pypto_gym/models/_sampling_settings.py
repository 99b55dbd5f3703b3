"""How tokens are to be chosen, from what a user asks for and what the model's author set."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ._errors import ModelError
from ._timing import is_diffusion

# Dividing by less could overflow, and would choose the likeliest token anyway.
_LEAST_TEMPERATURE = 1e-5


@dataclass(frozen=True)
class Sampling:
    """Each default has no effect, and a temperature of 0 is greedy. The filters apply in this order."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0

    @staticmethod
    def of(asked: Any, defaults: Any = None) -> Sampling:
        """`asked` has these attributes, with None for those left to `defaults`, which is a `GenerationConfig`.

        A filter asks for sampling, even if the default is greedy.
        """

        def setting(name: str, otherwise: float) -> Any:
            values = getattr(asked, name), getattr(defaults, name, None), otherwise
            return next(value for value in values if value is not None)

        is_asked = any(each is not None for each in (asked.temperature, asked.top_k, asked.top_p, asked.min_p))
        temperature = setting("temperature", 1.0) if is_asked or getattr(defaults, "do_sample", False) else 0.0
        penalty = float(setting("repetition_penalty", 1.0))
        if temperature < _LEAST_TEMPERATURE:
            return Sampling(repetition_penalty=penalty)
        filters = max(setting("top_k", 0), 0), float(setting("top_p", 1.0)), float(setting("min_p", 0.0))
        return Sampling(float(temperature), *filters, penalty)

    def for_generate(self, model: Any) -> dict[str, Any]:
        """The arguments of `model.generate`."""
        options: dict[str, Any] = {"do_sample": self.temperature > 0}
        if self.temperature:
            options |= {"temperature": self.temperature, "top_k": self.top_k, "top_p": self.top_p}
        if is_diffusion(model):
            if self.min_p or self.repetition_penalty != 1:
                raise ModelError("a diffusion model takes neither min_p nor a repetition penalty")
            return options
        return options | {"num_beams": 1, "min_p": self.min_p or None, "repetition_penalty": self.repetition_penalty}
