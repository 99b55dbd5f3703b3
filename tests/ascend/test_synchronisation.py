"""The flags and barriers of emitted kernels are enough, and the simulator misses none that is taken out."""

import itertools
import re

import pytest
import torch
from ascend_kernels import gemm, layer, softmax

import pypto
import tilewright
from device_cases import CASES
from device_kernels import centred
from helpers import assert_close, raises_at

FLAG = re.compile(r"(set|wait)_flag\((PIPE_\w+, PIPE_\w+), (.*?)\);")
BETWEEN_CORES = re.compile(r"(SYNCALL<.*>|ffts_cross_core_sync|wait_flag_dev|(set|wait)_intra_block)\(.*\);")


def softmax_case():
    x = torch.randn(64 * 3 * 32, 256)
    return softmax, (x,), lambda result: assert_close(result, x.double().softmax(-1))


def gemm_case():
    a, b, c = torch.randn(16 * 3, 160).half(), torch.randn(160, 24 * 16).half(), torch.empty(16 * 3, 24 * 16)
    pypto.set_cube_tile_shapes([16, 16], [16, 48], [16, 16])
    return gemm, (a, b, c), lambda _: assert_close(c, a.double() @ b.double(), 1e-4)


def layer_case():
    x, weights = torch.randn(16 * 5, 32), torch.randn(32, 16 * 24)
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    return layer, (x, weights, 0.5), lambda result: assert_close(result, (x.double() @ weights.double()).relu() / 2)


def assert_each_breaks(compiled, arguments, edited_sources, match):
    assert edited_sources
    for source in edited_sources:
        with pytest.raises(tilewright.SimulationError, match=match):
            compiled.with_source(source).simulate(*arguments)


def without(source, matches):
    for found in sorted(matches, key=lambda found: -found.start()):
        source = source[: found.start()] + source[found.end() :]
    return source


def matched_flags(source):
    """Sets with their waits: a pair on one line, or all the flags of one double buffer."""
    groups = {}
    for found in FLAG.finditer(source):
        is_ring = found[3] in ("EVENT_ID0", "EVENT_ID1") or found[3].startswith("event")
        groups.setdefault(found[2] if is_ring else source.count("\n", 0, found.start()), []).append(found)
    return groups.values()


@pytest.mark.parametrize("case", [softmax_case, gemm_case])
def test_every_flag_is_needed(chip, case):
    kernel, arguments, check = case()
    compiled = kernel.compile(*arguments, target=chip)
    check(compiled.simulate(*arguments))
    edited = [without(compiled.source, group) for group in matched_flags(compiled.source)]
    assert len(edited) >= 4
    assert_each_breaks(compiled, arguments, edited, "a hazard")


@pytest.mark.parametrize("case", [softmax_case, pytest.param(gemm_case, marks=pytest.mark.slow)])
def test_half_of_any_flag_is_unmatched(case):
    kernel, arguments, _ = case()
    compiled = kernel.compile(*arguments, target="ascend910b")
    edited = [without(compiled.source, [found]) for found in FLAG.finditer(compiled.source)]
    assert_each_breaks(compiled, arguments, edited, "unmatched|already set|hazard")


def test_only_the_older_chips_need_vector_barriers():
    kernel, arguments, _ = softmax_case()
    assert "pipe_barrier(PIPE_V)" not in kernel.compile(*arguments, target="ascend950").source
    compiled = kernel.compile(*arguments, target="ascend910b")
    barriers = list(re.finditer(r"pipe_barrier\(PIPE_V\);", compiled.source))
    edited = [without(compiled.source, [found]) for found in barriers]
    assert_each_breaks(compiled, arguments, edited, r"no pipe_barrier\(PIPE_V\)")


def test_cube_and_vector_cores_must_wait_for_each_other(chip):
    kernel, arguments, check = layer_case()
    compiled = kernel.compile(*arguments, target=chip)
    check(compiled.simulate(*arguments))
    signals = list(BETWEEN_CORES.finditer(compiled.source))
    assert_each_breaks(compiled, arguments, [without(compiled.source, signals)], "global memory.*of another core")
    assert_each_breaks(compiled, arguments, [without(compiled.source, signals[:1])], "deadlock|unmatched|hazard")


@pypto.frontend.jit
def reverse_doubled(x):
    doubled = x * 2.0
    x[:] = pypto.flip(doubled, 0)


def test_a_chip_wide_barrier_separates_phases():
    x = torch.randn(400, 300)
    expected = x.flip(0) * 2
    compiled = reverse_doubled.compile(x, target="ascend910b")
    compiled.simulate(x)
    assert torch.equal(x, expected)
    assert_each_breaks(compiled, [x], [BETWEEN_CORES.sub("", compiled.source)], "of another core")


@pytest.mark.parametrize(("make", "target"), list(zip(CASES, itertools.cycle(["ascend910b", "ascend950"]))))
def test_cores_agree(make, target):
    kernel, arguments, expected = make()
    assert torch.equal(kernel.compile(*arguments, target=target).simulate(*arguments), expected)


def test_notes_and_graphs_show_the_schedule():
    compiled = reverse_doubled.compile(torch.empty(400, 300), target="ascend910b")
    notes = [note for line in compiled.notes.lines for note in line.notes]
    assert "parallel: each tile runs on a vector core" in notes and "a barrier of the whole device" in notes
    for text in ("parallel on vector_core", "declare workspace bytes 480256", "barrier device"):
        assert text in compiled.graphs["execute"]


@pypto.frontend.jit
def checked_rows(x, limits, out):
    for row in pypto.loop(x.shape[0]):
        pypto.check(limits[row] > 0, "a limit must be positive")
        out[row] = pypto.relu(pypto.matmul(x[row], x[row], pypto.DT_FP32))
    out[:] = pypto.flip(out, 0)


@pytest.mark.parametrize("bad", [0, 37, 59])
def test_a_check_that_fails_on_one_core_stops_them_all(chip, bad):
    x, limits, out = torch.randn(60, 20, 20), torch.ones(60, dtype=torch.int32), torch.zeros(60, 20, 20)
    limits[bad] = 0
    with raises_at(tilewright.CheckError, "pypto.check", match="a limit must be positive"):
        checked_rows.compile(x, limits, out, target=chip).simulate(x, limits, out)
    assert bad > 0 or not out.any()


def test_the_first_bad_index_is_reported():
    @pypto.frontend.jit
    def pick(table, ids, out):
        for row in pypto.loop(ids.shape[0]):
            out[row] = table[ids[row]]

    arguments = torch.randn(5, 300), torch.zeros(200, dtype=torch.int32), torch.zeros(200, 300)
    arguments[1][[70, 101, 190]] = torch.tensor([11, 12, 13], dtype=torch.int32)
    with raises_at(IndexError, "table[ids[row]]", match=r"\b11\b"):
        pick.compile(*arguments, target="ascend910b").simulate(*arguments)


def test_a_barrier_of_vector_cores_needs_its_metadata_on_a_910b():
    x = torch.randn(3000, 40)
    compiled = centred.compile(x, target="ascend910b")
    assert_close(compiled.simulate(x), x.double() - x.double().sum(0), 1e-4)
    metadata = "PTO_SYNCALL_AIV_KERNEL_META(centred_kernel_mix_aiv);"
    assert "SYNCALL<SyncCoreType::AIVOnly>" in compiled.source and metadata in compiled.source
    assert_each_breaks(compiled, [x], [compiled.source.replace(metadata, "")], "a deadlock: SYNCALL<AIVOnly>")
    assert "_META" not in centred.compile(x, target="ascend950").source
