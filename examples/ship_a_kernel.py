"""Takes one kernel out of Python: to a C library, and to a project for an Ascend NPU. Both go in output/."""

import torch

import pypto
import tilewright


@pypto.jit
def unit_rows(x: pypto.Tensor([pypto.DYNAMIC, 512], pypto.DT_FP32)) -> pypto.Tensor:
    return x / pypto.maximum(pypto.sqrt(pypto.sum(x * x, -1, keepdim=True)), 1e-12)


def main() -> None:
    x = torch.randn(300, 512)
    expected = torch.nn.functional.normalize(x)

    folder = unit_rows.compile(x[:8]).save("output/unit_rows")
    torch.testing.assert_close(tilewright.load(folder)(x), expected)
    print(f"{folder} has a library and its header, which need no Python.")

    for_npu = unit_rows.compile(x, target="ascend910b")
    torch.testing.assert_close(for_npu.simulate(x), expected)
    for_npu.save("output/unit_rows_ascend")
    print(f"output/unit_rows_ascend has a CMake project. The simulator estimates {for_npu.estimate()}.")


if __name__ == "__main__":
    main()
