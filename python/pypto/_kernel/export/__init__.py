"""Kernels as shared libraries with a C interface: writing them, and opening them again."""
