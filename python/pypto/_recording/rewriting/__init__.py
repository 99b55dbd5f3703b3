"""Rewrites a function's syntax tree, so that its control flow and its reads go through hooks."""
