"""A kernel's derivative, and the nodes by which its calls join PyTorch's autograd."""
