"""Options that hold for a block, dicts that change later, the platform, and PyPTO's classes of error."""

import json
import pickle
import threading
from pathlib import Path

import pytest
import torch

import pypto
import tilewright
from helpers import assert_same, raises_at
from pypto import DYNAMIC, STATIC, Tensor
from tilewright import _cli

X = torch.arange(15.0).reshape(3, 5)


@pytest.fixture(autouse=True)
def default_options(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    yield
    pypto.reset_options()


def slicing():
    return pypto.get_pass_options()["enable_slice"]


def test_a_scope_restores_all_that_was_set_in_it():
    before = pypto.get_current_scope()
    with pytest.raises(KeyError), pypto.options("outer", pass_options={"enable_slice": True}, vec_tile_shapes=[4, 8]):
        with pypto.options(cube_tile_shapes=[[16, 32], [16, 16], [64, 64]], matrix_size=[1, 2, 3]):
            pypto.set_options(pass_options={"enable_slice": False}, codegen_options={"vf_options": "-O1"})
            assert (slicing(), pypto.get_codegen_options()["vf_options"]) == (False, "-O1")
            assert pypto.get_cube_tile_shapes() == [[16, 32], [16, 16, 16], [64, 64], False]
        assert (slicing(), pypto.get_vec_tile_shapes(), pypto.get_current_scope().name) == (True, [4, 8], "outer")
        pypto.set_global_config("simulation.accuracy_level", 2)
        assert pypto.get_global_config("simulation.accuracy_level") == 2
        raise KeyError
    assert pypto.get_current_scope() == before
    assert pypto.get_global_config("simulation.accuracy_level") is None


def test_threads_may_close_their_scopes_in_any_order():
    opened, released = threading.Event(), threading.Event()

    @pypto.options(host_options={"compile_timeout": 5})
    def worker():
        opened.set()
        released.wait()

    thread = threading.Thread(target=worker)
    with pypto.options(pass_options={"enable_slice": True}):
        thread.start()
        opened.wait()
    released.set()
    thread.join()
    assert (slicing(), pypto.get_host_options()["compile_timeout"]) == (False, 600)


def test_a_mistake_in_a_scope_is_reported_where_it_is_made():
    with raises_at(ValueError, "run_mode", match="RunMode.NPU"):
        pypto.options(runtime_options={"run_mode": 7})
    with raises_at(TypeError, "cube_tile_shapes", match="arguments of set_cube_tile_shapes"):
        pypto.options(cube_tile_shapes=[[16, 16]])
    with raises_at(TypeError, "pypto.options(slicing)", match=r"@pypto.options\(...\)"):
        pypto.options(slicing)


def test_scopes_in_and_around_a_kernel(interpreted):
    seen = []

    @pypto.options(pass_options={"enable_slice": True})
    def helper(row, i):
        assert slicing()
        return row if i == 1 else -row

    @pypto.jit
    def flip(x, y):
        with pypto.options(vec_tile_shapes=[1, 5]):
            inside = pypto.get_vec_tile_shapes()
        for i in pypto.loop(3):
            y[i] = helper(x[i], i)
        return inside, pypto.get_vec_tile_shapes(), slicing()

    @pypto.options(runtime_options={"max_workspace_kb": 64})
    def host(y):
        seen.append(flip(X, y))
        return y

    for _ in range(3):
        assert_same(host(torch.empty(3, 5)), X * torch.tensor([[-1], [1], [-1]]))
    assert seen == [([1, 5], [], False)] * 3
    assert flip._recordings == 1


def test_options_under_jit_last_for_the_whole_kernel(interpreted):
    @pypto.jit
    @pypto.options(host_options={"compile_stage": pypto.CompStage.TENSOR_GRAPH})
    def stopped(x):
        return x + 1

    with pytest.warns(tilewright.KernelWarning, match="'stopped' is not run"):
        assert stopped(X) is None


def test_a_dict_counts_as_it_stands_at_each_call(compiled, capsys):
    chosen = {}

    @pypto.jit(runtime_options=chosen, new_ir=False, create_new_logical_tensor=True)
    def double(x):
        return x + x

    chosen["run_mode"] = pypto.RunMode.NPU
    assert_same(double(X), 2 * X)
    assert "estimated" not in capsys.readouterr().err
    chosen.update(run_mode=pypto.RunMode.SIM, soc_version="Ascend910B2C")
    assert_same(double(X), 2 * X)
    assert "us on ascend910b2," in capsys.readouterr().err
    chosen["run_mode"] = "sim"
    with raises_at(ValueError, "double(X)", match="run_mode must be"):
        double(X)


def test_the_simulator_leaves_its_swimlane_where_programs_open_it(monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_INTERPRET", raising=False)

    @pypto.jit(runtime_options={"run_mode": pypto.RunMode.SIM}, codegen_options={"soc_version": "Ascend910B2C"})
    def double(x):
        return x + x

    double(X)
    [swimlane] = Path().glob("output/output_*/CostModelSimulationOutput/merged_swimlane.json")
    assert json.loads(swimlane.read_text())["otherData"]["kernel"] == "double"
    pages = []
    for path in (swimlane, swimlane.parent, swimlane.parents[1]):
        assert _cli.main(["view", "--no-open", str(path), "-o", "page.html"]) == 0
        pages.append(Path("page.html").read_text())
    assert pages[0] == pages[1] == pages[2] and '"tilewright-program"' in pages[0]


def by_architecture(x):
    return x + (3510.0 if pypto.platform.npuarch == "DAV_3510" else 2201.0)


def test_the_platform_follows_the_chip_until_it_is_set(interpreted):
    kernel = pypto.jit(by_architecture)
    assert (pypto.platform.npuarch, kernel(X)[0, 0]) == ("DAV_2201", 2201)
    with pypto.options(codegen_options={"soc_version": "Ascend950PR_9599"}):
        assert (pypto.platform.npuarch, kernel(X)[0, 0]) == ("DAV_3510", 3510)
        pypto.platform.npuarch = "DAV_2201"
        assert kernel(X)[0, 0] == 2201
    pypto.platform.npuarch = "DAV_3510"
    assert kernel(X)[0, 0] == 3510
    pypto.platform.npuarch = None
    assert kernel(X)[0, 0] == 2201
    with raises_at(TypeError, "= 3510", match="a name such as"):
        pypto.platform.npuarch = 3510


def test_a_kernel_sees_its_own_chip(interpreted):
    kernel = pypto.jit(runtime_options={"soc_version": "ascend950"})(by_architecture)
    assert [kernel(X)[0, 0] for _ in range(3)] == [3510] * 3
    assert kernel._recordings == 1
    assert "3510" in pypto.jit(by_architecture).compile(X, target="ascend950").graphs["recorded"]


def test_annotations_that_leave_the_rank_open(interpreted):
    @pypto.jit
    def shapes(a: Tensor[...], b: Tensor[..., pypto.DT_FP32], c: Tensor([DYNAMIC, STATIC]), n: pypto.SymInt):
        return a.shape, b.shape, c.shape[1:], c * pypto.ceildiv(c.shape[0], n)

    for rows in (1, 4, 5):
        c = torch.ones(rows, 1, 7)
        *found, scaled = shapes(X.int(), X[0], c, 4)
        assert found == [[3, 5], [5], [1, 7]]
        assert_same(scaled, c * (1 if rows < 5 else 2))
    assert shapes._recordings == 1
    with raises_at(pypto.error.FeError, "shapes(X, X, X[0], 4)", match="rank must be at least 2"):
        shapes(X, X, X[0], 4)


@pytest.mark.filterwarnings("ignore:enable_pass_verify")
def test_what_is_raised_has_pyptos_classes(interpreted):
    def raised(body, **options):
        with pytest.raises(pypto.error.PyptoError) as caught:
            pypto.jit(**options)(body)(X.clone())
        assert isinstance(pickle.loads(pickle.dumps(caught.value)), tilewright.Error)
        return {name for name in pypto.error.__all__ if isinstance(caught.value, getattr(pypto.error, name))}

    def spoil(x):
        x[:] = x + 1

    general = {"PyptoError", "PyptoGeneralError"}
    assert raised(lambda x: x.transpose(0, "1")) == {*general, "FeError"}
    assert raised(lambda x: pypto.check(x > 0, "positive")) == {*general, "PyptoRtError"}
    assert "ParserError" in raised(lambda x: list(pypto.loop(3)))
    pypto.set_verify_golden_data(goldens=[X])
    try:
        assert "VerifyError" in raised(spoil, verify_options={"enable_pass_verify": True})
    finally:
        pypto.set_verify_golden_data()
