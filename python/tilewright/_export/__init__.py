"""Exported libraries: their format, and opening them. `pypto._kernel.export` writes them."""
