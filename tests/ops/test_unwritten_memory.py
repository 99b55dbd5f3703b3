"""No byte that can be reached from an operator's results depends on what the allocator left there."""

import contextlib
import traceback

import pytest
import torch

import pypto_gym
import tilewright
from poison import poisoned_memory, storage_of
from pypto_gym._checking import as_tuple, copied
from pypto_gym.ops import _results

ENTRIES = {entry.op: entry for entry in pypto_gym.catalog()}.values()
each_op = pytest.mark.parametrize(
    "entry", [pytest.param(entry, id=entry.path, marks=pytest.mark.model(entry.group)) for entry in ENTRIES]
)

# Whether they are lengths, offsets, ids, tables or masks, these leave rows with no work.
CHANGES = {
    "zeros": torch.zeros_like,
    "all -1": lambda x: torch.full_like(x, -1),
    "halved": lambda x: x // 2,
    "first zero": lambda x: x.index_fill(0, torch.tensor(0), 0),
    "first -1": lambda x: x.index_fill(0, torch.tensor(0), -1),
    "first raised": lambda x: x.index_fill(0, torch.tensor(0), 1),
    "last lowered": lambda x: torch.cat([x[:-1], x[-1:] - 1]),
    "last twice": lambda x: torch.cat([x[:1], x[2:], x[-1:]])[: len(x)],
    "first twice": lambda x: torch.cat([x[:1], x[:-2], x[-1:]])[: len(x)],
}


def is_steering(x):
    return torch.is_tensor(x) and x.dim() > 0 and x.dtype in (torch.int32, torch.int64, torch.bool, torch.uint8)


def with_idle_rows(arguments):
    yield "the example", arguments
    steering = [index for index, each in enumerate(arguments) if is_steering(each)]
    for name, change in CHANGES.items():
        for chosen in [*([index] for index in steering), *[steering] * (len(steering) > 1)]:
            changed = {index: change(arguments[index].long()).to(arguments[index].dtype) for index in chosen}
            yield f"{chosen} {name}", tuple(changed.get(index, each) for index, each in enumerate(arguments))


def with_empty_dims(arguments):
    yield "the example", arguments
    for size in sorted({size for each in arguments if torch.is_tensor(each) for size in each.shape}):
        emptied = tuple(
            each[tuple(slice(0 if dim == size else None) for dim in each.shape)] if torch.is_tensor(each) else each
            for each in arguments
        )
        yield f"no dims of {size}", emptied
        yield f"no dims of {size}, zeros", tuple(torch.zeros_like(x) if is_steering(x) else x for x in emptied)


def results_of(op, arguments):
    return as_tuple(op(*arguments))


def gradients_of(op, arguments):
    leaves = [each.requires_grad_() for each in arguments if torch.is_tensor(each) and each.is_floating_point()]
    given = [each.clone() if torch.is_tensor(each) else each for each in arguments]  # A leaf cannot be written.
    results = [each for each in results_of(op, given) if each.requires_grad][:1]
    return torch.autograd.grad(results, leaves, list(map(torch.ones_like, results)), allow_unused=True)


def reachable(run, op, arguments, byte):
    with poisoned_memory(byte):
        given = copied(arguments)
        return [storage_of(each) for each in (*run(op, given), *given) if torch.is_tensor(each)]


def count_clean_calls(run, op, cases):
    count = 0
    for name, arguments in cases:
        with contextlib.suppress(tilewright.Error):
            first, second = (reachable(run, op, arguments, byte) for byte in (0x3C, 0xA5))
            assert [index for index, pair in enumerate(zip(first, second)) if pair[0] != pair[1]] == [], name
            count += 1
    return count


@each_op
def test_rows_that_get_no_work(entry):
    assert count_clean_calls(results_of, entry.op, with_idle_rows(entry.example())) > 0


def with_bad_data(arguments):
    yield from with_idle_rows(arguments)
    for index, each in enumerate(arguments):
        if is_steering(each) or (torch.is_tensor(each) and each.dtype in (torch.float32, torch.bfloat16)):
            bad = torch.full(each.shape, torch.nan if each.is_floating_point() else 1 << 30).to(each.dtype)
            yield f"{index} bad", (*arguments[:index], bad, *arguments[index + 1 :])


def checks_data(op, arguments):
    for _, case in with_bad_data(arguments):
        try:
            op(*copied(case))
        except tilewright.Error:
            return True
    return False


class EmptyTensors(torch.overrides.TorchFunctionMode):
    """Notes where the operators make them."""

    def __init__(self):
        super().__init__()
        self.places = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.empty, torch.empty_like, torch.Tensor.new_empty):
            caller = traceback.extract_stack(limit=2)[0]
            if "pypto_gym" in caller.filename:
                self.places.add(f"{caller.filename}:{caller.lineno}")
        return function(*args, **(kwargs or {}))


@each_op
def test_an_operator_that_can_fail_late_clears_its_results(entry, monkeypatch):
    arguments = entry.example()
    may_fail = checks_data(entry.op, arguments)
    monkeypatch.setattr(_results, "_raises_late", lambda tensor: True)
    with EmptyTensors() as made:
        entry.op(*arguments)
    assert not (may_fail and made.places), made.places


def test_a_skipped_row_is_noticed():
    def skipping(x):
        y = torch.empty_like(x)
        y[1:] = x[1:]
        return y

    with pytest.raises(AssertionError, match="the example"):
        count_clean_calls(results_of, skipping, with_idle_rows((torch.ones(9, 100),)))


@pytest.mark.slow
@each_op
def test_empty_dims(entry, interpreted):
    assert count_clean_calls(results_of, entry.op, with_empty_dims(entry.example())) > 0


@pytest.mark.slow
@each_op
def test_gradients(entry):
    if not entry.differentiable:
        pytest.skip("it has no derivative")
    assert count_clean_calls(gradients_of, entry.op, with_idle_rows(entry.example())) > 0
