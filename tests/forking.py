"""Processes for tests that need several, without the seconds that importing PyTorch and transformers takes in each."""

import torch


def _on_one_thread(rank, function, *arguments):
    torch.set_num_threads(1)  # GNU OpenMP can hang in a forked child.
    function(rank, *arguments)


def in_forks(count, function, *arguments):
    """Runs `function(rank, *arguments)` in each of `count` children, and raises the first failure."""
    torch.multiprocessing.start_processes(_on_one_thread, (function, *arguments), count, start_method="fork")
