"""A kernel's call as an operator in a graph of PyTorch's: under Dynamo, `torch.export` and `make_fx`.

Its modules import PyTorch, so they are imported only once a tracer has met a kernel.
"""
