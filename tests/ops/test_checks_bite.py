"""The operators' check rejects planted faults, and their quantising hides no NaN."""

import dataclasses
import math

import pytest
import torch

import pypto_gym
import tilewright
from pypto_gym._checking import as_tuple, assert_matches, changes, check, copied, same_bits
from pypto_gym.ops._plain import formulas, hif8, mx

ENTRIES = {entry.op: entry for entry in pypto_gym.catalog()}.values()


def each_of(entries):
    cases = [pytest.param(entry, id=entry.path, marks=pytest.mark.model(entry.group)) for entry in entries]
    return pytest.mark.parametrize("entry", cases)


def largest_row(x, written):
    """A mask of the row that has the largest written elements. Short rows are taken with their neighbours."""
    dims = list(range(1, x.dim())) if x.dim() > 1 and x.shape[-1] < 32 else [-1]
    sums = (x.nan_to_num(0, 0, 0).abs() * written).sum(dims, keepdim=True)
    return (torch.arange(sums.numel()).view(sums.shape) == sums.argmax()).expand(x.shape)


def faults(tensor, written):
    """Each fault by name, as the values that it gives. Only elements that are `written` will take them."""
    x = tensor.double()
    signs = torch.randint(0, 2, x.shape) * 2 - 1
    row = largest_row(x, written)
    if not tensor.is_floating_point():
        found = {"one more": x + 1, "off by one": x + signs, "a row off by one": x + row, "a row of zeros": x * ~row}
        return {
            name: values.clamp(-128, 127) if tensor.dtype == torch.int8 else values for name, values in found.items()
        }
    sizes = x[written & x.isfinite() & (x != 0)].abs()
    typical = sizes.square().mean().sqrt()
    small = sizes[sizes > typical * 1e-3].quantile(0.02)  # Those far below may be noise around a true zero.
    step = max(torch.finfo(tensor.dtype).eps, 1e-3)
    first = torch.zeros_like(row).flatten().index_fill(0, (row & written).flatten().nonzero()[0], True).view(x.shape)
    return {
        "a factor": x * (1 + 2 * step),
        "an offset": x + typical * step,
        "noise": x * (1 + signs * 4 * step),
        "a row that is 5% too large": x * (1 + 0.05 * row),
        "a row of zeros": x.masked_fill(row, 0),
        "zeros for small results": x.masked_fill(x.abs() <= small, 0),
        "a NaN": x.masked_fill(first, math.nan),
    }


def replaying(results, left):
    """An operator that returns those results, and leaves those values in its arguments."""

    def replay(*arguments):
        for argument, value in zip(arguments, left, strict=True):
            if isinstance(argument, torch.Tensor):
                argument.copy_(value)
        return results[0] if len(results) == 1 else tuple(results)

    return replay


@each_of(ENTRIES)
def test_the_check_rejects_each_fault_in_each_output(entry):
    given = entry.example()
    left = copied(given)
    results = as_tuple(entry.reference(*left))
    entry = dataclasses.replace(entry, reference=replaying(results, left))
    check(entry, given, entry.reference)
    passed = []
    for place, (tensor, before) in enumerate(zip([*results, *left], [None] * len(results) + list(given), strict=True)):
        if not isinstance(tensor, torch.Tensor) or (before is not None and same_bits(before, tensor)):
            continue
        written = torch.ones(tensor.shape, dtype=torch.bool) if before is None else changes(before, tensor)
        for name, values in faults(tensor, written).items():
            outputs = [*results, *left]
            outputs[place] = torch.where(written, values.to(tensor.dtype), tensor)
            try:
                check(entry, given, replaying(outputs[: len(results)], outputs[len(results) :]))
            except AssertionError:
                continue
            passed.append(f"{name} in output {place}")
    assert not passed


def test_a_few_codes_may_tip_to_a_neighbour_but_not_many():
    codes = torch.randn(40, 100).mul(30).round().clamp(-100, 100).to(torch.int8)
    steps = (torch.randint(0, 2, codes.shape) * 2 - 1).to(torch.int8)
    assert_matches(codes + steps * (torch.rand(codes.shape) < 0.001), codes)
    with pytest.raises(AssertionError, match="differs too often"):
        assert_matches(codes + steps * (torch.rand(codes.shape) < 0.02), codes)


def test_floats_that_are_cut_short_instead_of_rounded_are_rejected():
    x = torch.randn(1000)
    cut = (x.view(torch.int32) & ~0xFFFF).view(torch.float32)
    for tolerance in (1e-4, 3e-3):
        with pytest.raises(AssertionError, match=r"differs too often|off by a factor"):
            assert_matches(cut.bfloat16(), x.bfloat16(), tolerance)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_the_references_formats_restore_no_number_for_what_is_not_finite(bad):
    x = torch.randn(2, 64)
    x[1, 3] = bad
    codes, scale = hif8.quantise(x)
    for restored in (torch.mul(*formulas.quantise_int8(x)), hif8.decode(codes) * scale, mx.dequantise(*mx.quantise(x))):
        assert restored[0].isfinite().all() and not restored[1, 3].isfinite()


def count_not_finite(function, given):
    """How many elements of the results and arguments are not finite after the call. None if it is refused."""
    left = copied(given)
    try:
        results = as_tuple(function(*left))
    except (tilewright.CheckError, RuntimeError) as error:
        assert "NaN or an infinity" in str(error)
        return None
    return sum(int((~each.float().isfinite()).sum()) for each in (*results, *left) if torch.is_tensor(each))


QUANTISING = ("quant", "mxfp", "symmetric", "fusion", "QkvRmsNormRopeCache", "finalize_routing")
# Arguments that only choose keys or experts, and scales, where an infinity shows for itself.
NOT_QUANTISED = {"lightning_indexer_quant": (1, 3, 4), "moe_fusion": (1, 2), "QkvRmsNormRopeCache": (6, 7)}


@each_of(entry for entry in ENTRIES if any(word in entry.name for word in QUANTISING))
@pytest.mark.slow
def test_a_nan_or_an_infinity_shows_in_what_a_quantising_operator_gives(entry):
    given = entry.example()
    usual, hidden = count_not_finite(entry.op, given), []
    for place, tensor in enumerate(given):
        if not torch.is_tensor(tensor) or not tensor.is_floating_point() or not tensor.float().isfinite().all():
            continue
        for bad in () if place in NOT_QUANTISED.get(entry.name, ()) else (math.nan, math.inf):
            spoilt = list(copied(given))
            spoilt[place] = tensor.float().index_fill(-1, torch.tensor(0), bad).to(tensor.dtype)
            if spoilt[place].float().isfinite().all():
                continue  # Its dtype has no infinity.
            for name, function in {"operator": entry.op, "reference": entry.reference}.items():
                count = count_not_finite(function, spoilt)
                if count is not None and count <= usual + tensor[..., :1].numel():
                    hidden.append(f"the {name} hides {bad} in argument {place}")
    assert not hidden
