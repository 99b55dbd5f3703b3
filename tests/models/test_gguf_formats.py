"""GGUF's block formats, against the dequantisers of the `gguf` package."""

import gguf
import numpy as np
import pytest

import pypto
from pypto_gym._kernels.gguf_formats import FORMATS


@pypto.jit
def dequantize(weight):
    return weight.dequantize()


def random_rows(kind, rows, blocks):
    """Any bytes are a block, but for those whose scales are not finite."""
    pool = np.random.default_rng(0).integers(256, size=(2 * rows * blocks, gguf.GGML_QUANT_SIZES[kind][1]), dtype="u1")
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(gguf.dequantize(pool, kind)).all(1)
    return pool[is_finite][: rows * blocks].reshape(rows, -1)


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_gives_exactly_the_values_of_the_gguf_package(name):
    kind = gguf.GGMLQuantizationType[name]
    raw = random_rows(kind, rows=37, blocks=3)
    packed = pypto.repack(FORMATS[name], raw)
    np.testing.assert_array_equal(np.asarray(dequantize(packed)), gguf.dequantize(raw, kind))
