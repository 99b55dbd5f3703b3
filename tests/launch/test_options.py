"""Options and tile shapes: how they are stored, and what those that act do."""

import warnings
from pathlib import Path

import pytest
import torch
from launch_kernels import Matrix, Vector, add, builds, fresh, jit, recordings

import pypto
import tilewright
from helpers import raises_at
from pypto import CompStage, PassConfigKey
from tilewright import KernelWarning, _core

DUMP = PassConfigKey.KEY_DUMP_GRAPH


def run_add(kernel):
    out = torch.zeros(3)
    kernel(torch.ones(3), torch.ones(3), out)
    return out.tolist()


def written(pattern="*"):
    return sorted(path for path in Path().rglob(pattern) if path.is_file())


def pass_names():
    names = []

    def collect(call):
        names.extend(graph.after for graph in call.lower()[1:])
        return False

    fresh(add)._launch_with(collect, False, *torch.ones(3, 3))
    return names


@pytest.mark.parametrize(
    ("group", "key", "default", "value"),
    [
        ("runtime", "stitch_function_max_num", 128, 64),
        ("host", "compile_stage", CompStage.ALL_COMPLETE, CompStage.TILE_GRAPH),
        ("pass", "cube_nbuffer_setting", {"DEFAULT": 1}, {0: 4}),
        ("codegen", "support_dynamic_aligned", False, True),
        ("debug", "dump_pass_graph", [], ["simplify"]),
        ("verify", "pass_verify_error_tol", [1e-3, 1e-3], [0.5, 0.25]),
        ("operation", "combine_axis", False, True),
    ],
)
def test_set_get_and_reset(group, key, default, value):
    owner = pypto.experimental if group == "operation" else pypto
    setter, getter = getattr(owner, f"set_{group}_options"), getattr(owner, f"get_{group}_options")
    defaults = getter()
    assert defaults[key] == default
    setter(**{key: value})
    setter(**{key: None})
    assert getter() == {**defaults, key: value}
    pypto.reset_options()
    assert getter() == defaults


def test_an_unknown_key_warns_and_suggests_one():
    with pytest.warns(KernelWarning, match="'max_workspace' is not.*Did you mean 'max_workspace_kb'\\?") as caught:
        pypto.set_runtime_options(max_workspace=1)
    assert caught[0].filename == __file__
    with pytest.warns(KernelWarning, match="Did you mean 'run_mode', in the runtime options"):
        jit(host_options={"run_mode": 1})
    with pytest.warns(KernelWarning, match="They are: support_dynamic_aligned, enable_pmu_trace"):
        jit(codegen_options={7: 1})


def test_bad_values_are_refused():
    with raises_at(ValueError, "npu", match="run_mode must be one of RunMode.NPU, RunMode.SIM, not 'npu'"):
        jit(runtime_options={"run_mode": "npu"})
    with raises_at(ValueError, "=3", match="compile_debug_mode must be an integer from 0 to 2, not 3"):
        pypto.set_debug_options(compile_debug_mode=3)
    with raises_at(ValueError, "0.1", match=r"\[rtol, atol\]"):
        pypto.set_verify_options(pass_verify_error_tol=0.1)
    with raises_at(TypeError, "[1]", match="pass_options must be a dict"):
        jit(pass_options=[1])
    with raises_at(ValueError, "(8, 0)", match=r"positive sizes, but got 0 in \[8, 0\]"):
        pypto.set_vec_tile_shapes(8, 0)
    with raises_at(TypeError, "8.0", match="takes integers, but got 8.0"):
        pypto.set_vec_tile_shapes(8.0)
    with raises_at(ValueError, "[16]", match=r"k of set_cube_tile_shapes takes 2 to 3 sizes, but got \[16\]"):
        pypto.set_cube_tile_shapes([8, 8], [16], [8, 8])
    with raises_at(TypeError, "{}", match="TileL1Info"):
        pypto.set_conv_tile_shapes({})


def test_tile_shapes_read_back():
    pypto.set_vec_tile_shapes(3, 5)
    pypto.set_cube_tile_shapes([16, 32], [64, 128], [8, 8], enable_split_k=True)
    outer = pypto.pypto_impl.TileL1Info(tileHin=2, tileN=16)
    pypto.set_conv_tile_shapes(outer)
    assert pypto.get_vec_tile_shapes() == [3, 5]
    assert pypto.get_cube_tile_shapes() == [[16, 32], [64, 128, 128], [8, 8], True]
    assert pypto.get_conv_tile_shapes() == (outer, pypto.pypto_impl.TileL0Info(), False)


def test_a_kernel_inherits_settings_and_keeps_its_own(interpreted):
    @jit(pass_options={"auto_mix_partition": 1})
    def settings(x):
        inherited = pypto.get_vec_tile_shapes()
        pypto.set_vec_tile_shapes(7)
        return inherited, pypto.get_vec_tile_shapes(), pypto.get_pass_options()["auto_mix_partition"]

    for size in (4, 8):
        pypto.set_vec_tile_shapes(size)
        assert settings(torch.ones(1)) == ([size], [7], 1)
        assert (pypto.get_vec_tile_shapes(), pypto.get_pass_options()["auto_mix_partition"]) == ([size], 0)


