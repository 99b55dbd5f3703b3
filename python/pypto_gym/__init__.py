"""Fused operators of large language models, written in the tile language. docs/operators.md is the reference."""

from . import optim
from ._catalog import catalog
from ._operator import Operator, Workload
from .models import patch, unpatch

__all__ = ["Operator", "Workload", "catalog", "optim", "patch", "unpatch"]

# Importing the operators registers them under `torch.ops.pypto_gym`, where a saved graph looks for them.
catalog()
