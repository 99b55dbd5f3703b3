"""The kernels that patched models run. Each returns its results, and only caches are written in place."""
