import pytest
import torch
import torch.nn.functional as F
from operator_checks import (
    assert_backward,
    assert_gradients,
    assert_near,
    assert_refused,
    entry_of,
    modeling,
    no_recording,
    randomised,
)

from helpers import raises_at
from pypto_gym._checking import check
from pypto_gym.ops._plain import inputs
from pypto_gym.ops.norm import inplace_add_rms_norm, rms_norm, rms_norm_grad
from tilewright import ShapeError


@pytest.mark.parametrize(
    ("model", "name"),
    [
        pytest.param("phi3", "Phi3RMSNorm", marks=pytest.mark.model("phi_3_mini_4k_instruct")),
        pytest.param("qwen2_5_vl", "Qwen2_5_VLRMSNorm", marks=pytest.mark.model("gutenocr_3b", "spatial_ssrl_3b")),
        pytest.param("qwen3_vl", "Qwen3VLTextRMSNorm", marks=pytest.mark.model("qwen3_vl_8b_instruct")),
    ],
)
def test_rms_norm_is_the_models(model, name):
    norm = randomised(getattr(modeling(model), name)(203, 0.1))
    x = torch.randn(3, 5, 203)
    assert_near(rms_norm(x, norm.weight, 0.1), norm(x), 1e-6)


@pytest.mark.model("qwen3_5_9b", "qwen3_6_27b")
def test_qwen3_5_scales_by_one_plus_the_weight():
    norm = randomised(modeling("qwen3_5").Qwen3_5RMSNorm(203))
    x = torch.randn(5, 203)
    assert_near(rms_norm(x, 1 + norm.weight), norm(x), 1e-6)


def test_rms_norm_has_a_backward():
    def oracle(x, weight):
        return F.rms_norm(x, weight.shape, weight, 1e-6)

    arguments = torch.randn(3, 7, 203), torch.rand(203)
    assert_gradients(rms_norm, oracle, arguments, [0, 1])
    assert_backward(rms_norm_grad, oracle, arguments, 2, 1e-4)


def test_any_length_or_rank_only_launches():
    entry = entry_of("norm", "rms_norm")
    x, weight, eps = entry.example()
    rms_norm(x, weight, eps)
    with no_recording():
        for length in range(301):
            check(entry, (inputs.normal(length, 203), weight, eps))
        check(entry, (inputs.normal(203), weight, eps))


def test_a_wrong_shape_points_to_the_call():
    with raises_at(ShapeError, "rms_norm(torch.ones", match=r"'weight' must be \[H\] with H = 8, but is \[7\]"):
        rms_norm(torch.ones(2, 8), torch.ones(7))


def test_add_rms_norm_works_in_place():
    x1, x2, gamma = entry_of("norm", "InplaceAddRmsNorm").example()
    total = x1.double() + x2.double()
    normed, summed, _ = inplace_add_rms_norm(x1, x2, gamma)
    assert normed is x1 and summed is x2
    assert_near(x1, F.rms_norm(total, [203], gamma.double(), 1e-6))
    assert_near(x2, total)
    assert_refused(inplace_add_rms_norm, (x1, x2[:, :3], gamma), "'x2' must be")
