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
    return numpy.dtype(name if pickled == name else loads(base64.b64decode(pickled)))


def rebuild(memory: Any, dtype: str, shape: Sequence[int]) -> Any:
    """An array that owns `memory`. Stored pickles call this by name."""
    import numpy

    if (parsed := parse_dtype(dtype)).hasobject:
        raise ValueError("an array's bytes cannot stand for objects")
    return memory.array(parsed, shape) if type(memory) is Tie else numpy.ndarray(shape, parsed, buffer=memory)
