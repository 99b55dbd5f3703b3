"""From logits to tokens, as transformers' `generate` chooses them. Logits are [batch, vocabulary]."""

from typing import Any

import pypto
from pypto import DT_INT64, SymbolicScalar, Tensor
from pypto._algorithms.softmax import NEG_INF

from .annotations import Matrix, Vector
from .tensors import fp32, materialise

UNDECIDED = -1


@pypto.frontend.jit
def penalise(logits: Matrix, is_repeat: Matrix, is_banned: Vector, latest: Vector, penalty: float) -> Any:
    """The scores, in FP32. First it notes each sequence's `latest` token in `is_repeat`, which may be wider."""
    for row in pypto.loop(logits.shape[0]):
        is_repeat[row, latest[row]] = True
    scores = fp32(logits)
    lowered = pypto.where(scores < 0, scores * penalty, scores / penalty)
    scores = pypto.where(is_repeat[:, : scores.shape[1]], lowered, scores)
    return pypto.where(is_banned[None], NEG_INF, scores)


@pypto.frontend.jit
def choose_largest(logits: Matrix, tokens: Vector) -> None:
    tokens[:] = pypto.cast(pypto.argmax(logits, -1), DT_INT64)


def _draw_from_nucleus(weights: Tensor, odds: Tensor, top_p: Any) -> Any:
    """Tries the candidates in turn, so that nothing is sorted. The first is in the nucleus with a chance of `top_p`."""
    tail = pypto.sum(weights) * (1 - top_p)
    token = pypto.argmax(odds, 0).item()
    while weights[token] < 1 and pypto.sum(pypto.where(weights <= weights[token], weights, 0.0)) <= tail:
        token = pypto.argmax(pypto.where(weights > weights[token], odds, -1.0), 0).item()
    own = weights[token]
    # Which of several equal scores the nucleus takes in depends on the order in which a sort leaves them.
    is_cut = pypto.sum(pypto.where(weights < own, weights, 0.0)) + own <= tail
    if is_cut and pypto.sum(weights == own) > 1:
        token = UNDECIDED
    return token


@pypto.frontend.jit
def choose_at_random(
    logits: Matrix, noise: Matrix, tokens: Vector, temperature: float, top_k: SymbolicScalar, top_p: float, min_p: float
) -> None:
    """Takes the largest ratio of probability to exponential `noise`, as `torch.multinomial` does.

    A `top_k` of 0 keeps all. A row is `UNDECIDED` if its scores are no distribution, or if a tie decides it.
    """
    for row in pypto.loop(logits.shape[0]):
        scores = materialise(fp32(logits[row]) / temperature)
        least = pypto.full([1], NEG_INF, scores.dtype)
        if top_k > 0:
            least[:] = pypto.topk(scores, top_k).values[top_k - 1]
        weights = materialise(pypto.where(scores < least, 0.0, pypto.exp(scores - pypto.amax(scores))))
        odds = materialise(pypto.where(weights < min_p, -1.0, weights / noise[row]))
        token = _draw_from_nucleus(weights, odds, top_p)
        tokens[row] = pypto.where(pypto.isnan(pypto.sum(weights)), UNDECIDED, token)
