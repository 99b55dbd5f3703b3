"""Core ATen is the set to which PyTorch decomposes everything else, so a back end that covers it covers most models."""

import torch
from left_to_pytorch import is_covered, reason_for

from pypto import _aten

NOT_LOWERED = {
    "_fft_c2r",
    "_fft_r2c",
    "_local_scalar_dense",
    "native_dropout",
    "nonzero",
    "rand",
    "randn",
    "randperm",
    "resize_",
    "sym_is_contiguous",
    "sym_numel",
    "sym_size",
    "sym_storage_offset",
    "sym_stride",
}


def core_operators():
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        if namespace == "aten" and overload != "out":
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if torch.Tag.core in op.tags:
                yield op


def is_traced_away(op):
    """AOTAutograd replaces it with its parts, or with its functional form."""
    functional = getattr(torch.ops.aten, f"{op.overloadpacket.__name__}_functional", None)
    is_composite = op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    return is_composite or (functional is not None and is_covered(functional.default))


def test_each_core_operator_is_lowered_or_has_a_reason():
    operators = list(core_operators())
    assert len(operators) > 150
    left = [op for op in operators if not is_covered(op) and not is_traced_away(op)]
    assert {op.overloadpacket.__name__ for op in left} <= NOT_LOWERED
    assert all(map(reason_for, left))


def test_no_operator_is_both_lowered_and_decomposed():
    assert not _aten.LOWERINGS.keys() & _aten.decompositions().keys()
