"""Registers the device with PyTorch."""

import sys

import torch

from tilewright import _core, _npu

from . import _autocast, _operations, npu
from ._backend import backend
from .npu import graphs, random


def install() -> None:
    torch.utils.rename_privateuse1_backend("npu")
    backend.install(npu.device_count())
    torch._register_device_module("npu", npu)
    for name in ("amp", "graphs", "memory", "random", "streams"):
        sys.modules[f"torch.npu.{name}"] = getattr(npu, name)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    random.create_default_generators()
    _operations.register()
    _autocast.register()
    _npu.capturing_graph = graphs.capturing_graph
    _core.emulate_npu(True)
