"""The Ascend target as Python sees it: compiled kernels, estimates, saved projects and `RunMode.SIM`."""
