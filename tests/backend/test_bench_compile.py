"""`bench compile` times only a result that is about as good as eager's."""

import pytest
import torch

from tilewright._benchmarks.suite import BenchmarkError


def test_a_wrong_result_is_not_timed():
    check = pytest.importorskip("tilewright._benchmarks.compile").check
    exact = torch.randn(8, 128, 64)
    eager = exact.bfloat16()
    check("ours", (exact * 1.001).bfloat16(), eager, exact)
    one_token = eager.clone()
    one_token[7, 127] *= 1.1
    for wrong in (eager * 1.02, one_token, eager.masked_fill(eager > 3, torch.nan), exact, eager[:1]):
        with pytest.raises(BenchmarkError, match="ours gives"):
            check("ours", wrong, eager, exact)
    with pytest.raises(BenchmarkError, match="a wrong result"):
        check("ours", exact * 1.001, exact, exact)
