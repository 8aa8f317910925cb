"""Arithmetic on one block, with NumPy or CuPy."""
