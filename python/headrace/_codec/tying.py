"""Finds the tensors and arrays of one object that share storage, and packs what they cover of it into one *region*."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .._native import Memory
from .classifying import is_tensor
from .copying import array_elements, check_storage, tensor_elements
from .footprints import Piece, View, choose_pieces, packed

_ALIGNMENT = 64


@dataclass(slots=True)
class Region:
    buffers: list[memoryview]
    # By a value's position, its offset and strides in bytes.
    places: dict[int, tuple[int, tuple[int, ...]]]

    def __len__(self) -> int:
        return sum(map(len, self.buffers))


def tie(values: Sequence[Any]) -> list[Region]:
    """A region for each storage that several of the values have."""
    storages = [*map(_identify_storage, values)]
    if len(set(storages)) == len(storages):
        return []
    sharing: dict[object, dict[int, Any]] = {}
    for position, (value, storage) in enumerate(zip(values, storages, strict=True)):
        if storage and _is_view_of_bytes(value):
            sharing.setdefault((storage, value.device if is_tensor(value) else None), {})[position] = value
    return [_pack(members) for members in sharing.values() if len(members) > 1]


def memory_of(value: Any) -> memoryview:
    """The elements of a tensor or an array, in row-major order."""
    return memoryview((tensor_elements if hasattr(value, "data_ptr") else array_elements)(value)[3])


def _identify_storage(value: Any) -> int:
    if not hasattr(value, "data_ptr"):
        return id(_root(value))
    try:
        return value.untyped_storage().data_ptr()  # type: ignore[no-any-return]
    except RuntimeError:  # it has no memory of its own, which its copy will report
        return 0


def _root(array: Any) -> Any:
    while hasattr(array.base, "strides") and hasattr(array.base, "base"):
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
    buffers, places, end = [], {}, 0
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
            yield Piece(view, {view: packed(view)}), memory_of(owners[view][0])
        else:
            yield piece, memory_of(storage.bytes_in(piece.source))


class _TensorStorage:
    def __init__(self, tensors: list[Any]) -> None:
        # Storages that were made from one array may differ in length.
        sizes = [check_storage(tensor).nbytes() for tensor in tensors]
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
