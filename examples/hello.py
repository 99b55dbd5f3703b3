"""The smallest kernel, on NumPy's arrays. It needs no PyTorch."""

import numpy as np

import pypto

Vector = pypto.Tensor([pypto.DYNAMIC], pypto.DT_FP32)


@pypto.jit
def blend(a: Vector, b: Vector, share: float) -> pypto.Tensor:
    return a + (b - a) * share


def main() -> None:
    for length, share in [(4, 0.5), (6, 0.25)]:  # Only the first call compiles.
        a, b = np.zeros(length, np.float32), np.arange(length, dtype=np.float32)
        blended = blend(a, b, share)
        np.testing.assert_array_equal(blended, b * share)
        print(blended)


if __name__ == "__main__":
    main()
