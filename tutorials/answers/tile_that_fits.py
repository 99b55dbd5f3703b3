"""Every row costs its bytes once for each tensor, and twice over for double buffering. Round down."""


def most_rows(columns: int, element_bytes: int, tensors: int) -> int:
    return 184 * 1024 // (2 * tensors * columns * element_bytes)
