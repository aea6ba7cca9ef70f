"""NumPy arrays as bytes."""

import base64
import functools
import pickle
import sys
from collections.abc import Sequence
from typing import Any

from .._native import Memory

_PICKLED = "pickle:"


def is_plain(value: object) -> bool:
    """Whether it is exactly an array, which its dtype, shape and elements describe in full."""
    numpy = sys.modules.get("numpy")
    return numpy is not None and type(value) is numpy.ndarray and has_plain_memory(value)


def has_plain_memory(array: Any) -> bool:
    return not array.dtype.hasobject and array.dtype.itemsize > 0


def describe(array: Any) -> tuple[str, int, Sequence[int], Memory]:
    """The dtype, element size, shape and row-major bytes. They are copied only if they do not lie like that."""
    if not array.flags.c_contiguous:
        array = array.copy(order="C")
    return name_dtype(array.dtype), array.itemsize, array.shape, Memory(array.ctypes.data, array.nbytes, array)


def name_dtype(dtype: Any) -> str:
    # The short name of a structured or user-defined dtype gives only its size.
    if dtype.kind in "biufcmMSUO" and dtype.isbuiltin != 2 and dtype.metadata is None and dtype.names is None:
        return str(dtype.str)
    return _PICKLED + base64.b64encode(pickle.dumps(dtype, protocol=4)).decode()


@functools.lru_cache(maxsize=256)
def parse_dtype(name: str) -> Any:
    import numpy

    return pickle.loads(base64.b64decode(name[len(_PICKLED) :])) if name.startswith(_PICKLED) else numpy.dtype(name)


def rebuild(memory: Any, dtype: str, shape: Sequence[int]) -> Any:
    """An array that owns `memory`. Stored pickles call this by name."""
    import numpy

    return numpy.ndarray(shape, parse_dtype(dtype), buffer=memory)
