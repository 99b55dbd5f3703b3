"""What `custom_op` registers with PyTorch's dispatcher."""
