"""Any other object as bytes: a pickle, with the tensors and arrays inside it kept out, so that they are copied once.

A *bundle* is a count, the length of each part, and the parts: first the pickle, then its buffers. The numbers are
little-endian and 8 bytes long, and each part starts at a multiple of 64 bytes.

If some of the tensors or arrays share storage, the pickle is a call of `load_tied`, and the object's own is a buffer.
"""

import contextlib
import enum
import functools
import io
import os
import pickle
import struct
import sys
import threading
import uuid
import weakref
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle

from .. import _native
from .._device import raise_if_machine_failure
from . import arrays, ragged, tensors
from .blank_tags import blank_tag
from .classifying import is_jagged, is_plain_array, is_plain_subclass, is_plain_tensor, is_tensordict
from .copying import name_dtype, name_torch_dtype
from .ties import Shared, Tie
from .tying import Held, Region, hold_array, hold_tensor, memory_of, tie
from .unpickling import loads

_PROTOCOL = 5
_ALIGNMENT = 64
# It is writable, or pickles would make read-only what takes its place.
_NO_BYTES = bytearray()
_MAIN_MODULES = ("__main__", "__mp_main__")
# Tells a program with no script file from others. Forked children keep it.
_LINEAGE = uuid.uuid4().hex

# A part's number, and for a value that shares that part, its offset and strides in bytes.
_Place = tuple[Any, ...]

_pickled_classes: "weakref.WeakKeyDictionary[type, bytes | None]" = weakref.WeakKeyDictionary()
_registry_lock = threading.RLock()
os.register_at_fork(
    before=_registry_lock.acquire, after_in_parent=_registry_lock.release, after_in_child=_registry_lock.release
)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def buffer_for(self, value: Held) -> pickle.PickleBuffer:
        return pickle.PickleBuffer(memory_of(value))

    def reducer_override(self, value: Any) -> Any:
        if is_plain_tensor(value) or is_plain_subclass(value):
            return _reduce_tensor(value, self.buffer_for(hold_tensor(value)))
        if is_plain_array(value):
            return arrays.rebuild, (self.buffer_for(hold_array(value)), name_dtype(value.dtype), value.shape)
        if is_jagged(value):
            return ragged.relabel(value).__reduce_ex__(_PROTOCOL)
        if is_tensordict(value):
            if value.device is not None and value.device.type != "cpu":
                # Its entries come back on the host.
                return value.copy().clear_device_().__reduce_ex__(_PROTOCOL)
            if value.is_consolidated() and any(map(is_jagged, value.values(True, True))):
                # Its own pickle forgets their ragged axes. A copy is not consolidated.
                return value.copy().__reduce_ex__(_PROTOCOL)
        if isinstance(value, type | FunctionType) and _is_named_in_main(value):
            return find_in_main, (_program(), value.__qualname__, _by_value(value))
        return super().reducer_override(value)


class _CellPickler(_Pickler):
    """Leaves the elements where they are, since only at its end is it known which of them are shared."""

    held: dict[pickle.PickleBuffer, Held]

    def buffer_for(self, value: Held) -> pickle.PickleBuffer:
        stand_in = pickle.PickleBuffer(_NO_BYTES)
        self.held[stand_in] = value
        return stand_in


def _reduce_tensor(tensor: Any, buffer: pickle.PickleBuffer) -> tuple[Any, ...]:
    arguments = (buffer, name_torch_dtype(tensor.dtype), tuple(tensor.shape))
    if type(tensor) is sys.modules["torch"].Tensor and not tensor.requires_grad and not vars(tensor):
        return tensors.rebuild, arguments
    # The attributes are set afterwards, since they may refer to the tensor.
    arguments_with_type = (*arguments, type(tensor), tensor.requires_grad)
    return rebuild_tensor_as, arguments_with_type, vars(tensor) or None, None, None, set_attributes


def dumps(value: object, keep_out: Callable[[pickle.PickleBuffer], None] | None = None) -> bytes:
    file = io.BytesIO()
    _Pickler(file, _PROTOCOL, keep_out).dump(value)
    return file.getvalue()


