"""The rows of the matmul suite whose weights are stored in 4 or 8 bits, and are not repacked.

Each races the same layer with its weights dequantised beforehand, on our own matmul and on PyTorch's.
"""

import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass

import torch

from .baselines import OURS, check, in_rotation
from .kernels import dequantizing as kernels
from .kernels.matmul import linear
from .suite import Row, Settings
from .timing import Ratio, race

WIDTH, HIDDEN = 2048, 6144
_E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def _nibbles(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    pairs = torch.randint(256, (HIDDEN, WIDTH // 2), dtype=torch.uint8)
    return pairs, values[torch.stack([pairs & 15, pairs >> 4], -1).flatten(1).int()]


def _bytes(dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    codes = torch.randint(-127, 128, (HIDDEN, WIDTH), dtype=torch.int8).to(dtype)
    return codes, codes.float()


_CODES: dict[str, Callable[[], tuple[torch.Tensor, torch.Tensor]]] = {
    "int4": lambda: _nibbles((torch.arange(16.0) + 8) % 16 - 8),
    "uint4": lambda: _nibbles(torch.arange(16.0)),
    "fp4": lambda: _nibbles(_E2M1),
    "int8": lambda: _bytes(torch.int8),
    "fp8": lambda: _bytes(torch.float8_e4m3fn),
}
"""Each makes random codes as they are stored, and their values."""


@dataclass(frozen=True)
class Format:
    kernel: Callable[..., object]
    codes: str
    group: tuple[int, int]
    """The rows and the columns that share a scale."""
    has_offset: bool = False

    def weights(self) -> tuple[list[torch.Tensor], torch.Tensor]:
        """The kernel's arguments, and the matrix that they stand for. Its values are exact in bf16."""
        codes, values = _CODES[self.codes]()
        exponents = torch.randint(-3, 3, (HIDDEN // self.group[0], WIDTH // self.group[1]))
        scale = 2.0**exponents
        stored = [(exponents + 127).byte() if self.kernel is kernels.microscaled else scale]
        spread = scale.repeat_interleave(self.group[0], 0).repeat_interleave(self.group[1], 1)
        if self.has_offset:
            return [codes, *stored, -3 * scale], (values - 3) * spread
        return [codes, *stored], values * spread


_FORMATS = {
    "int4 by rows": Format(kernels.int4_rows, "int4", (1, WIDTH)),
    "int4 by 32": Format(kernels.int4_groups, "int4", (1, 32), has_offset=True),
    "int4 by 128": Format(kernels.int4_groups, "int4", (1, 128), has_offset=True),
    "nibbles of uint8 by 128": Format(kernels.nibble_groups, "uint4", (1, 128), has_offset=True),
    "fp4 by 32": Format(kernels.fp4_groups, "fp4", (1, 32)),
    "int8 by rows": Format(kernels.rows, "int8", (1, WIDTH)),
    "int8 by 32": Format(kernels.groups, "int8", (1, 32)),
    "fp8 by rows": Format(kernels.rows, "fp8", (1, WIDTH)),
    "fp8 by 128x128": Format(kernels.squares, "fp8", (128, 128)),
    "fp4 in scaled_mm": Format(kernels.microscaled, "fp4", (1, 32)),
}
_DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}

ROWS = {
    f"{dtype} {rows}x{HIDDEN}x{WIDTH}, {name}": (_DTYPES[dtype], rows, _FORMATS[name])
    for name, dtype, rows in itertools.product(_FORMATS, _DTYPES, (1, 4, 16, 128))
}


def measure(name: str, settings: Settings) -> Row:
    dtype, rows, format = ROWS[name]
    torch.manual_seed(0)
    stored, matrix = format.weights()
    # Small whole numbers stay exact where a kernel quantises them.
    x, y, plain = torch.randint(-4, 5, (rows, WIDTH)).to(dtype), torch.empty(rows, HIDDEN), matrix.to(dtype)
    format.kernel(x, *stored, y)
    check(y, x.double() @ matrix.double().T, 1e-5)
    contenders = {
        OURS: in_rotation(format.kernel, x, *stored, y, cached_bytes=0),
        "our dequantised": in_rotation(linear, x, plain, y),
        "eager dequantised": in_rotation(torch.nn.functional.linear, x, plain),
    }
    samples = race(contenders, settings.rounds)
    seconds = {contender: statistics.median(each) for contender, each in samples.items()}
    baseline = min(contenders.keys() - {OURS}, key=seconds.__getitem__)
    speedup = Ratio.of(samples[baseline], samples[OURS])
    figures = {"GB/s": sum(tensor.nbytes for tensor in stored) / seconds[OURS] / 1e9}
    return Row(name, seconds[OURS], "1.0x", speedup.median >= 1, baseline, seconds[baseline], speedup, figures, samples)
