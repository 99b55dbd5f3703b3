"""A short search for wrong gradients. `python -m random_programs --gradients` runs a long one."""

import contextlib

import pytest

from emulator import emulating_gpu

from .gradients.functions import GradientCase
from .gradients.search import GradientSearch
from .gradients.trial import GradientTrial
from .program import Layout, Parameter, Program
from .shrinking import shrink
from .test_random_programs import primitives
from .trial import Failure

QUICK_COMPILES = "-O0 -Dalways_inline=unused"
WITHOUT_FLOAT_RESULTS = """
    bit_not gcd bit_and bit_or bit_xor shift_left shift_right eq ne lt le sort index_value let read_scalar valid_shape
    check check_each observe condition barrier for if
"""
WITHOUT_INPUTS = "constant declare empty"
MADE_BY_PASSES = "insert load reduce_into scan_into sort_into matmul_into packed_matmul_into yield block"


def search(seeds, engine, fp32=False):
    found = GradientSearch(engine, shrink_seconds=20, fp32=fp32)
    for seed in seeds:
        if report := found.try_seed(seed):
            pytest.fail(report, pytrace=False)
    assert found.checked["in all"] >= 0.66 * len(seeds), found.summary()
    return found


def test_interpreted_gradients_agree_with_differences():
    found = search(range(10, 46), "interpreter")
    assert found.checked["to the second order"] and found.checked["with a small tape"]


def test_compiled_gradients_agree_with_differences(compiled, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CXXFLAGS", QUICK_COMPILES)
    search([0, 1, 6], "compiled")


def test_a_wrong_gradient_is_found_and_shrunk():
    """The reference has no stand-in for `pypto.detach` itself, so the gradient that it drops is missed."""
    roles = {"x": "data", "y": "data", "a": "output", "b": "output"}
    parameters = [Parameter(name, ("n",), "FP32", role, Layout((0,), (2,))) for name, role in roles.items()]
    body = "a[:] = x * y\nif n > 1:\n    t = pypto.sin(y) + 1\n    b[0:] = {}.detach(t) * x"
    case = GradientCase({"n": 37}, data_seed=0, tape_bytes=1)

    right = GradientTrial(Program(tuple(parameters), body.format("rules")))
    right.check(case, "interpreter")
    assert right.counts["checked"] == 1 and "detach" in right.primitives and "sin" not in right.primitives

    program = Program(tuple(parameters), body.format("pypto"))
    with pytest.raises(Failure, match="the gradient of order 1 for y gives a slope of") as caught:
        GradientTrial(program).check(case, "interpreter")
    small, failure = shrink(program, caught.value, trial_of=GradientTrial)
    assert small.body == "t = y\nb[0:] = pypto.detach(t)"
    assert failure.case == GradientCase({"n": 2}, data_seed=0)


@pytest.mark.slow
def test_gradients_pass_through_every_differentiable_primitive():
    found = search(range(10_000, 11_100), "interpreter", fp32=True)
    others = {*WITHOUT_FLOAT_RESULTS.split(), *WITHOUT_INPUTS.split(), *MADE_BY_PASSES.split(), "bitcast"}
    combined = {f"{name} {combiner}" for name in ("reduce", "store") for combiner in ("sum", "prod", "max", "min")}
    combined |= {"scan sum", "scan prod", "scan max"}
    assert set(found.primitives) == (primitives() - others - {"reduce", "scan"}) | combined


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "fp32", "seeds"),
    [
        ("passes", False, range(20_000, 20_200)),
        ("compiled", False, range(21_000, 21_060)),
        ("compiled", True, range(22_000, 22_030)),
        ("cuda", False, range(23_000, 23_020)),
        ("ascend910b", True, range(24_000, 24_020)),
    ],
    ids=str,
)
def test_a_longer_search_for_wrong_gradients(compiled, engine, fp32, seeds):
    with emulating_gpu() if engine == "cuda" else contextlib.nullcontext():
        search(seeds, engine, fp32)
