"""A kernel and its check, as they are written for an NPU."""

import os

import torch
import torch_npu

import pypto

Batch = pypto.Tensor([pypto.DYNAMIC, ...], pypto.DT_FP32)


@pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.NPU})
def normalise(x: Batch, y: Batch):
    pypto.set_vec_tile_shapes(1, 8, 64)
    for row in pypto.loop(0, x.shape[0], 1, name="rows", idx_name="row"):
        block = x[row : row + 1, :, :]
        y[row:, ...] = block / pypto.sum(block, dim=-1, keepdim=True)


def main():
    torch.npu.set_device(int(os.environ["TILE_FWK_DEVICE_ID"]))
    x = torch.rand(5, 8, 100, device="npu")
    y = torch.zeros(5, 8, 100).npu()

    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        normalise(x, y)
    x += 1
    graph.replay()
    torch.npu.synchronize()

    torch.testing.assert_close(y.cpu(), (x / x.sum(-1, keepdim=True)).cpu())
    print(f"agrees on {y.device} ({torch_npu.npu.get_device_name()}, {pypto.platform.npuarch})")


if __name__ == "__main__":
    main()
