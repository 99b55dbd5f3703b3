"""Importing this adds its operators to `torch.ops.ascend_ops`."""

from pathlib import Path

import torch

torch.ops.load_library(Path(__file__).with_name("_ops.so"))
