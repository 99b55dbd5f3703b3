"""The samples of PyTorch's OpInfos that are not checked in the ordinary way, each with its reason."""

import torch
from left_to_pytorch import DEPENDS_ON_DATA, IS_SPARSE

UNDEFINED_VALUES = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
"""Only their shapes, dtypes and strides are compared."""

DIM_OF_TIES = {"sort": 0, "argsort": 0, "topk": 1, "kthvalue": 1, "median": 0, "nanmedian": 0}
"""They leave the order of equal elements open. This is the position of `dim` among a sample's `args`."""

FALLBACKS = {
    "aten._assert_async": "PyTorch's decomposition of binary_cross_entropy checks its input's range with it",
    "aten._cdist_backward": "it is a rare gradient",
    "aten.grid_sampler_2d_backward": "it is a rare gradient",
    "aten._pdist_backward": "it is a rare gradient",
    "aten._embedding_bag_backward": "it may be sparse",
    "aten._embedding_bag_per_sample_weights_backward": "it is a rare gradient",
    "aten.arange": "releases of PyTorch disagree on a range of integers with a fractional start or step",
    "aten.as_strided": "it may read outside its input, or at an offset into the caller's storage",
    "aten.as_strided_copy": "it may read outside its input, or at an offset into the caller's storage",
    "aten.as_strided_scatter": "it is the gradient of as_strided, and works on storage",
    "aten.copy": "in the gradient of as_strided, its result has gaps in memory",
    "aten.native_dropout": "it is random, though eager skips it for a probability of 0 or 1",
    "aten.roll": "with no dims and equal dynamic sizes, PyTorch gives it strides that cannot be proved dense",
    "aten.empty_strided": "a kernel's result has no gaps in memory",
}
"""Operators that PyTorch may run for some arguments. Their samples are compared all the same, and counted apart."""


def reason_to_leave_out(sample):
    """For what the operators of an eager run do not show."""
    if sample.info.name.startswith("jiterator"):
        return "it is for CUDA alone"
    if any(each.layout is not torch.strided for each in sample.tensors):
        return IS_SPARSE
    has_counts = sample.info.name in ("tensor_split", "repeat_interleave") and len(sample.tensors) > 1
    if has_counts and "output_size" not in sample.given.kwargs:
        return DEPENDS_ON_DATA
    return None