def test_hints_cost_no_recording_and_a_plain_call_writes_no_file(compiled):
    kernel = fresh(add)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for size in (4, 8):
            pypto.set_vec_tile_shapes(size)
            pypto.set_runtime_options(device_sched_parallelism=size)
            pypto.set_global_config("simulation.accuracy_level", size)
            assert run_add(kernel) == [2, 2, 2]
            pypto.runtime._device_synchronize()
    assert (recordings(kernel), list(Path().iterdir())) == (1, [])


def test_labels_show_in_errors_and_graphs(mode):
    @jit
    def pick(x: Vector, index):
        pypto.set_semantic_label("look-up")
        return pypto.gather(x, 0, index)

    with raises_at(IndexError, "pypto.gather", match="labelled 'look-up'") as caught:
        pick(torch.ones(2), torch.tensor([2]))
    assert caught.value.label == "look-up"
    assert "look-up" in pick.compile(torch.ones(2), torch.tensor([2])).graphs["recorded"]


@pytest.mark.parametrize("stage", list(CompStage)[1:])
def test_compile_stage_stops_without_running(compiled, stage, monkeypatch):
    monkeypatch.setenv("TILE_FWK_OUTPUT_DIR", "elsewhere")
    kernel = fresh(add, host_options={"compile_stage": stage})
    before = builds()
    with pytest.warns(KernelWarning, match=f"not run, since compile_stage is {stage.name}"):
        assert run_add(kernel) == [0, 0, 0]
    built = builds() - before
    (graph,) = written("elsewhere/output_*/add_0/graph.txt")
    last = {CompStage.TENSOR_GRAPH: "tensor", CompStage.TILE_GRAPH: "tile"}.get(stage, "execute")
    assert graph.read_text() == add.compile(*torch.ones(3, 3)).graphs[last]
    assert len(written("kernel.cpp")) == (stage >= CompStage.CODEGEN_INSTRUCTION)
    assert (built > 0) == (stage == CompStage.CODEGEN_BINARY)


def test_compile_debug_mode_writes_every_graph_once(compiled):
    kernel = fresh(add)
    run_add(kernel)
    pypto.set_debug_options(compile_debug_mode=1)
    compiler_runs = _core.build_counts()[0]
    assert run_add(kernel) == run_add(kernel) == [2, 2, 2]
    assert _core.build_counts()[0] > compiler_runs, "debug information makes another binary"
    (source,) = written("output/output_*/*/kernel.cpp")
    befores, afters = written("before.txt"), written("after.txt")
    assert [path.parent.name for path in afters] == [f"Pass_{n:02}_{name}" for n, name in enumerate(pass_names(), 1)]
    assert [path.read_text() for path in befores[1:]] == [path.read_text() for path in afters[:-1]]
    assert source.read_text() == add.compile(*torch.ones(3, 3)).source


def test_single_passes_can_be_dumped(interpreted):
    first, *_, last = pass_names()
    pypto.set_pass_config("PVC2_OOO", last, DUMP, True)
    assert pypto.get_pass_configs("PVC2_OOO", last).dumpGraph
    assert not pypto.get_pass_config("PVC2_OOO", first, DUMP, False)
    with pytest.warns(KernelWarning, match=f"no pass '{first}s'. Did you mean '{first}'"):
        run_add(fresh(add, debug_options={"dump_pass_graph": [first, f"{first}s"]}))
    assert [path.parent.name.split("_", 2)[2] for path in written("after.txt")] == [first, last]


def test_a_fixed_path_stays_inside_its_root(interpreted, monkeypatch):
    monkeypatch.setenv("ASCEND_WORK_PATH", "work")

    def kernel(x):
        return x + 1.0

    kernel.__name__ = "../up"
    jit(debug_options={"compile_debug_mode": 2})(kernel)(torch.ones(1))
    assert Path("work/pypto/_._up/kernel.cpp") in written()


def test_an_output_folder_that_cannot_be_made(interpreted):
    Path("output").write_text("a file")
    with raises_at(ValueError, "kernel(torch.ones", match="cannot write .*TILE_FWK_OUTPUT_DIR"):
        run_add(fresh(add, debug_options={"runtime_debug_mode": 4}))


def test_the_workspace_limit(compiled):
    @jit(runtime_options={"max_workspace_kb": 64})
    def transpose_in_place(x: Matrix):
        x[:] = pypto.transpose(x, 0, 1)

    small = torch.randn(50, 50)
    expected = small.T.clone()
    transpose_in_place(small)
    assert torch.equal(small, expected)
    with raises_at(tilewright.KernelMemoryError, "300, 300", match="max_workspace_kb=64. Raise the limit"):
        transpose_in_place(torch.ones(300, 300))
