"""The oracle: slopes of the loss by central differences. It never sees the gradient that it is to judge."""

from dataclasses import dataclass

import torch

from .functions import loss_terms, normal

STEPS = [2.0**-19, 2.0**-23]  # The second has more rounding error, and less chance of meeting a kink.
RELATIVE = 2e-6  # Of the norm of a slope's terms. One wrong term in a million is far more than that.
ROUNDING = 2e-14  # Of the norm of the loss's terms: about a hundred ulp.


class NoSlope(Exception):
    """The function is not finite here, or not smooth."""


@dataclass(frozen=True)
class Slope:
    direction: torch.Tensor
    value: float
    tolerance: float
    is_zero: bool  # As far as differences can tell.


def slope_along(terms_at, centre, direction):
    """A kink or a jump shows as central differences of two widths, or the two one-sided ones, that disagree."""
    for step in STEPS:
        far_left, left, right, far_right = (terms_at(direction * step * times) - centre for times in (-2, -1, 1, 2))
        central = (right - left) / (2 * step)
        others = [(far_right - far_left) / 4, (4 * right - far_right) / 2, (far_left - 4 * left) / 2]
        size = float(central.norm())
        tolerance = RELATIVE * size + ROUNDING * (float(centre.norm()) + 1) / step
        if all(float((other / step - central).norm()) <= tolerance / 4 for other in others):
            return Slope(direction, float(central.sum()), tolerance, size < 100 * tolerance)
    raise NoSlope("not smooth")


def slopes(function, case, inputs, names):
    """For each of those inputs, the slope in a random direction, while the others stay."""
    centre = loss_terms(case, function(case, inputs))
    if not centre.isfinite().all():
        raise NoSlope("not finite")

    def slope(name):
        def terms_at(change):
            return loss_terms(case, function(case, inputs | {name: inputs[name] + change}))

        return slope_along(terms_at, centre, normal(case.data_seed, f"direction of {name}", inputs[name].shape))

    return {name: slope(name) for name in names}
