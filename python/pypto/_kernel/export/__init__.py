"""Writes kernels as shared libraries with a C interface. `tilewright._export` opens them."""
