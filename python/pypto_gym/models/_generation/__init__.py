"""Greedy search and sampling for `generate`, with one native call for each token."""
