"""The oracle for gradients, tried on functions of PyTorch's."""

import pytest
import torch

from .gradients.differences import STEPS, NoSlope, slopes
from .gradients.functions import GradientCase, differentiated, normal

CASE = GradientCase({}, data_seed=0)


def errors_in_tolerances(function, inputs):
    gradients = differentiated(function, list(inputs))(CASE, inputs)
    return [
        abs(float((gradients[f"{name}'"] * slope.direction).sum()) - slope.value) / slope.tolerance
        for name, slope in slopes(function, CASE, inputs, inputs).items()
    ]


def test_right_gradients_of_both_orders_pass():
    def attention(_, inputs):
        return {"out": (inputs["q"] @ inputs["k"].T).softmax(-1).relu() @ inputs["k"], "top": inputs["q"].amax(0)}

    inputs = {name: normal(0, name, [13, 5]) for name in "qk"}
    assert max(errors_in_tolerances(attention, inputs)) < 0.1
    assert max(errors_in_tolerances(differentiated(attention, list(inputs)), inputs)) < 0.1


def test_one_wrong_element_in_thousands_fails_for_its_own_argument():
    def product(_, inputs):
        x = inputs["x"]
        return {"out": torch.cat([x[:-1], x[-1:].detach()]) * inputs["y"]}

    wrong, right = errors_in_tolerances(product, {name: normal(0, name, [5000]) for name in "xy"})
    assert wrong > 100 and right < 0.1


@pytest.mark.parametrize("function", [torch.abs, torch.floor, lambda x: x.relu() * 0.01])
@pytest.mark.parametrize("distance", [0, 0.1, 2 / 3, 1, 1.5])
def test_a_kink_or_a_jump_gives_no_slope(function, distance):
    x = normal(0, "x", [20])
    x[3] = distance * min(STEPS) * normal(0, "direction of x", [20])[3]
    with pytest.raises(NoSlope, match="not smooth"):
        slopes(lambda _, inputs: {"out": function(inputs["x"])}, CASE, {"x": x}, ["x"])
