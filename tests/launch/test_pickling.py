"""A kernel is pickled and copied as a function is."""

import copy
import pickle

import pytest
import torch
from launch_kernels import add, jit, run_python

import pypto

pytestmark = pytest.mark.usefixtures("interpreted")

SENDER = """
from __future__ import annotations
import sys
import cloudpickle, numpy, pypto

GAIN = 2

class Sign:
    def of(self, i):
        return 1 if i % 2 == 0 else -1

def alternating_sum(x):
    total = pypto.zeros(1, dtype=x.dtype)
    for i in pypto.loop(x.shape[0]):
        total = total + x[i] * Sign().of(i)
    return total

@pypto.jit(runtime_options={"run_mode": 0})
def in_main(x: pypto.Tensor([pypto.DYNAMIC], pypto.DT_DOUBLE), gain=GAIN):
    return alternating_sum(x) * gain

@pypto.jit
def recursive(x, depth=2):
    return x[:1] if depth == 0 else recursive(x, depth - 1) * 2

@pypto.autotune({"tile": [1, 2]})
@pypto.jit
def tuned(x: pypto.Tensor([pypto.DYNAMIC]), tile):
    return alternating_sum(x) + 1

def make(gain):
    Vector = pypto.Tensor([pypto.DYNAMIC])

    @pypto.jit
    def closure(x: Vector):
        return in_main(x, 1) * gain if x.shape[0] > 2 else x[:1]
    return closure

class Layer:
    gain = 7

    @pypto.jit
    def forward(self, x):
        return x[:1] * self.gain

kernels = [in_main, recursive, tuned, make(5), pypto.jit(lambda x: x[:1] + GAIN), Layer().forward]
cold = cloudpickle.dumps(kernels)
for kernel in kernels:
    kernel(numpy.ones(3))
with open(sys.argv[1], "wb") as file:
    cloudpickle.dump([cold, cloudpickle.dumps(kernels)], file)
"""


def test_cloudpickle_sends_kernels_to_a_process_without_their_source(tmp_path):
    pytest.importorskip("cloudpickle")
    script, parcel = tmp_path / "sender.py", tmp_path / "parcel"
    script.write_text(SENDER)
    run_python(
        f"import runpy, sys; sys.argv[1:] = [{str(parcel)!r}]; runpy.run_path({str(script)!r}, run_name='__main__')"
    )
    script.unlink()
    receiver = f"""
        import pickle, cloudpickle, numpy
        cold, warm = pickle.load(open({str(parcel)!r}, "rb"))
        for sent in (cold, warm, cloudpickle.dumps(pickle.loads(cold))):
            kernels = pickle.loads(sent)
            print([int(kernel(numpy.array([1.0, 2, 4, 8, 16]))[0]) for kernel in kernels])
        kernels[0](numpy.ones(9))
        print(kernels[0], kernels[0]._recordings)
    """
    assert run_python(receiver).stdout == "[22, 4, 12, 55, 3, 7]\n" * 3 + "<kernel __main__.in_main> 1\n"


@pypto.autotune({"tile": [1, 2]})
@jit
def tuned(x, tile):
    return x + 1


@pytest.mark.parametrize("kernel", [add, tuned])
def test_a_kernel_that_can_be_imported_goes_by_name(kernel):
    cloudpickle = pytest.importorskip("cloudpickle")
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        assert pickle.loads(pickle.dumps(kernel, protocol)) is kernel
        assert pickle.loads(cloudpickle.dumps(kernel, protocol)) is kernel


def test_a_local_kernel_is_copied_and_refused_as_a_local_function_is():
    kernel = jit(lambda x: x + 1)
    assert copy.copy(kernel) is copy.deepcopy([kernel])[0] is kernel
    with pytest.raises((pickle.PicklingError, AttributeError), match="local"):
        pickle.dumps(kernel)
    assert kernel(torch.ones(1)).item() == 2
