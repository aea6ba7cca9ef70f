"""Finds the tensors and arrays of one object that share storage, and packs what they cover of it into one *region*."""

import operator
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from .._native import Memory
from .classifying import is_tensor
from .copying import array_memory, check_storage, tensor_memory
from .footprints import Piece, View, choose_pieces, packed

_ALIGNMENT = 64

# What tells a value's storage from others, the value, and of a tensor that storage.
Held = tuple[int, Any, Any]
_IDENTITY = operator.itemgetter(0)


@dataclass(slots=True)
class Region:
    buffers: list[memoryview]
    # By a value's position, its offset and strides in bytes.
    places: dict[int, tuple[int, tuple[int, ...]]]

    def __len__(self) -> int:
        return sum(map(len, self.buffers))


def hold_tensor(tensor: Any) -> Held:
    storage = check_storage(tensor)
    return storage.data_ptr(), tensor, storage


def hold_array(array: Any) -> Held:
    return id(array if array.base is None else _root(array)), array, None


def memory_of(held: Held) -> memoryview:
    """Its elements, in row-major order."""
    _, value, storage = held
    return memoryview(array_memory(value) if storage is None else tensor_memory(value, storage))


def tie(values: Collection[Held]) -> list[Region]:
    """A region for each storage that several of the values have."""
    if len({*map(_IDENTITY, values)}) == len(values):
        return []
    sharing: dict[object, dict[int, Any]] = {}
    for position, (identity, value, storage) in enumerate(values):
        if _is_view_of_bytes(value):
            sharing.setdefault((identity, None if storage is None else value.device), {})[position] = value
    return [_pack(members) for members in sharing.values() if len(members) > 1]


def _root(array: Any) -> Any:
    while isinstance(array.base, sys.modules["numpy"].ndarray):
        array = array.base
    return array


def _is_view_of_bytes(value: Any) -> bool:
    if is_tensor(value):
        return value.numel() > 0 and not value.is_conj() and not value.is_neg()
    return value.size > 0 and _root(value).flags.forc  # type: ignore[no-any-return]


def _pack(members: dict[int, Any]) -> Region:
    values = [*members.values()]
    storage = _TensorStorage(values) if is_tensor(values[0]) else _ArrayStorage(values[0])
    views = {position: storage.view_of(value) for position, value in members.items()}
    owners: dict[View, list[Any]] = {}
    for position, view in views.items():
        owners.setdefault(view, []).append(members[position])
    places: dict[View, tuple[int, tuple[int, ...]]] = {}
    buffers, end = [], 0
    for piece, memory in _copy_pieces(storage, owners):
        start = end + -end % _ALIGNMENT
        buffers += [memoryview(bytes(start - end)), memory]
        places |= {view: (start + place.offset, place.strides) for view, place in piece.places.items()}
        end = start + len(memory)
    return Region(buffers, {position: places[view] for position, view in views.items()})


def _copy_pieces(
    storage: "_TensorStorage | _ArrayStorage", owners: dict[View, list[Any]]
) -> Iterator[tuple[Piece, memoryview]]:
    for piece in choose_pieces([*owners], storage.size):
        view, *others = piece.places
        # One that meets no other comes back contiguous, like one that has a storage to itself.
        if not others and (len(owners[view]) == 1 or piece.source == view):
            yield Piece(view, {view: packed(view)}), memory_of(storage.hold(owners[view][0]))
        else:
            yield piece, memory_of(storage.hold(storage.bytes_in(piece.source)))


class _TensorStorage:
    hold = staticmethod(hold_tensor)

    def __init__(self, tensors: list[Any]) -> None:
        # Storages that were made from one array may differ in length.
        sizes = [tensor.untyped_storage().nbytes() for tensor in tensors]
        self.size = max(sizes)
        self._tensor = tensors[sizes.index(self.size)]

    def view_of(self, tensor: Any) -> View:
        size = tensor.itemsize
        return View(
            tensor.storage_offset() * size, tuple(tensor.shape), tuple(it * size for it in tensor.stride()), size
        )

    def bytes_in(self, view: View) -> Any:
        import torch

        first = self._tensor.detach().as_strided((1,), (1,), 0)
        return first.view(torch.uint8).as_strided(view.shape, view.strides, view.offset)


class _ArrayStorage:
    hold = staticmethod(hold_array)

    def __init__(self, array: Any) -> None:
        self._root = _root(array)
        self._address = self._root.ctypes.data
        self.size = self._root.nbytes

    def view_of(self, array: Any) -> View:
        return View(array.ctypes.data - self._address, array.shape, array.strides, array.itemsize)

    def bytes_in(self, view: View) -> Any:
        import numpy

        memory = memoryview(Memory(self._address, self.size, self._root))
        return numpy.ndarray(view.shape, numpy.uint8, memory, view.offset, view.strides)
