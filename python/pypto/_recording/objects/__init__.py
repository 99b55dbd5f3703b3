"""Finds the Python variables and objects that a loop or branch can change, and sees how they changed."""
