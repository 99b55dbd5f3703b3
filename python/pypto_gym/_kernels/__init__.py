"""The one copy of each algorithm, in the tile language. Operators, patched models and benchmarks all import these.

Nothing here imports PyTorch, or checks shapes and dtypes. A function under `jit` can be launched, or called from
another kernel. The others are for kernels to call.
"""
