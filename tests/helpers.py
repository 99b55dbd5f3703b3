"""Checks that tests of every area share."""

import contextlib
import linecache
import math
import re

import pytest
import torch

import pypto

# Results are compared with fp64, relative to |expected| plus the lesser of 1 and the largest |expected|. A narrow float
# is allowed one unit in its last place; fp32 and fp64 are allowed what a chain of operations loses.
TOLERANCES = {
    torch.float64: 1e-12,
    torch.float32: 1e-5,
    torch.float16: 2**-10,
    torch.bfloat16: 2**-7,
    torch.float8_e4m3fn: 2**-3,
    torch.float8_e5m2: 2**-2,
}


def assert_close(actual, expected, tolerance=None):
    """Floats within the tolerance of `actual`'s dtype, with NaN in the same places. Integers are equal."""
    actual, expected = torch.as_tensor(actual), torch.as_tensor(expected)
    if not actual.is_floating_point():
        assert actual.shape == expected.shape
        assert actual.tolist() == expected.tolist()
        return
    tolerance = TOLERANCES[actual.dtype] if tolerance is None else tolerance
    sizes = expected.double().nan_to_num(0, 0, 0).abs()
    size = min(sizes.max().item(), 1) if sizes.any() else 1
    torch.testing.assert_close(
        actual.double(), expected.double(), rtol=tolerance, atol=tolerance * size, equal_nan=True
    )


def assert_same(actual, expected):
    """The same dtype, shape and values, with NaN in the same places."""
    assert torch.as_tensor(actual).dtype == torch.as_tensor(expected).dtype
    assert_close(actual, expected, tolerance=0)


class Guarded:
    """An output filled with NaN, or a marker if it has no NaN, between two bands of the same.

    The kernel gets `.tensor`, which is contiguous. `.checked()` gives it back once the bands are seen to be intact.
    """

    BAND = 256  # Elements: several vectors of any dtype.

    def __init__(self, *shape, dtype=torch.float32):
        marker = math.nan if dtype.is_floating_point else 0x5A
        self._memory = torch.full([math.prod(shape) + 2 * self.BAND], marker, dtype=dtype)
        self._band = self._memory[: self.BAND].clone().view(torch.uint8)
        self.tensor = self._memory[self.BAND : -self.BAND].view(shape)

    def checked(self):
        assert torch.equal(self._memory[: self.BAND].view(torch.uint8), self._band), "wrote before the output"
        assert torch.equal(self._memory[-self.BAND :].view(torch.uint8), self._band), "wrote past the output"
        return self.tensor


@contextlib.contextmanager
def interpreting(enabled=True):
    """Launches inside are interpreted, or compiled if not `enabled`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_INTERPRET", "1" if enabled else "0")
        yield


@contextlib.contextmanager
def simulating(chip, folder):
    """Kernels called inside run on the Ascend simulator, and write their output to `folder`."""
    with interpreting(False), pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILE_FWK_OUTPUT_DIR", str(folder))
        pypto.set_runtime_options(run_mode=pypto.RunMode.SIM, soc_version=chip)
        try:
            yield
        finally:
            pypto.reset_options()


@contextlib.contextmanager
def raises_at(kind, line_text, match=None):
    """Expects an error of `kind` that points to a line of the user's containing `line_text`."""
    with pytest.raises(kind) as caught:
        yield caught
    error = caught.value
    # Not against the whole text, which quotes the test's line and so may hold the pattern itself.
    assert re.search(match or "", str(error).replace(error.source or "", "")), error
    assert f"{error.file}:{error.line}" in str(error)
    assert line_text in linecache.getline(error.file, error.line)
