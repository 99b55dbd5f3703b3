"""Run these once the wheel is installed."""

import ascend_ops  # noqa: F401
import pytest
import torch
import torch.nn.functional as F

ops = torch.ops.ascend_ops
CASES = {
    "abs": (lambda x: (x,), torch.abs),
    "muls": (lambda x: (x, 1.7), torch.mul),
    "rms_norm": (
        lambda x: (x, torch.randn(x.shape[-1]).to(x.dtype), 0.01),
        lambda x, weight, epsilon: F.rms_norm(x, weight.shape, weight, epsilon),
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [(2, 3), (33,), (5, 7, 1001), (0, 4), (6, 1)])
def test_results_are_pytorchs(name, dtype, shape):
    make_arguments, reference = CASES[name]
    arguments = make_arguments(torch.randn(shape).to(dtype))
    wide = [each.double() if torch.is_tensor(each) else each for each in arguments]
    torch.testing.assert_close(getattr(ops, name)(*arguments), reference(*wide).to(dtype))


@pytest.mark.parametrize("name", CASES)
def test_opcheck_passes_on_a_transposed_input(name):
    make_arguments, reference = CASES[name]
    arguments = make_arguments(torch.randn(9, 5).T)
    torch.library.opcheck(getattr(ops, name).default, arguments)
    torch.testing.assert_close(getattr(ops, name)(*arguments), reference(*arguments))


def test_wrong_arguments_are_refused():
    with pytest.raises(TypeError, match="expected float32"):
        ops.abs(torch.ones(3, dtype=torch.int64))
    with pytest.raises(RuntimeError, match="one row of x"):
        ops.rms_norm(torch.ones(3, 4), torch.ones(3))