def dump_cell(value: object) -> tuple[int, list[Any]]:
    """The kind of cell, and the buffers that make it up."""
    kept_out: list[pickle.PickleBuffer] = []
    file = io.BytesIO()
    pickler = _CellPickler(file, _PROTOCOL, kept_out.append)
    held: dict[pickle.PickleBuffer, Held] = {}
    pickler.held = held
    pickler.dump(value)
    if not kept_out:
        return _native.PICKLE, [file.getvalue()]
    if len(held) > 1 and (regions := tie(held.values())):
        parts = _tied_parts(file.getvalue(), kept_out, held, regions)
    else:
        parts = [file.getvalue(), *(memory_of(held[it]) if it in held else it.raw() for it in kept_out)]
    pieces: list[Any] = []
    for part in (struct.pack(f"<{1 + len(parts)}Q", len(parts), *map(len, parts)), *parts):
        pieces += part.buffers if type(part) is Region else (part,)
        if padding := -len(part) % _ALIGNMENT:
            pieces.append(bytes(padding))
    return _native.BUNDLE, pieces


def _tied_parts(pickled: bytes, kept_out: list[Any], held: dict[Any, Held], regions: list[Region]) -> list[Any]:
    stand_ins = [*held]
    parts: list[Any] = [*regions]
    places: dict[Any, _Place] = {
        stand_ins[position]: (number, *place)
        for number, region in enumerate(regions)
        for position, place in region.places.items()
    }
    for buffer in kept_out:
        if buffer not in places:
            places[buffer] = (len(parts),)
            parts.append(memory_of(held[buffer]) if buffer in held else buffer.raw())
    buffers = [pickle.PickleBuffer(_NO_BYTES) for _ in range(1 + len(parts))]
    call = _TiedCall(([places[buffer] for buffer in kept_out], *buffers))
    return [pickle.dumps(call, _PROTOCOL, buffer_callback=lambda _: None), pickled, *parts]


class _TiedCall(NamedTuple):
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return load_tied, self.arguments


def load_tied(places: Sequence[_Place], pickled: Any, *parts: Any) -> Any:
    """Stored pickles call this by name. `places` has an entry for each buffer that `pickled` asks for."""
    shared = [*map(Shared, parts)]
    return loads(pickled, buffers=[Tie(shared[part], *at) if at else parts[part] for part, *at in places])


def load_bundle(memory: _native.Memory) -> Any:
    pickled, *buffers = split_bundle(memory)
    return loads(pickled, buffers)


def split_bundle(memory: _native.Memory) -> list[memoryview]:
    view = memoryview(memory)
    (count,) = struct.unpack_from("<Q", view)
    parts, end = [], 8 * (1 + count)
    for length in struct.unpack_from(f"<{count}Q", view, 8):
        start = end + -end % _ALIGNMENT
        end = start + length
        parts.append(view[start:end])
    return parts


def rebuild_tensor_as(memory: Any, dtype: str, shape: tuple[int, ...], kind: type, requires_grad: bool) -> Any:
    """Stored pickles call this by name."""
    plain: Any = tensors.rebuild(memory, dtype, shape)
    return plain._make_subclass(kind, plain, requires_grad)


def set_attributes(tensor: Any, attributes: dict[str, Any]) -> None:
    """Stored pickles call this by name."""
    vars(tensor).update(attributes)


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
        pickled: bytes | None = _copy_from_main(value)
    except Exception as error:  # it refers to something unpicklable; a reader with the same program needs no copy
        raise_if_machine_failure(error)
        pickled = None
    if isinstance(value, type):
        _pickled_classes[value] = pickled
    return pickled


def _copy_from_main(value: type | FunctionType) -> bytes:
    # A spawned child calls its script `__mp_main__`, which cloudpickle takes for a module that any reader can import.
    # The registration is undone, since it would change the caller's own pickles.
    script = sys.modules[value.__module__]
    with _registry_lock, contextlib.ExitStack() as registration:
        if script.__name__ not in {"__main__", *cloudpickle.list_registry_pickle_by_value()}:
            cloudpickle.register_pickle_by_value(script)
            registration.callback(cloudpickle.unregister_pickle_by_value, script)
        return cloudpickle.dumps(value, _PROTOCOL)  # type: ignore[no-any-return]


def _stand_in(value: Any) -> Any:
    """The built-in scalar that filters and orders see in place of a pickled value in a tag, if there is one."""
    if isinstance(value, enum.Enum):
        value = value.value
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, int):
        return int(value)
    if isinstance(value, bytes):
        return bytes(memoryview(value))
    return float(value) if isinstance(value, float) else str.__str__(value) if isinstance(value, str) else None


_load_copy = functools.lru_cache(maxsize=256)(loads)
_native.install_pickler(dumps, pickle.dumps, loads, _stand_in, blank_tag)
