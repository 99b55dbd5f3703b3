"""A slow kernel and its cure, which docs/toolkit.md walks through.

tilewright profile examples/bottleneck.py
tilewright view
"""

import torch

import pypto

Rows = pypto.Tensor([pypto.DYNAMIC, 1024], pypto.DT_FP32)
Peak = pypto.Tensor([1, 1], pypto.DT_FP32)


# Both compute SiLU, and raise `peak` to its largest magnitude, from which FP8 training takes its next scale.
@pypto.frontend.jit
def silu_before(x: Rows, y: Rows, peak: Peak) -> None:
    for row in pypto.loop(x.shape[0]):
        tile = x[row : row + 1]
        activated = tile * pypto.sigmoid(tile)
        y[row : row + 1] = activated
        row_peak = pypto.amax(pypto.abs(activated), 1, keepdim=True)
        peak[:] = pypto.where(row_peak > peak, row_peak, peak)


@pypto.frontend.jit
def silu_after(x: Rows, y: Rows, peak: Peak) -> None:
    for row in pypto.loop(x.shape[0]):
        tile = x[row : row + 1]
        activated = tile * pypto.sigmoid(tile)
        y[row : row + 1] = activated
        row_peak = pypto.amax(pypto.abs(activated), 1, keepdim=True)
        peak[:] = pypto.maximum(peak, row_peak)


def main() -> None:
    x = torch.randn(4096, 1024)
    expected = torch.nn.functional.silu(x)
    for kernel in (silu_before, silu_after):
        y, peak = torch.zeros_like(x), torch.zeros(1, 1)
        for _ in range(200):
            kernel(x, y, peak)
        torch.testing.assert_close(y, expected)
        assert peak.item() == y.abs().max().item()


if __name__ == "__main__":
    main()
