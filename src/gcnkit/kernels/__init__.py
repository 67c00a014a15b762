"""Numba kernels on plain arrays. Nothing here imports torch."""
