"""The Ascend cost model against published timings: `python -m tilewright._benchmarks.ascend`."""

from typing import Any

import numpy as np

from .kernels import ascend as kernels

# PTO-ISA's own kernels, as their authors measured them: an fp16 GEMM on an A3, and attention of one head on a 910B2.
GEMM_MICROSECONDS = {1536: 38.8, 3072: 206.7, 6144: 1506.0, 7680: 3168.0}
ATTENTION_MICROSECONDS = {1024: 20.96, 2048: 32.46, 4096: 88.90, 8192: 292.6, 16384: 909.1, 32768: 3262.6}


def estimate_gemm(size: int) -> Any:
    a, b = np.empty((2, size, size), np.float16)
    return kernels.gemm.compile(a, b, np.empty((size, size), np.float32), target="ascend910_9391").estimate()


def estimate_attention(length: int) -> Any:
    return kernels.attention.compile(*np.empty((4, length, 128), np.float16), target="ascend910b2").estimate()


def main() -> None:
    for name, estimator, timings in (
        ("GEMM", estimate_gemm, GEMM_MICROSECONDS),
        ("attention", estimate_attention, ATTENTION_MICROSECONDS),
    ):
        for size, published in timings.items():
            estimate = estimator(size)
            ratio = estimate.seconds * 1e6 / published
            busiest = ratio * max(estimate.utilisation.values())
            print(f"{name} {size}: {estimate}")
            print(f"  against {published} us: {ratio - 1:+.0%}, and {busiest - 1:+.0%} for the busiest pipe alone")


if __name__ == "__main__":
    main()
