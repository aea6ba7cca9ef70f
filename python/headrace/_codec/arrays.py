"""Builds NumPy arrays."""

import base64
import functools
import pickle
from collections.abc import Sequence
from typing import Any

from .ties import Tie

PICKLED_DTYPE = "pickle:"


@functools.lru_cache(maxsize=256)
def parse_dtype(name: str) -> Any:
    import numpy

    pickled = name.removeprefix(PICKLED_DTYPE)
    return numpy.dtype(name) if pickled == name else pickle.loads(base64.b64decode(pickled))


def rebuild(memory: Any, dtype: str, shape: Sequence[int]) -> Any:
    """An array that owns `memory`. Stored pickles call this by name."""
    import numpy

    if type(memory) is Tie:
        return memory.array(parse_dtype(dtype), shape)
    return numpy.ndarray(shape, parse_dtype(dtype), buffer=memory)
