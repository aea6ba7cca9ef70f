"""Turns columns into cells and back.

Importing it imports none of torch, NumPy and tensordict. A value of theirs can be met only once they are loaded, and
they are loaded when one has to be rebuilt.
"""
