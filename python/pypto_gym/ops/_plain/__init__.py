"""Plain PyTorch that the references and examples of several families share. Kernels use none of it."""
