"""Each element reads three values of 2 bytes and writes one of 4. The product `a * b` never leaves the core."""


def traffic(rows: int, columns: int) -> int:
    return rows * columns * (3 * 2 + 4)
