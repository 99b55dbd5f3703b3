"""Python's built-in functions, comparisons and subscripts, extended to run-time values."""
