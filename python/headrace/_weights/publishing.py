"""Writes named tensors to a version's stream, with no copy of the whole."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from .. import _native
from .._codec.copying import name_torch_dtype
from .._device import copy_to_host, wait_for_producers
from .._errors import InvalidInputError
from .._running import Steps
from .tensors import Place, Scratch, checked, identify, is_direct, is_empty_extra_state, is_module, memory_of, slabs

if TYPE_CHECKING:
    from torch import Tensor

# An iterator's smaller tensors are collected, which costs less than a round trip for each.
_COLLECTED_BYTES_MAX = 1 << 20
_PROBE_BYTES = 4096
_COMPARED_BYTES = 8 << 20


def pairs_of(source: Any) -> tuple[Iterator[Any], bool]:
    """The pairs, and whether all tensors exist at once. Otherwise each may be gone or overwritten with the next."""
    source = source.state_dict() if is_module(source) else source
    pairs = source.items() if hasattr(source, "items") else source
    if not isinstance(pairs, Iterable) or isinstance(pairs, str | bytes) or hasattr(source, "dtype"):
        raise InvalidInputError(
            f"weights must be a dict of tensors, or (name, tensor) pairs, not {type(source).__name__}"
        )
    return iter(pairs), isinstance(pairs, list | tuple | type({}.items()))


class Writer:
    def __init__(self, publisher: _native.Publisher, are_tensors_stable: bool) -> None:
        self._publisher = publisher
        self._are_tensors_stable = are_tensors_stable
        self._places: dict[str, Place] = {}
        # Each with the storage that it had.
        self._starts: dict[Hashable, tuple[int, weakref.ref[Any]]] = {}
        self._length = 0
        self._unwritten: list[_native.Memory] = []
        self._scratch = Scratch()

    def write_all(self, pairs: Iterator[Any]) -> Steps[list[Place]]:
        for pair in pairs:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise InvalidInputError(f"weights must be (name, tensor) pairs, not {type(pair).__name__}")
            if not is_empty_extra_state(*pair):
                yield from self._add(pair[0], checked(pair[0], pair[1], "publish a DTensor's full_tensor()"))
            # Or the iterator would make its next tensor while this one still takes memory.
            del pair
        yield from self._flush()
        return [*self._places.values()]

    def _add(self, name: str, tensor: Tensor) -> Steps[None]:
        if name in self._places:
            raise InvalidInputError(f"the tensor {name!r} is repeated")
        yield from wait_for_producers([tensor])
        start = yield from self._find_tie(tensor)
        if start is None:
            start = self._length
            self._starts[identify(tensor)] = start, weakref.ref(tensor.untyped_storage())
            yield from self._append(tensor)
        self._places[name] = Place(name, name_torch_dtype(tensor.dtype), [*tensor.shape], start, tensor.nbytes)

    def _find_tie(self, tensor: Tensor) -> Steps[int | None]:
        start, storage = self._starts.get(identify(tensor), (None, lambda: None))
        if start is None or storage() is None:
            return None
        # An iterator may be filling one buffer again and again.
        return start if self._are_tensors_stable or (yield from self._has_written(tensor, start)) else None

    def _has_written(self, tensor: Tensor, start: int) -> Steps[bool]:
        yield from self._flush()
        for parts in itertools.islice(slabs(tensor, _PROBE_BYTES), 1), slabs(tensor, _COMPARED_BYTES):
            position = start
            for slab in parts:
                given, written = self._scratch.take(slab), memory_of(self._scratch.take(slab))
                self._scratch.clear()
                copy_to_host(given, slab)
                yield self._publisher.read([(position, written)])
                if bytes(memory_of(given)) != bytes(written):
                    return False
                position += slab.nbytes
        return True

    def _append(self, tensor: Tensor) -> Steps[None]:
        self._length += tensor.nbytes
        if is_direct(tensor) and (self._are_tensors_stable or tensor.nbytes > _COLLECTED_BYTES_MAX):
            self._unwritten.append(memory_of(tensor))
            if not self._are_tensors_stable:
                yield from self._flush()
            return
        for slab in slabs(tensor):
            if not self._scratch.fits(slab):
                yield from self._flush()
            copy = self._scratch.take(slab)
            copy_to_host(copy, slab)
            self._unwritten.append(memory_of(copy))

    def _flush(self) -> Steps[None]:
        if self._unwritten:
            yield self._publisher.write(self._unwritten)
        self._unwritten = []
        self._scratch.clear()
