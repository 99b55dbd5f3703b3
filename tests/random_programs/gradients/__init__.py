"""The gradients of random kernels, against finite differences. See docs/testing.md."""
