import subprocess
import sys

import pytest
import torch
from operator_checks import assert_each_refused, assert_lengths_only_launch, assert_near, entry_of, modeling, with_last

from pypto_gym._checking import check
from pypto_gym.ops._plain import inputs
from pypto_gym.ops.linear_attention import _gated_delta_rule, gated_delta_rule, gated_delta_rule_ragged

pytestmark = pytest.mark.model("qwen3_5_9b", "qwen3_6_27b", "qwen3_next")
BATCHED = entry_of("linear_attention", "gated_delta_rule", "qwen3_5_9b")
RAGGED = entry_of("linear_attention", "gated_delta_rule", "qwen3_next")
OPTIONS = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}


@pytest.mark.parametrize("form", ["torch_recurrent_gated_delta_rule", "torch_chunk_gated_delta_rule"])
def test_it_is_qwen3_5s(form):
    *tokens, state = BATCHED.example()
    expected = getattr(modeling("qwen3_5"), form)(*(x.float() for x in tokens), initial_state=state, **OPTIONS)
    for ours, theirs in zip(gated_delta_rule(*tokens, state), expected):
        assert_near(ours, theirs, 2e-5)


def test_each_packed_sequence_is_qwen3_nexts_alone():
    q, k, v, g, beta, cu, states = arguments = _gated_delta_rule.ragged_example([75, 1, 32])
    out, final = gated_delta_rule_ragged(*arguments)
    for sequence, rows in enumerate(map(slice, cu[:-1], cu[1:])):
        alone = (x[None, rows] for x in (q.repeat_interleave(2, 1), k.repeat_interleave(2, 1), v, g, beta))
        recurrence = modeling("qwen3_next").torch_recurrent_gated_delta_rule
        expected, state = recurrence(*alone, initial_state=states[None, sequence].mT, **OPTIONS)
        assert_near(out[rows], expected[0], 2e-5)
        assert_near(final[sequence], state[0].mT, 2e-5)


@pytest.mark.parametrize(("first", "total"), [(5, 8), (40, 75)])
def test_a_continued_state_equals_all_at_once(first, total):
    *tokens, state = _gated_delta_rule.example(total)
    out, final = gated_delta_rule(*tokens, state)
    early, state = gated_delta_rule(*(x[:, :first] for x in tokens), state)
    late, state = gated_delta_rule(*(x[:, first:] for x in tokens), state)
    assert_near(torch.cat([early, late], 1), out, 2e-5)
    assert_near(state, final, 2e-5)


def test_left_padding_does_not_enter_the_state():
    *tokens, state = _gated_delta_rule.example()
    tokens[3][:, :41], tokens[4][:, :41] = 0, 0
    out, final = gated_delta_rule(*tokens, state)
    expected, expected_final = gated_delta_rule(*(x[:, 41:] for x in tokens), state)
    assert_near(out[:, 41:], expected, 2e-5)
    assert_near(final, expected_final, 2e-5)


@pytest.mark.parametrize("gate", [0.0, -30.0, -1e4, -torch.inf])
def test_extreme_gates_give_the_recurrence(gate):
    arguments = _gated_delta_rule.ragged_example([1, 8, 63, 65])
    arguments[3][:] = gate
    assert all(result.isfinite().all() for result in gated_delta_rule_ragged(*arguments))
    check(RAGGED, arguments)


def test_keys_that_are_nearly_the_same_are_solved_exactly():
    _, k, _, g, beta, *_ = arguments = _gated_delta_rule.ragged_example([130])
    k[:], g[:], beta[:] = k[0] + 0.01 * k, 0, 0.99
    check(RAGGED, arguments)


def test_any_length_only_launches():
    assert_lengths_only_launch(BATCHED, _gated_delta_rule.example)
    assert_lengths_only_launch(RAGGED, lambda length: _gated_delta_rule.ragged_example([length] * (1 + length % 3)))


def test_bad_prefix_sums_are_refused():
    arguments = RAGGED.example()
    cases = [
        (5, inputs.indices([0, 75, 70, 76, 108]), "must not decrease"),
        (5, with_last(arguments[5], 109), "end at the number of rows"),
        (5, arguments[5][1:], "one more element"),
        (2, arguments[2][:, :3], "'g' must be"),
    ]
    assert_each_refused(gated_delta_rule_ragged, arguments, cases)


MEASURE_MEMORY = """
import sys, torch
from pypto_gym.ops.qwen3_next import gated_delta_rule

def kilobytes(field):
    return int(open("/proc/self/status").read().split(field + ":")[1].split()[0])

def run(length):
    q, k, v = torch.randn(3, length, 1, 128)
    g, beta, cu = -torch.rand(length, 1) / 8, torch.rand(length, 1), torch.tensor([0, length])
    with open("/proc/self/clear_refs", "w") as control:
        control.write("5")  # Resets the peak.
    before = kilobytes("VmRSS")
    out, state = gated_delta_rule(q, k, v, g, beta, cu)
    spent = (kilobytes("VmHWM") - before) * 1024 - out.nbytes
    tail = [x[-1000:] for x in (q, k, v, g, beta)]  # Its end has forgotten what came before.
    again, same_state = gated_delta_rule(*tail, torch.tensor([0, 1000]))
    torch.testing.assert_close((out[-100:], state), (again[-100:], same_state), rtol=1e-4, atol=1e-5)
    return spent

run(1000)
print(run(int(sys.argv[1])))
"""


@pytest.mark.parametrize("length", [100_000, pytest.param(1_048_583, marks=pytest.mark.slow)])
def test_memory_does_not_grow_with_the_length(length):
    done = subprocess.run([sys.executable, "-c", MEASURE_MEMORY, str(length)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 4 << 20
