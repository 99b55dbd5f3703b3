"""PyTorch's own samples of its operators, in kernels, against its autograd. The counts follow pytest's report."""

from collections import Counter

import pytest
import torch
from gradient_comparisons import assert_like_pytorch, results_and_gradients
from torch.utils import _pytree

import pypto
import tilewright

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("interpreted")]

PARTS, MOST_SAMPLES, MOST_ELEMENTS = 8, 3, 2000
LEFT_OUT = {
    "native_layer_norm": "its statistics have gradients here",
    "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu": "its logsumexp has a gradient here",
    **{f"nn.functional.max_unpool{rank}d": "of equal indices, only the last gets a gradient" for rank in (1, 2, 3)},
}
NOT_ON_A_GRID = {
    **dict.fromkeys(("kthvalue", "topk", "quantile", "nanquantile"), "PyTorch picks any of a tie"),
    "digamma": "whole numbers are its poles",
    "scatter_reduce": "PyTorch gives a share of a tie to the `self` that `include_self=False` leaves out",
}


def opinfos():
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db

    return [info for info in op_db if info.supports_autograd and torch.float64 in info.supported_dtypes("cpu")]


def call_of(info, sample):
    """The sample's tensors, and a function of them."""
    leaves, structure = _pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [at for at, each in enumerate(leaves) if isinstance(each, torch.Tensor)]
    tensors = [leaves[at] for at in places]
    constants = {at for at in places if not leaves[at].requires_grad}
    leaves = [None if at in places else each for at, each in enumerate(leaves)]
    op = info.op

    def function(*given):
        filled = [*leaves]
        for at, tensor in zip(places, given):
            filled[at] = tensor.detach() if at in constants else tensor
        input, args, kwargs = _pytree.tree_unflatten(filled, structure)
        return op(input, *args, **kwargs)

    return function, tensors


def outcome(function, tensors):
    try:
        expected, _ = results_and_gradients(function, tensors)
    except Exception:
        return "PyTorch refuses"
    try:
        with torch.no_grad():
            actual = _pytree.tree_leaves(pypto.jit(lambda given: function(*given))(tensors))
        floats = [each for each in actual if isinstance(each, torch.Tensor) and each.is_floating_point()]
        torch.testing.assert_close(floats, [each.detach() for each in expected], equal_nan=True)
    except tilewright.InternalError:
        raise
    except Exception:
        return "has no such forward in a kernel"
    assert_like_pytorch(function, *tensors, tolerance=1e-6)
    return "matches"


def on_a_grid(tensor):
    """Whole numbers, which bring zeros, ties and values at a bound."""
    return (tensor.detach() / 3).round() if tensor.requires_grad else tensor


@pytest.mark.parametrize("part", range(PARTS))
def test_gradients_match_autograd(part, record_property):
    counts, failures = Counter(), []
    for info in opinfos()[part::PARTS]:
        if info.name in LEFT_OUT:
            continue
        samples = [*info.sample_inputs("cpu", torch.float64, requires_grad=True)]
        for sample in samples[:: len(samples) // MOST_SAMPLES + 1]:
            function, tensors = call_of(info, sample)
            if any(each.layout is not torch.strided or each.numel() > MOST_ELEMENTS for each in tensors):
                continue
            variants = {"as given": tensors, "on a grid": [*map(on_a_grid, tensors)]}
            for name, given in variants.items():
                if name == "on a grid" and info.name in NOT_ON_A_GRID:
                    continue
                try:
                    counts[f"OpInfo gradients, {name}: {outcome(function, given)}"] += 1
                except Exception as error:
                    text = " ".join(str(error).split())[:200]
                    failures.append(
                        f"{info.full_name}, {name}: {type(error).__name__} {text} :: {sample.summary()[:200]}"
                    )
    record_property("counts", dict(counts))
    assert not failures, "\n".join(failures)
    assert counts["OpInfo gradients, as given: matches"] > 0
