"""Stands in for Huawei's PyTorch plug-in. Importing it gives PyTorch an `npu` device whose memory is the host's."""

from typing import Any, NoReturn

import torch

from tilewright._npu.missing import refuse, refusing

from . import _install, npu
from ._formats import Format, get_npu_format, npu_format_cast, npu_format_cast_

__all__ = ["Format", "get_npu_format", "npu", "npu_format_cast", "npu_format_cast_"]
__version__ = f"{torch.__version__.partition('+')[0]}+emulated"
__getattr__ = refusing("torch_npu")


def npu_fusion_attention(*args: Any, **kwargs: Any) -> NoReturn:
    """transformers imports this name wherever it finds an NPU."""
    refuse("torch_npu.npu_fusion_attention")


_install.install()
