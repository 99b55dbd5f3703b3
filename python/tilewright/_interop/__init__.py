"""Other libraries' arrays, and PyTorch's autograd and tracers, around a call of compiled code."""
