"""One block squares and sums. One takes the root, once for each row and not for each element. One divides."""

blocks = 3
