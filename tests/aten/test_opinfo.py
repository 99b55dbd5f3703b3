"""PyTorch's own samples of its operators, through the back end and in eager. The counts follow pytest's report."""

import pytest
import torch
from opinfo_sweep import Setting, Sweep

pytestmark = pytest.mark.filterwarnings("ignore")

PARTS = 8
SETTINGS = {
    "fp32": Setting(torch.float32),
    "bf16": Setting(torch.bfloat16, most_samples=4),
    "int64": Setting(torch.int64, most_samples=4),
    "bool": Setting(torch.bool, most_samples=4),
    "backward": Setting(torch.float32, most_samples=3, has_backward=True),
    "dynamic": Setting(torch.float32, most_samples=2, is_dynamic=True),
    "compiled": Setting(torch.float32, most_samples=1, is_compiled=True),
}
EVERYDAY = "add addmm as_strided cat div gather index_put max mean scatter_reduce slice topk where"


def opinfos():
    # The import takes seconds, which collection should not. It also freezes the flags of `torch.backends`, which later
    # tests set, and leaving the block undoes that.
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db

    return op_db


@pytest.fixture
def check(request, monkeypatch, record_property):
    def run(name, setting, infos, method=Sweep.run):
        monkeypatch.setenv("TILEWRIGHT_INTERPRET", "0" if setting.is_compiled else "1")
        sweep = Sweep(setting)
        for info in infos:
            method(sweep, info)
        if request.node.get_closest_marker("slow"):
            record_property("counts", {f"OpInfo, {name}: {what}": count for what, count in sweep.counts.items()})
        assert not sweep.failures, "\n".join(sweep.failures)
        assert sweep.counts.total() > 0

    return run


def test_loading_the_samples_leaves_flags_settable():
    opinfos()
    assert not torch.backends.flags_frozen()


def test_everyday_operators_match_eager(check):
    chosen = [info for info in opinfos() if info.name in EVERYDAY.split()]
    check("everyday", Setting(torch.float32, most_samples=4), chosen)


@pytest.mark.slow
@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("name", SETTINGS)
def test_samples_match_eager(check, name, part):
    check(name, SETTINGS[name], opinfos()[part::PARTS])


@pytest.mark.slow
def test_what_eager_refuses_raises(check):
    check("errors", Setting(torch.float32), opinfos(), Sweep.run_errors)
