"""The language's functions, in both spellings, have PyTorch's gradients where real data is awkward."""

import pytest
import torch
import torch.nn.functional as F
from gradient_comparisons import assert_like_pytorch

import pypto
from helpers import raises_at

pytestmark = pytest.mark.usefixtures("interpreted")

KINKS = [-1000, -100, -20, -6, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 20, 100, 1000]
TIES = [[2, 0, 2, -1, -1, 0], [0, 0, 0, 0, 0, 0], [3, 3, 3, 3, 3, 3], [1, -2, 0, 4, 4, -2]]
INDEX = [[0, 1, 1, 3, 0, 0], [0, 1, 2, 3, 1, 0], [2, 2, 2, 2, 2, 2], [0, 3, 1, 3, 3, 1]]

ACTIVATIONS = """
F.relu(x); F.relu6(x); F.leaky_relu(x); F.hardtanh(x); F.hardtanh(x, -3.0, 6.0); F.threshold(x, 1.0, 7.0); x.abs()
F.elu(x); F.selu(x); F.celu(x, 0.5); F.gelu(x); F.gelu(x, approximate="tanh"); F.silu(x); F.mish(x); F.softplus(x)
F.softplus(x, 2.0, 6.0); F.logsigmoid(x); F.hardswish(x); F.hardsigmoid(x); F.hardshrink(x); F.softshrink(x)
F.softsign(x); F.tanhshrink(x); torch.sigmoid(x); torch.tanh(x); F.prelu(x[None], x[:1])
x.clamp(-1, 3); x.clamp(min=0); x.clamp_min(0); x.clamp_max(1); x.clamp(1, 1); x.clamp(x.flip(0), x.abs())
x.clamp_min(x.flip(0)); x.clamp(x.round(), x.round()); x.clip(0, 6); torch.fmax(x, -x); torch.minimum(x, -x)
x.sign() * x; x.frac(); x.copysign(x.flip(0)); x.nextafter(x.flip(0)); x % 3; torch.fmod(x, 3); x.nan_to_num()
x**2; x**3; x.abs() ** 1.5; x**0; x.abs() ** x.clamp(0, 3); 2 ** x.clamp(-6, 6); torch.sinc(x.clamp(-6, 6))
torch.logaddexp(x, x.flip(0)); torch.logaddexp2(x, -x); torch.logsumexp(x, 0); F.log_softmax(x, 0); F.softmax(x, 0)
torch.xlogy(x, x.abs()); torch.xlogy(x, 2); torch.special.xlog1py(x, x.abs() - 1); torch.atan2(x, x.flip(0))
torch.lgamma(x.abs() + 0.5); torch.lgamma(x.clamp(-6, 6) + 0.25); torch.digamma(x.clamp(-6, 6) + 0.25)
torch.erfinv(x.clamp(-0.9, 0.9)); torch.logit(x, 0.1); torch.special.ndtr(x); torch.lerp(x, x.flip(0), x.clamp(0, 1))
F.binary_cross_entropy_with_logits(x, x.flip(0).sigmoid())
F.binary_cross_entropy((x * 9).sigmoid(), (x > 2) * 1.0 + x.detach() * 0)
F.l1_loss(x, x.flip(0)); F.smooth_l1_loss(x, x.detach() * 0); F.huber_loss(x, x.detach() * 0); F.mse_loss(x, x.flip(0))
F.soft_margin_loss(x.clamp(-50, 50), x.detach().sign()); F.kl_div(x, x.detach().clamp(0, 1), reduction="sum")
F.hinge_embedding_loss(x, x.detach() * 0 - 1); F.margin_ranking_loss(x, -x, x.detach() * 0 + 1, 1.0)
"""
ON_TIES = """
x.max(); x.min(); x.max(1); x.min(0, keepdim=True); x.amax(1); torch.amin(x, 0); x.median(); x.nanmedian()
torch.sort(x, stable=True); torch.sort(x, dim=0, descending=True, stable=True); x.cummax(1); x.cummin(0); x.cumprod(1)
x.prod(1); x.prod(); x.var(1); torch.std(x, 1); torch.std_mean(x, 1); torch.var_mean(x, 0); x.norm(dim=1); x.norm(1, 1)
x.norm(3, 1); x.norm(0.5, 1); x.norm(torch.inf, 1); x.norm(-torch.inf, 1); (x * 0).norm(); F.normalize(x, dim=1)
torch.linalg.vector_norm(x, 2, (0, 1), True); F.cosine_similarity(x + 1, x.flip(0)); torch.cdist(x, x)
F.pdist(x[[0, 0, 1]])
torch.dist(x, x.detach()); x.renorm(2, 0, 1.0); F.layer_norm(x, [6]); F.rms_norm(x, [6], eps=0.1); F.group_norm(x, 2)
F.max_pool1d(x, 3, 1); F.max_pool2d(x[None], 2, 1, 1); F.adaptive_max_pool2d(x[None], (3, 4)); F.lp_pool1d(x + 5, 2, 2)
F.avg_pool2d(x[None], 3, 2, 1, ceil_mode=True); F.pad(x, (2, 3), "reflect"); F.pad(x, (2, 3), "replicate")
F.pad(x, (2, 3), "circular"); F.interpolate(x[None, None], (5, 9), mode="bilinear"); F.interpolate(x[None], 11)
F.interpolate(x[None, None], (5, 9), mode="bicubic"); F.conv1d(x[None], x.reshape(3, 4, 2), stride=2, padding=1)
F.conv_transpose1d(x[None], x.reshape(4, 2, 3), stride=2); F.conv2d(x[None, None], x[None, None, :2, :2], dilation=2)
x.gather(1, i); x.scatter_add(0, i, x * x); x.scatter_reduce(0, i, x.flip(1), "amax")
x.scatter_reduce(0, i, x + 1, "prod")
x.scatter_reduce(0, i, x + 9, "amin", include_self=False); x.scatter_reduce(0, i, x, "mean")
x.index_add(0, i[0, :4], x)
F.embedding(i, x, padding_idx=1); F.embedding(i, x, scale_grad_by_freq=True)
F.embedding_bag(i, x, mode="mean", padding_idx=1); F.cross_entropy(x, i[:, 0], ignore_index=2); x[x > 0].sum()
F.softmax(x.masked_fill(i == 1, -torch.inf), 1); x.masked_fill(i == 1, -torch.inf).logsumexp(1)
F.dropout(x, 0.5, False)
torch.ops.aten._safe_softmax(x.masked_fill(i == 2, -torch.inf), 1); x.masked_fill(x > 0, x[0, 0])
x.index_fill(1, i[0, :2], x[0, 0])
F.scaled_dot_product_attention(x[None], x[None] / 2, x[None].flip(2), attn_mask=i[:, :4] != 2)
F.scaled_dot_product_attention(x[None], x[None] / 2, x[None].flip(2), attn_mask=x[:, :4])
torch.linalg.solve_triangular(x[:, :4] + 5, x, upper=True); torch.full_like(x, 2) * x; x.new_zeros(4, 6).fill_(x[0, 0])
"""


