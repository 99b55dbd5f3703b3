"""The lowerings of ATen's operators to the language. Importing this imports PyTorch."""

from . import (  # noqa: F401  Importing a module enters its lowerings.
    activations,
    attention,
    bags,
    batch_norm,
    convolution,
    copies,
    creation,
    distances,
    dtypes,
    encoder_layer,
    foreach,
    grid_sampling,
    indexing,
    losses,
    matmuls,
    norms,
    pointwise,
    pooling,
    reductions,
    resampling,
    softmax,
    sorting,
    special,
    strided,
    views,
)
from .decomposing import decompositions
from .lowering import lower
from .table import LOWERINGS, Kind, NotLowered

__all__ = ["LOWERINGS", "Kind", "NotLowered", "decompositions", "dtypes", "lower"]
