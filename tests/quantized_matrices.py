"""Random quantized matrices, and what they mean, worked out by PyTorch in FP64."""

import torch

import pypto
from helpers import interpreting

F32, F16, BF16, I8, U8 = torch.float32, torch.float16, torch.bfloat16, torch.int8, torch.uint8
TABLE = (-128, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 127)

# A factor is a dtype and a group. A group of None is a whole row.
KINDS = {
    "4 bits": {"bits": 4, "zero_point": 8, "scale": [(F16, 32)]},
    "4 bits in two levels": {"bits": 4, "scale": [(F16, 256), (U8, 32)], "offset": [(F16, 256), (U8, 32)]},
    "6 bits in groups of 16": {"bits": 6, "zero_point": 32, "scale": [(F16, 256), (I8, 16)]},
    "8 bits, signed": {"bits": 8, "codes": I8, "scale": [(F32, None)]},
    "a table": {"bits": 4, "table": TABLE, "scale": [(BF16, 64)]},
    "1 bit": {"bits": 1, "table": (-1, 1), "scale": [(F32, 128)]},
    "2 bits in groups of 16": {"bits": 2, "scale": [(F16, 16)], "offset": [(F16, 32)]},
    "3 bits, signed": {"bits": 3, "codes": I8, "zero_point": -1, "scale": [(F16, 96)]},
    "5 bits": {"bits": 5, "scale": [(torch.float8_e4m3fn, 32), (F32, None)], "offset": [(F16, 16)]},
    "7 bits": {"bits": 7, "zero_point": 200, "scale": [(F16, 32)]},
    "8 bits in groups of 16": {"bits": 8, "zero_point": 3, "scale": [(F16, 16)], "offset": [(F32, 64)]},
}


def random_matrix(kind, *shape):
    """A Quantized of PyTorch's tensors, and its values."""
    *outer, k = shape
    kind = KINDS[kind]
    bits, dtype, table = kind["bits"], kind.get("codes", U8), kind.get("table")
    least = 0 if dtype is U8 else -(1 << bits - 1)
    codes = torch.randint(least, least + (1 << bits), shape)
    codes[..., 0, :], codes[..., -1, :] = least + (1 << bits) - 1, least  # Sums of these could overflow 16 bits.
    sizes, tensors, products = [], {}, {}
    for name in ("scale", "offset"):
        tensors[name], products[name] = [], float(name in kind)
        for factor_dtype, group in kind.get(name, ()):
            sizes.append(group or k)
            size = [*outer, -(-k // sizes[-1])]
            factor = torch.randn(size) if factor_dtype.is_floating_point else torch.randint(-64, 64, size)
            tensors[name].append(factor.to(factor_dtype))
            products[name] = products[name] * tensors[name][-1].double().repeat_interleave(sizes[-1], -1)[..., :k]
    numbers = (torch.tensor(table)[codes] if table else codes) - kind.get("zero_point", 0)
    scale, offset = tuple(tensors["scale"]), tuple(tensors["offset"]) or None
    matrix = pypto.Quantized(codes.to(dtype), scale, offset, kind.get("zero_point", 0), bits, table, tuple(sizes))
    return matrix, numbers * products["scale"] + products["offset"]


def packed_matrix(kind, *shape):
    matrix, values = random_matrix(kind, *shape)
    with interpreting():
        return pypto.repack(matrix), values


def rounded_by_groups(x, group=32):
    """The values that `quantize_groups` leaves of x."""
    k = x.shape[-1]
    grouped = torch.nn.functional.pad(x.float(), [0, -k % group]).unflatten(-1, (-1, group))
    scale = grouped.abs().amax(-1, keepdim=True) / 127
    return ((grouped / torch.where(scale > 0, scale, 1)).round().double() * scale).flatten(-2)[..., :k]
