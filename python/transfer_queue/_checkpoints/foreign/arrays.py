"""Stand-ins for what NumPy's pickles call. NumPy's own trust their arguments, even where those become pointers."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy


class Unfinished(NamedTuple):
    """An object that can be made only once its state has been read."""

    finish: Callable[[Any], Any]


def begin_dtype(code: str, *_: object) -> Unfinished:
    def finish(state: Any) -> Any:
        _, byte_order, subarray, names, fields, size = state[:6]
        if subarray is not None:
            return numpy.dtype(subarray)
        if names is not None:
            formats, offsets = ([fields[name][part] for name in names] for part in (0, 1))
            return numpy.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
        if code[0] in "mM":
            unit, multiple = state[8][1][:2]
            return numpy.dtype(byte_order + code + ("" if unit == b"generic" else f"[{multiple}{unit.decode()}]"))
        return numpy.dtype("O" if code[0] == "O" else byte_order + code)

    return Unfinished(finish)


def begin_array(*_: object) -> Unfinished:
    def finish(state: Any) -> Any:
        _, shape, dtype, is_column_major, elements = state
        if not dtype.hasobject:
            return from_buffer(elements, dtype, shape, "F" if is_column_major else "C")
        if len(elements) != math.prod(shape):
            raise ValueError(f"an array of shape {shape} has {len(elements)} elements")
        flat = numpy.empty(len(elements), dtype)
        for index, element in enumerate(elements):
            flat[index] = element
        return flat.reshape(shape)

    return Unfinished(finish)


def from_buffer(
    buffer: Any, dtype: Any, shape: Sequence[int], order: Any = "C", axes: Sequence[int] | None = None
) -> Any:
    # An array of objects would lend its pointers. `frombuffer` itself refuses to make one.
    if type(buffer) not in (bytes, bytearray):
        raise ValueError(f"an array's elements are a {type(buffer).__name__}")
    flat = numpy.frombuffer(buffer, dtype)
    return flat.reshape(shape, order=order) if axes is None else flat.reshape(shape).transpose(axes)


def scalar(dtype: Any, buffer: bytes) -> Any:
    return dtype.type() if dtype.itemsize == 0 else from_buffer(buffer, dtype, ())[()]
