"""Algorithms that both the lowerings of ATen's operators and `pypto_gym` are made of.

This is library code, which the recorder does not rewrite. So run-time loops and branches are `with` blocks, and what
they carry is updated in place. That holds for the methods of a `Pattern` too, wherever it is defined.
"""
