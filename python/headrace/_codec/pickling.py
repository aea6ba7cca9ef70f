"""Any other object as bytes: a pickle, with the tensors and arrays inside it kept out, so that they are copied once.

A *bundle* is a count, the length of each part, and the parts: first the pickle, then its buffers. The numbers are
little-endian and 8 bytes long, and each part starts at a multiple of 64 bytes.
"""

import functools
import io
import os
import pickle
import struct
import sys
import uuid
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

import cloudpickle

from .. import _native
from . import arrays, tensors

_PROTOCOL = 5
_ALIGNMENT = 64
_MAIN_MODULES = ("__main__", "__mp_main__")
# Tells a program with no script file from others. Forked children keep it.
_LINEAGE = uuid.uuid4().hex

_pickled_classes: "weakref.WeakKeyDictionary[type, bytes | None]" = weakref.WeakKeyDictionary()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if tensors.is_plain(value):
            dtype, _, shape, memory = tensors.describe(value)
            arguments = (pickle.PickleBuffer(memory), dtype, tuple(shape))
            if value.requires_grad or vars(value):
                return rebuild_tensor_with_state, (*arguments, value.requires_grad, vars(value))
            return tensors.rebuild, arguments
        if arrays.is_plain(value):
            dtype, _, shape, memory = arrays.describe(value)
            return arrays.rebuild, (pickle.PickleBuffer(memory), dtype, shape)
        if isinstance(value, type | FunctionType) and _is_named_in_main(value):
            return find_in_main, (_program(), value.__qualname__, _by_value(value))
        return super().reducer_override(value)


def dumps(value: object, keep_out: Callable[[pickle.PickleBuffer], None] | None = None) -> bytes:
    file = io.BytesIO()
    _Pickler(file, _PROTOCOL, keep_out).dump(value)
    return file.getvalue()


def dump(value: object) -> tuple[int, list[Any]]:
    """The kind of cell, and the buffers that make it up."""
    kept_out: list[pickle.PickleBuffer] = []
    pickled = dumps(value, kept_out.append)
    if not kept_out:
        return _native.PICKLE, [pickled]
    parts = [memoryview(pickled), *(buffer.raw() for buffer in kept_out)]
    header = struct.pack(f"<{1 + len(parts)}Q", len(parts), *map(len, parts))
    return _native.BUNDLE, [piece for part in (header, *parts) for piece in (part, bytes(-len(part) % _ALIGNMENT))]


def load_bundle(memory: _native.Memory) -> Any:
    view = memoryview(memory)
    (count,) = struct.unpack_from("<Q", view)
    parts, end = [], 8 * (1 + count)
    for length in struct.unpack_from(f"<{count}Q", view, 8):
        start = end + -end % _ALIGNMENT
        end = start + length
        parts.append(view[start:end])
    return pickle.loads(parts[0], buffers=parts[1:])


def rebuild_tensor_with_state(
    memory: Any, dtype: str, shape: tuple[int, ...], requires_grad: bool, attributes: dict[str, Any]
) -> Any:
    """Stored pickles call this by name."""
    tensor = tensors.rebuild(memory, dtype, shape).detach().requires_grad_(requires_grad)
    vars(tensor).update(attributes)
    return tensor


def find_in_main(program: str, name: str, by_value: bytes | None) -> Any:
    """A class or function of the writer's `__main__`. Stored pickles call this by name.

    A reader that runs the same program gets its own, so that `isinstance` and `==` hold. Any other gets a copy.
    """
    own = _look_up_in_main(name)
    if own is not None and (program == _program() or by_value is None):
        return own
    if by_value is None:
        raise pickle.UnpicklingError(f"{name} is defined in the writer's __main__, and could not be copied from there")
    return _load_copy(by_value)


def _program() -> str:
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    return _identify(script) if isinstance(script, str) else _LINEAGE


@functools.cache
def _identify(script: str) -> str:
    return os.path.realpath(script) if os.path.exists(script) else _LINEAGE


def _look_up_in_main(name: str) -> Any:
    return functools.reduce(
        lambda scope, part: getattr(scope, part, None), name.split("."), sys.modules.get("__main__")
    )


def _is_named_in_main(value: type | FunctionType) -> bool:
    return value.__module__ in _MAIN_MODULES and _look_up_in_main(value.__qualname__) is value


def _by_value(value: type | FunctionType) -> bytes | None:
    if isinstance(value, type) and value in _pickled_classes:
        return _pickled_classes[value]
    try:
        pickled: bytes | None = cloudpickle.dumps(value, _PROTOCOL)
    except Exception:  # it refers to something unpicklable; a reader with the same program needs no copy
        pickled = None
    if isinstance(value, type):
        _pickled_classes[value] = pickled
    return pickled


_load_copy = functools.lru_cache(maxsize=256)(pickle.loads)
_native.install_pickler(dumps, pickle.dumps, pickle.loads)
