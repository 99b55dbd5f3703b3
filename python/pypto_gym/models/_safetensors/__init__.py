"""Loads a checkpoint whose weights are quantised, or are to be. docs/quantised-models.md is the guide."""
