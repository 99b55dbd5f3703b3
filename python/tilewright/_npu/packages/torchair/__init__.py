"""Scripts import this beside `torch_npu`, often without using it. None of the graph compiler is supplied."""

from tilewright._npu.missing import refusing

__getattr__ = refusing("torchair")
