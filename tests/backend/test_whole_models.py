"""Models of many families match eager PyTorch under the back end, as one graph that kernels compute."""

import pytest
import torch
from backend_checks import with_backend

import tilewright

pytest.importorskip("transformers")
from architectures import ARCHITECTURES

QUICK = ("RoBERTa", "MobileNetV3")
LEFT_TO_PYTORCH = {"Mixtral": {"aten.histc", "transformers.grouped_mm_fallback"}}


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *((name, "interpreted") for name in QUICK),
        *(pytest.param(name, "compiled", marks=pytest.mark.slow) for name in ARCHITECTURES),
    ],
    indirect=["mode"],
)
@torch.no_grad()
def test_it_matches_eager(name, mode):
    function, inputs = ARCHITECTURES[name]()
    report = tilewright.explain(function, **inputs)
    assert report.kernels and not report.graph_breaks, report
    assert {each.operator for each in report.fallbacks} == LEFT_TO_PYTORCH.get(name, set()), report
    actual = with_backend(function, fullgraph=True)(**inputs)
    torch.testing.assert_close(actual, function(**inputs), rtol=1e-4, atol=1e-4, check_stride=True)
