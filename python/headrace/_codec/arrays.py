"""Builds NumPy arrays."""

import base64
import functools
from collections.abc import Sequence
from typing import Any

from .ties import Tie
from .unpickling import loads

PICKLED_DTYPE = "pickle:"


@functools.lru_cache(maxsize=256)
def parse_dtype(name: str) -> Any:
    import numpy

    pickled = name.removeprefix(PICKLED_DTYPE)
    dtype = numpy.dtype(name if pickled == name else loads(base64.b64decode(pickled)))
    if dtype.hasobject:
        raise ValueError("an array's bytes cannot stand for objects")
    return dtype


def rebuild(memory: Any, dtype: str, shape: Sequence[int]) -> Any:
    """An array that owns `memory`. Stored pickles call this by name."""
    import numpy

    if type(memory) is Tie:
        return memory.array(parse_dtype(dtype), shape)
    return numpy.ndarray(shape, parse_dtype(dtype), buffer=memory)
