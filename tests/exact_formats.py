"""Rounding to the narrow float formats, by looking a value up among all that a format has."""

import functools

import ml_dtypes
import numpy as np

NUMPY_FORMATS = {
    "FP16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "FP8E4M3": ml_dtypes.float8_e4m3fn,
    "FP8E5M2": ml_dtypes.float8_e5m2,
    "FP8E8M0": ml_dtypes.float8_e8m0fnu,
}
NARROW_FLOATS = [*NUMPY_FORMATS, "HF8"]
ROUNDINGS = ["RINT", "ROUND", "FLOOR", "CEIL", "TRUNC", "ODD"]


def hifloat8_value(code):
    """Reads the fields as "Ascend HiFloat8 Format for Deep Learning" (Luo et al., 2024) lays them out."""
    if code & 0x7F == 0:
        return np.nan if code else 0.0
    sign, bits = -1 if code & 0x80 else 1, f"{code & 0x7F:07b}"
    if bits.startswith("0000"):
        return sign * 2.0 ** (int(bits, 2) - 23)
    dots = {"11": 4, "10": 3, "01": 2, "001": 1, "0001": 0}
    dot = next(dot for dot in dots if bits.startswith(dot))
    exponent, mantissa = bits[len(dot) :][: dots[dot]], bits[len(dot) + dots[dot] :]
    power = int("1" + exponent[1:], 2) * (-1 if exponent[0] == "1" else 1) if exponent else 0
    magnitude = int("1" + mantissa, 2) * 2.0 ** (power - len(mantissa))
    return sign * (np.inf if magnitude == 1.5 * 2**15 else magnitude)


def all_codes(name):
    return np.arange(2**16, dtype=np.uint16) if name in ("FP16", "BF16") else np.arange(2**8, dtype=np.uint8)


@functools.cache
def values_by_code(name):
    if name == "HF8":
        return np.array([hifloat8_value(code) for code in range(256)])
    with np.errstate(invalid="ignore"):
        return all_codes(name).view(NUMPY_FORMATS[name]).astype(np.float64)


@functools.cache
def magnitudes(name):
    """The finite ones in order, and then the one that would come next if the format did not end."""
    values = values_by_code(name)
    finite = np.unique(np.abs(values[np.isfinite(values)]))
    beyond = {"FP8E8M0": 2.0**128, "HF8": 1.5 * 2**15}.get(name, 2 * finite[-1] - finite[-2])
    return np.append(finite, beyond)


def rounds_up(magnitude, below, above, negative, rounding):
    """Whether `magnitude`, which lies from `below` up to just short of `above`, goes to `above`."""
    middle, below_is_even = below + (above - below) / 2, below / (above - below) % 2 == 0
    return (magnitude > below) & {
        "RINT": (magnitude > middle) | ((magnitude == middle) & np.logical_not(below_is_even)),
        "ROUND": magnitude >= middle,
        "FLOOR": negative,
        "CEIL": ~negative,
        "TRUNC": False,
        "ODD": below_is_even,
    }[rounding]


def round_to_format(values, name, rounding="RINT", saturate=False):
    """fp64 values, as the fp64 values that a cast gives. HF8 takes ties away from zero whatever is asked."""
    table, magnitude = magnitudes(name), np.abs(values)
    negative = np.signbit(values) & (name != "FP8E8M0")
    position = np.clip(np.searchsorted(table, magnitude, side="right") - 1, 0, len(table) - 2)
    below, above = table[position], table[position + 1]
    up = rounds_up(magnitude, below, above, negative, "ROUND" if name == "HF8" else rounding)
    if rounding == "ODD" and name != "HF8":
        up = up & (position < len(table) - 2)
    result = np.where(up | np.isinf(values), above, below)
    overflow = table[-2] if saturate else np.inf if np.inf in values_by_code(name)[: 2**15] else np.nan
    result = np.where(result == table[-1], overflow, result)
    result = np.where(negative & ((result != 0) | (name != "HF8")), -result, result)
    return np.where(np.isnan(values), np.nan, result)


def round_to_integral(values, rounding):
    """Keeps the sign of a zero."""
    magnitude = np.abs(values)
    with np.errstate(invalid="ignore", divide="ignore"):
        below = np.floor(magnitude)
        up = rounds_up(magnitude, below, below + 1, np.signbit(values), rounding)
    return np.copysign(below + up, values)
