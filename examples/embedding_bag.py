"""Sums bags of embeddings: loop bounds and indices that come from data, a branch, and a carried value."""

import torch

import pypto

Integers = pypto.Tensor([pypto.DYNAMIC], pypto.DT_INT64)
PADDING = 0


@pypto.jit
def sum_bags(table: pypto.Tensor, ids: Integers, starts: Integers, sums: pypto.Tensor([pypto.DYNAMIC, ...])) -> None:
    for bag in pypto.loop(sums.shape[0]):
        acc = pypto.zeros(table.shape[1])
        for place in pypto.loop(starts[bag], starts[bag + 1]):
            if ids[place] != PADDING:
                acc = acc + table[ids[place]]
        sums[bag] = acc


def main() -> None:
    table, sums = torch.randn(50, 32), torch.empty(3, 32)
    ids, starts = torch.tensor([3, 0, 7, 7, 49, 0, 12]), torch.tensor([0, 3, 3, 7])
    sum_bags(table, ids, starts, sums)
    options = {"mode": "sum", "include_last_offset": True, "padding_idx": PADDING}
    torch.testing.assert_close(sums, torch.nn.functional.embedding_bag(ids, table, starts, **options))

    try:
        sum_bags(table, ids + 1, starts, sums)
    except IndexError as error:
        print("An id past the table is caught:", error)


if __name__ == "__main__":
    main()
