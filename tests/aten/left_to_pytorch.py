"""The operators that have no lowering, and why. PyTorch runs them between kernels."""

import re

import torch

from pypto import _aten

DEPENDS_ON_DATA = "its shape or value reaches Python from data"
IS_COMPLEX = "it is a Fourier transform, or makes complex numbers"
IS_SPARSE = "it makes or takes a sparse tensor"

_NAMES_BY_REASON = {
    DEPENDS_ON_DATA: """
        _local_scalar_dense allclose equal nonzero masked_select bincount _?unique.* _ctc_loss.*
        """,
    IS_COMPLEX: "_fft_.* complex polar view_as_(complex|real)",
    "it is a factorisation, for which PyTorch has LAPACK": """
        _?linalg_.* cholesky.* geqrf ormqr lu_unpack triangular_solve
        """,
    "it is a rare special function": "special_.* i0 igammac? polygamma frexp",
    "it is a rare statistic": "_?hist.* mode _?logcumsumexp hash_tensor nonzero_static segment_reduce",
    "it is a rare resampling": "_upsample_.*_aa(_backward)? _upsample_inter_area.* grid_sampler_3d.* fractional_max_.*",
    "it is a loop that PyTorch has written in Python": "_linear_cross_entropy_batch_chunked.*",
    "it changes the weight in place, at indices that are data": "embedding_renorm_?",
    IS_SPARSE: "_to_sparse.* _?sparse_.*",
    "it works on storage, which a kernel's values lack": "resize_? resize_as_? as_strided_scatter",
    "it is not computed from elements: the graph's sizes stand for it": "sym_.*",
}
_PATTERNS = {reason: re.compile("|".join(names.split())) for reason, names in _NAMES_BY_REASON.items()}


def is_covered(op):
    return op in _aten.LOWERINGS or op in _aten.decompositions()


def reason_for(op):
    """None for an operator that is lowered, or that should be."""
    if is_covered(op):
        return None
    if torch.Tag.nondeterministic_seeded in op.tags:
        return "it is random, and a seed must give eager's numbers"
    name = op.overloadpacket.__name__
    return next((reason for reason, pattern in _PATTERNS.items() if pattern.fullmatch(name)), None)


def reason_for_call(op, tensors):
    """As `reason_for`, but also for what a lowering does not cover. `tensors` are the arguments, then the results."""
    if not all(_aten.dtypes.is_supported(each.dtype) for each in tensors):
        return reason_for(op) or IS_COMPLEX
    if op is torch.ops.aten.index.Tensor and any(each.dtype in (torch.bool, torch.uint8) for each in tensors[1:-1]):
        return DEPENDS_ON_DATA
    if re.search("convolution|avg_pool", op.name()) and not tensors[0].is_floating_point():
        return "it convolves or averages integers"
    return reason_for(op)
