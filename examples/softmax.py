"""The quick start: write a softmax, check it, and leave its graphs and its timings for the Toolkit.

python examples/softmax.py [--run_mode sim]
tilewright view
"""

import argparse

import torch

import pypto


def softmax(scores: pypto.Tensor) -> pypto.Tensor:
    pypto.set_semantic_label("shift")
    shifted = scores - pypto.amax(scores, dim=-1, keepdim=True)  # So that no exponential overflows.
    pypto.set_semantic_label("normalise")
    weights = pypto.exp(shifted)
    total = pypto.sum(weights, dim=-1, keepdim=True)
    return weights / total


# runtime_debug_mode 1 writes program.json and merged_swimlane.json to output/output_<time>/.
@pypto.frontend.jit(debug_options={"runtime_debug_mode": 1})
def softmax_kernel(
    x: pypto.Tensor([pypto.DYNAMIC, ...], pypto.DT_FP32),
    y: pypto.Tensor([pypto.DYNAMIC, ...], pypto.DT_FP32),
) -> None:
    pypto.set_vec_tile_shapes(1, 4, 1, 64)  # An Ascend chip follows this, and a CPU chooses its own tiles.
    for batch in pypto.loop(x.shape[0], name="batches"):
        y[batch : batch + 1] = softmax(x[batch : batch + 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run_mode", choices=["cpu", "sim"], default="cpu", help="sim is the Ascend simulator")
    simulates = parser.parse_args().run_mode == "sim"
    if simulates:
        pypto.set_runtime_options(run_mode=pypto.RunMode.SIM)

    x = torch.rand(32, 32, 1, 256)
    y = torch.zeros_like(x)
    for _ in range(1 if simulates else 10):  # The first call finds the caches cold and the workers asleep.
        softmax_kernel(x, y)

    expected = torch.softmax(x, dim=-1)
    print(f"Input shape: {x.shape}")
    print(f"Output shape: {y.shape}")
    print(f"Max difference: {(y - expected).abs().max():.1e}")
    torch.testing.assert_close(y, expected, rtol=1e-5, atol=0)
    print("✓ Softmax test passed")
    print("To see its graphs and its swimlane: tilewright view")


if __name__ == "__main__":
    main()
