"""Helpers that tests share. Importing them imports neither torch nor NumPy."""
