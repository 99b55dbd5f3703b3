"""Rotary position embedding, in place: slices, broadcasting, and rows of a table chosen by a tensor."""

import torch

import pypto


@pypto.jit
def rotate(
    x: pypto.Tensor([pypto.DYNAMIC, ...]), positions: pypto.Tensor([pypto.DYNAMIC]), table: pypto.Tensor
) -> None:
    """`x` is [tokens, heads, width], and `table` is [positions, 2, width / 2], of cosines and sines."""
    half = x.shape[-1] // 2
    rows = table[positions]
    cos, sin = rows[:, :1], rows[:, 1:]
    u, v = x[..., :half], x[..., half:]  # Snapshots, so the first store does not change the second's operands.
    x[..., :half] = u * cos - v * sin
    x[..., half:] = v * cos + u * sin


def main() -> None:
    angles = torch.outer(torch.arange(100.0), 10_000 ** -torch.linspace(0, 1, 32))
    x, positions = torch.randn(7, 4, 64), torch.randint(100, (7,))
    turned = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angles[positions, None])

    rotate(x, positions, torch.stack([angles.cos(), angles.sin()], 1))
    torch.testing.assert_close(x, torch.cat([turned.real, turned.imag], -1))
    print("It agrees with a product of complex numbers.")


if __name__ == "__main__":
    main()
