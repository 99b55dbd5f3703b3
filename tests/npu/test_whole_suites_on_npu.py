"""The operators, the tests of the language, random programs and models, on an NPU or its mock."""

import pytest
import torch

import pyasc
from device_suites import *  # noqa: F403

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("suite", ["language", "acceptance/test_language_promises.py"])
def test_the_language_keeps_its_promises(device, suite):
    assert device.passes(suite)


def test_an_operator_class_runs_there(device, tmp_path):
    @pyasc.Operator.register("NpuClamp")
    class Clamp:
        def forward(self, x: pyasc.Tensor) -> pyasc.Tensor:
            return x.minimum(0.5)

    config = pyasc.CompileConfig(target="ascend910b", output_dir=tmp_path, dtypes=[pyasc.DataType.FLOAT32])
    x, before = torch.randn(7, 33), device.launches()
    assert torch.equal(device.call(pyasc.compile_op(Clamp(), config).forward, x), x.clamp(max=0.5))
    assert before is None or device.launches() == before + 1
