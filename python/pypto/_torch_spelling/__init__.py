"""PyTorch's functions and methods on a kernel's tensors. Importing this imports PyTorch.

PyTorch parses each call itself, on proxies of the tensors. Each ATen operator that results goes to the table of
lowerings, or is decomposed into operators that do.
"""

from .calls import call
from .names import counterpart, element_member, member, module_members

__all__ = ["call", "counterpart", "element_member", "member", "module_members"]
