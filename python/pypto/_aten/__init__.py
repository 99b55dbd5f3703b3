"""The lowerings of ATen's operators to the language. Importing this imports PyTorch."""
