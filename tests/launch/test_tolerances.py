"""The checks that users and benchmarks rely on reject wrong results of any size."""

import pytest
import torch

import pyasc
import pypto
from helpers import assert_close
from pyasc._methods import Method
from pyasc._validation import validated
from pypto.debug import compare, watch
from tilewright import CheckError
from tilewright._benchmarks import baselines

pytestmark = pytest.mark.filterwarnings("ignore:.*on the interpreter")


def test_verifying_tells_zeros_from_small_results(interpreted):
    @pypto.jit(verify_options={"enable_pass_verify": True})
    def scaled(x, factor: float):
        return watch("y", x * factor)

    x = torch.rand(9) * 1e-4
    assert compare(scaled, lambda x, _: watch("y", x), x, 1.0001)
    assert not compare(scaled, lambda x, _: watch("y", x), x, 0.0)
    assert compare(scaled, lambda x, _: watch("y", x), x, 0.0, atol=2e-4)
    pypto.set_verify_golden_data(goldens=[None, x])
    scaled(x, 1.0001)
    pypto.set_verify_golden_data(goldens=[None, x])
    with pytest.raises(CheckError, match="departs from the golden data"):
        scaled(x, 0.0)


def test_a_masks_huge_values_do_not_blind_validation():
    class Masked:
        def forward(self, x):
            return x

    def validate(actual, expected):
        method = Method.of(Masked(), "Masked", "forward")
        validated(method, lambda _: actual, lambda _: pyasc.Tensor(data=expected), [expected])

    scores = torch.randn(8, 8).masked_fill(torch.ones(8, 8).triu(1).bool(), -1e9)
    validate(scores + 1e-6, scores)
    with pytest.raises(CheckError, match="runs differently"):
        validate(scores + 1e-2, scores)


def test_a_benchmark_rejects_the_neighbour_of_a_large_index_and_a_result_that_only_broadcasts():
    best = torch.tensor([150_000, 150_000])
    baselines.check(best.int(), best, 1e-5)
    for wrong in (best + 1, best[:1]):
        with pytest.raises(baselines.BenchmarkError, match="wrong result"):
            baselines.check(wrong.int(), best, 1e-5)


def test_the_tests_own_comparison_tells_zeros_from_small_results():
    weights = torch.randn(4096).softmax(0)
    assert_close(weights.bfloat16(), weights)
    with pytest.raises(AssertionError):
        assert_close(torch.zeros(4096).bfloat16(), weights)
