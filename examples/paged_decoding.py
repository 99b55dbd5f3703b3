"""Decodes from a paged cache, with an online softmax over the pages. Each step is one replay of a capture."""

import math

import torch

import pypto

PAGE, WIDTH, STEPS = 16, 32, 40
Cache = pypto.Tensor([pypto.DYNAMIC, PAGE, 2, WIDTH], pypto.DT_FP32)  # A key and a value at each place.
Pages = pypto.Tensor([pypto.DYNAMIC], pypto.DT_INT64)


@pypto.jit
def remember(cache: Cache, pages: Pages, position: pypto.SymbolicScalar, key_and_value: pypto.Tensor) -> None:
    cache[pages[position // PAGE], position % PAGE] = key_and_value


@pypto.jit
def attend(cache: Cache, pages: Pages, position: pypto.SymbolicScalar, queries: pypto.Tensor) -> pypto.Tensor:
    """All the heads of `queries` share the one head of keys."""
    heads = queries.shape[0]
    row_max = pypto.full([heads, 1], -math.inf, pypto.DT_FP32)
    row_sum, acc = pypto.zeros(heads, 1), pypto.zeros(heads, WIDTH)
    for start in pypto.loop(0, position + 1, PAGE):
        filled = cache[pages[start // PAGE], : min(position + 1 - start, PAGE)]
        scores = queries @ filled[:, 0].T / math.sqrt(WIDTH)
        new_max = pypto.maximum(row_max, pypto.amax(scores, -1, keepdim=True))
        rescale, weights = pypto.exp(row_max - new_max), pypto.exp(scores - new_max)
        row_sum[0:] = rescale * row_sum + pypto.sum(weights, -1, keepdim=True)
        acc[0:] = rescale * acc + weights @ filled[:, 1]
        row_max[0:] = new_max
    return acc / row_sum


def main() -> None:
    cache, pages = torch.full([8, PAGE, 2, WIDTH], math.nan), torch.tensor([5, 2, 7])
    queries, history = torch.randn(STEPS, 4, WIDTH), torch.randn(STEPS, 2, WIDTH)

    with pypto.capture() as step:
        position = step.input("position", 0)
        remember(cache, pages, position, step.input("key_and_value", history[0].clone()))
        step.output(attend(cache, pages, position, step.input("queries", queries[0].clone())))

    for token in range(STEPS):
        attended = step.replay(position=token, key_and_value=history[token], queries=queries[token])
        expected = torch.nn.functional.scaled_dot_product_attention(queries[token], *history[: token + 1].unbind(1))
        torch.testing.assert_close(attended, expected)
    print(f"{STEPS} replays of {len(step)} launches agree with PyTorch.")


if __name__ == "__main__":
    main()
