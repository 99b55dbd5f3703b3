"""PyTorch's generator for the CPU, a vector at a time: Matsumoto and Nishimura, "Mersenne Twister" (1998).

Sampling a token draws a number for each word of the vocabulary, which takes PyTorch milliseconds.
"""

import pypto
from pypto import DT_INT64, DT_UINT32, Tensor

from .annotations import Fixed, Vector
from .tensors import fp32

_WORDS, _MIDDLE = 624, 397
# Places in the generator's state, read as 64-bit integers. The low half of the first counts the words that are left.
_LEFT, _NEXT, _FIRST_WORD = 1, 2, 3


def _extend(words: Tensor) -> None:
    """Each word follows from those that are 227 to 624 places before it."""
    at, run = 0, _WORDS - _MIDDLE
    while at + _WORDS + run <= words.shape[0]:
        own, later, middle = (words[at + offset : at + offset + run] for offset in (0, 1, _MIDDLE))
        joined = (own & 0x80000000) | (later & 0x7FFFFFFF)
        words[at + _WORDS : at + _WORDS + run] = middle ^ (joined >> 1) ^ ((later & 1) * 0x9908B0DF)
        at += run


def _temper(y: Tensor) -> Tensor:
    y = y ^ (y >> 11)
    y = y ^ ((y << 7) & 0x9D2C5680)
    y = y ^ ((y << 15) & 0xEFC60000)
    return y ^ (y >> 18)


@pypto.frontend.jit
def fill_exponential(noise: Vector, state: Fixed) -> None:
    """As `noise.exponential_()`, to within rounding. `state` is the generator's, and is advanced."""
    left = state[_LEFT] % 2**32
    start = pypto.min(pypto.max(_WORDS + 1 - left, 0), _WORDS)
    end = start + 2 * noise.shape[0]
    words = pypto.tensor([2 * noise.shape[0] + 3 * _WORDS], DT_UINT32)
    words[:_WORDS] = pypto.cast(state[_FIRST_WORD : _FIRST_WORD + _WORDS], DT_UINT32)
    _extend(words)
    pairs = pypto.reshape(words[start:end], [noise.shape[0], 2])
    high, low = _temper(pairs[:, 0]), _temper(pairs[:, 1])
    uniform = fp32(high & 0x1FFFFF) * 2.0**-21 + fp32(low) * 2.0**-53
    noise[:] = -pypto.log1p(-pypto.minimum(uniform, 1 - 2.0**-24))
    last = pypto.max(end - 1, 0) // _WORDS * _WORDS
    state[_FIRST_WORD : _FIRST_WORD + _WORDS] = pypto.cast(words[last : last + _WORDS], DT_INT64)
    state[_LEFT] = state[_LEFT] - left + (_WORDS + 1 - (end - last))
    state[_NEXT] = end - last
