"""A head and its cross-entropy as one kernel.

The model's own `forward` runs. Its head gives logits that are not computed yet, and PyTorch's cross-entropy of those is
the fused one. So no model's scales, caps, shifts or auxiliary losses need to be known here.
"""
