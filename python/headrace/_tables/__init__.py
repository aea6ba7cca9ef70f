"""Rows as tables and as text, with neither torch nor NumPy, and with none of the code that a pickle names.

A *plain value* is `None`, a number, a string, bytes, a date, a time, `Elements`, or a list or dict of plain values.
"""