def cases(table):
    return [case.strip() for line in table.strip().splitlines() for case in line.split(";")]


def function_of(parameters, expression):
    return eval(f"lambda {parameters}: {expression}")


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.slow)])
@pytest.mark.parametrize("expression", cases(ACTIVATIONS))
def test_at_kinks_and_far_out(expression, dtype):
    tolerance = 1e-4 if dtype is torch.float32 else 1e-7
    assert_like_pytorch(function_of("x", expression), torch.tensor(KINKS, dtype=dtype), tolerance=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("expression", cases(ON_TIES))
def test_at_ties_and_zeros(expression):
    assert_like_pytorch(function_of("x, i", expression), torch.tensor(TIES, dtype=torch.float64), torch.tensor(INDEX))


@pytest.mark.parametrize(
    "expression",
    cases("F.softplus(x); pypto.softplus(x); F.logsigmoid(x); torch.logaddexp(x, -x); torch.sinc(x); torch.erfinv(x)")
    + cases("x.norm(); x.std(); x.var(); F.log_softmax(x, 0); torch.lgamma(x + 1)"),
)
def test_second_derivatives_through_zero(expression):
    x = torch.tensor([-0.5, 0, 0.25], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(pypto.jit(function_of("x", expression)), x)


def last_wins(x, index, source):
    for row in range(len(index)):
        x = torch.where(index[row] == torch.arange(len(x))[:, None], source[row], x)
    return x


def padded_tile(x):
    return pypto.fillpad(pypto.relu(pypto.view(x, [5, 8], [1, 2])))


OWN_SPELLING = {
    "pypto.relu(x)": "F.relu(x)",
    "pypto.lrelu(x, 0.25)": "F.leaky_relu(x, 0.25)",
    "pypto.prelu(x, x[3])": "F.prelu(x, x[3])",
    "pypto.softplus(x * 400)": "F.softplus(x * 400)",
    "pypto.gelu(x * 400, 'tanh')": "F.gelu(x * 400, approximate='tanh')",
    "pypto.clip(x, -1, 3)": "x.clamp(-1, 3)",
    "pypto.clip(x, x[0], x[3].abs())": "x.clamp(x[0], x[3].abs())",
    "pypto.maximum(x, x[0])": "torch.maximum(x, x[0])",
    "pypto.copysign(x, -x[0])": "torch.copysign(x, -x[0])",
    "pypto.topk(x, 3).values": "torch.sort(x, descending=True, stable=True).values[:, :3]",
    "pypto.var(x, 1, correction=0)": "x.var(1, correction=0)",
    "pypto.rms_norm(x, x[0], 0.1)": "F.rms_norm(x, [6], x[0], 0.1)",
    "pypto.cbrt(x * x + 1)": "(x * x + 1) ** (1 / 3)",
    "pypto.expand_exp_dif(x, x[0])": "(x - x[0]).exp()",
    "pypto.scatter(x, 0, i, x * x)": "last_wins(x, i, x * x)",
    "pypto.solve_triangular(x[:, :4], x, upper=False, unitriangular=True)": (
        "torch.linalg.solve_triangular(x[:, :4], x, upper=False, unitriangular=True)"
    ),
    "pypto.interleave(x, x * x)[0]": "torch.stack([x, x * x], -1).flatten(1)[:, :6]",
    "pypto.deinterleave(x, x * x)[1]": "torch.cat([x, x * x], 1)[:, 1::2]",
    "pypto.dequantize(i, x[:, 0], pypto.DT_DOUBLE, 1, x[:, 1])": "(i + x[:, 1:2]) * x[:, :1]",
    "padded_tile(x)": "F.pad(F.relu(x[1:, 2:]), (0, 4, 0, 2))",
}


@pytest.mark.parametrize("expression", OWN_SPELLING)
def test_the_own_spelling(expression):
    ours, theirs = (function_of("x, i", each) for each in (expression, OWN_SPELLING[expression]))
    assert_like_pytorch(ours, torch.tensor(TIES, dtype=torch.float64), torch.tensor(INDEX), reference=theirs)


def gradient_of(function, x, *others):
    x = x.clone().requires_grad_()
    result = pypto.jit(function)(x, *others)
    grad = torch.randn_like(result)
    return torch.autograd.grad(result, x, grad)[0], grad, result.detach()


def test_a_mask_of_random_numbers_is_the_same_in_the_backward():
    def dropout(x, seed: pypto.SymbolicScalar):
        return pypto.where(pypto.uniform(x.shape, [seed], [0, 0]) < 0.5, 0.0, x * 2)

    actual, grad, result = gradient_of(dropout, torch.ones(5, 9), 7)
    assert 0 < result.count_nonzero() < 45
    assert torch.equal(actual, grad * result)


@pytest.mark.parametrize("name", ["BF16", "FP16", "FP8E4M3", "FP8E5M2", "HF8", "FP4E2M1"])
def test_casts_between_floats_pass_straight_through(name):
    dtype = getattr(pypto, f"DT_{name}")
    actual, grad, _ = gradient_of(lambda x: x.to(dtype).to(pypto.DT_FP32), torch.randn(8) * 4)
    assert torch.equal(actual, grad)


def test_tf32_operands_and_scales_pass_straight_through():
    def rounded(x, w, scale):
        options = {"trans_mode": pypto.TransMode.CAST_RINT, "scale_tensor": scale, "relu_type": pypto.ReLuType.RELU}
        return pypto.matmul(x, w, extend_params=options)

    x, w, scale = (torch.randint(-8, 9, shape) / 4 for shape in ([3, 5], [5, 4], [1, 4]))
    assert_like_pytorch(rounded, x, w, scale, reference=lambda x, w, scale: F.relu(x @ w * scale))


@pytest.mark.parametrize("name", ["FP8E4M3", "FP4E2M1"])
def test_microscaling_passes_straight_through(name):
    def product(x, identity):
        (a, scale_a), (b, scale_b) = (pypto.quant_mx(each, getattr(pypto, f"DT_{name}")) for each in (x, identity))
        return pypto.scaled_mm(a, b, pypto.DT_FP32, scale_a, scale_b, b_trans=True, scale_b_trans=True)

    actual, grad, _ = gradient_of(product, torch.randn(3, 40), torch.eye(40))
    torch.testing.assert_close(actual, grad)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_sorted_records_pass_their_values_gradients(dtype):
    step = 8 // dtype.itemsize
    assert_like_pytorch(
        lambda x: pypto.mrgsort(pypto.sort32(x), 32)[:, 0 : 70 * step : step],
        (torch.randperm(140).reshape(2, 70) / 8).to(dtype),
        reference=lambda x: x.sort(descending=True).values,
    )


def test_floats_from_varying_bits_are_an_error_unless_detached():
    def halved(x):
        return (x.view(torch.int32) - (1 << 23)).view(torch.float32) * x

    with raises_at(NotImplementedError, "1 << 23"):
        gradient_of(halved, torch.ones(3))
    actual, grad, _ = gradient_of(lambda x: halved(x.detach()) * x, torch.ones(3))
    assert torch.equal(actual, grad / 2)
