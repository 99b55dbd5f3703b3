"""Annotations for kernels' tensors, by which dims may change without a recompile."""

from typing import Any

from pypto import DYNAMIC, STATIC, Tensor

Fixed: Any = Tensor([...])
Rows: Any = Tensor([DYNAMIC, ...])
Batches: Any = Tensor([DYNAMIC, DYNAMIC, ...])
Vector: Any = Tensor([DYNAMIC])
Matrix: Any = Tensor([DYNAMIC, DYNAMIC])
Heads: Any = Tensor([DYNAMIC, STATIC, DYNAMIC, ...])
"""[batch, head, position, channel]"""
Scores: Any = Tensor([DYNAMIC, STATIC, DYNAMIC, DYNAMIC])
"""[batch, head, query, key]"""
Mask: Any = Tensor([DYNAMIC] * 3)
"""[batch, query, key]. True where a key is seen, or floats to add to the scores."""
