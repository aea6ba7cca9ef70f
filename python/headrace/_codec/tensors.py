"""Torch tensors as bytes.

Jagged tensors are taken apart and built through `NestedTensor`'s own attributes: the public functions go through
torch's Python dispatch, which costs more than copying a typical batch.
"""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._device import to_host
from .._device.failures import raise_if_machine_failure
from .._device.staging import view_bytes
from .._native import Column, Memory
from . import ragged

if TYPE_CHECKING:
    from torch import Tensor

# A subclass that defines one of these is more than its elements and its attributes.
_OWN_STATE = {"__torch_dispatch__", "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__slots__"}


def is_plain(value: Any) -> bool:
    """Whether it is exactly a tensor, which its dtype, shape and elements describe in full."""
    torch = sys.modules.get("torch")
    return torch is not None and type(value) is torch.Tensor and not value.is_nested and has_plain_memory(value)


def is_plain_subclass(value: Any) -> bool:
    """Whether it is of a subclass that adds only attributes to a plain tensor, and leaves their pickling to torch."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor) or type(value) is torch.Tensor:
        return False
    added = [base for base in type(value).__mro__ if base not in torch.Tensor.__mro__]
    return all(_OWN_STATE.isdisjoint(vars(base)) for base in added) and not value.is_nested and has_plain_memory(value)


def has_plain_memory(tensor: "Tensor") -> bool:
    return tensor.layout is sys.modules["torch"].strided and not tensor.is_quantized and not tensor.is_meta


def describe(tensor: "Tensor") -> tuple[str, int, Sequence[int], Memory]:
    """The dtype, element size, shape and row-major bytes. They are copied only if they do not lie like that."""
    check_storage(tensor)
    dtype = tensor.dtype
    if not (tensor.is_cpu and tensor.is_contiguous()) or tensor.is_conj() or tensor.is_neg():
        tensor = to_host(tensor)
    memory = Memory(tensor.data_ptr(), tensor.nbytes, tensor.untyped_storage())
    return _dtype_name(dtype), tensor.itemsize, tensor.shape, memory


def check_storage(tensor: "Tensor") -> None:
    """Refuses a tensor whose shape promises elements that are not in its storage. Reading them would crash."""
    storage = tensor.untyped_storage()
    stored = storage.nbytes()
    if stored and not _address_of(storage):
        kind = type(tensor).__name__
        raise ValueError(f"this {kind} has no memory of its own; put a plain tensor, such as a DTensor's full_tensor()")
    if tensor.is_contiguous():
        reach = tensor.numel()
    else:
        reach = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    # Sharded training frees a tensor by shrinking its storage, and leaves its shape.
    if stored < (int(tensor.storage_offset()) + reach) * tensor.itemsize and tensor.numel():
        raise ValueError("the tensor's storage has been freed")


def _address_of(storage: Any) -> int:
    try:
        return int(storage.data_ptr())
    except RuntimeError:  # that of a wrapper around other tensors
        return 0


@functools.cache
def _dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def ragged_axis(nested: Any) -> int | None:
    """The axis of a row on which a jagged tensor is ragged. `None` for a strided nested tensor."""
    return ragged.find_cut(nested).ragged_axis if ragged.is_jagged(nested) else None


def describe_packed(jagged: Any, offsets: list[int]) -> tuple[str, int, Sequence[int], list[int], Memory]:
    """As `describe`, with offsets, for a tensor whose rows lie end to end on their first axis."""
    values = jagged._values
    if offsets[0] != 0 or offsets[-1] != values.shape[0]:
        check_storage(values)
        values = values[offsets[0] : offsets[-1]]
    dtype, element_bytes, shape, memory = describe(values)
    return dtype, element_bytes, shape, offsets, memory


def nested_rows(nested: Any) -> Sequence["Tensor"]:
    return cut_rows(nested, ragged.find_cut(nested)) if ragged.is_jagged(nested) else nested.unbind()


def cut_rows(jagged: Any, cut: ragged.Cut) -> list["Tensor"]:
    check_storage(values := jagged._values)
    return [values.narrow(cut.axis, start, length) for start, length in cut.spans()]


def is_jagged(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor) and value.is_nested and ragged.is_jagged(value)


def relabel(jagged: Any) -> Any:
    """A tensor in which torch finds the rows that were meant. It is the same one if that holds already."""
    from torch.nested._internal.nested_tensor import NestedTensor

    cut = ragged.find_cut(jagged)
    if cut.axis == jagged._ragged_idx - 1 and ragged.is_as_built(jagged):
        return jagged
    if cut.axis != cut.ragged_axis:
        return pack(cut_rows(jagged, cut), axis=cut.ragged_axis)
    return NestedTensor(jagged._values, jagged._offsets, lengths=jagged._lengths, _ragged_idx=cut.axis + 1)


def rebuild(memory: Any, dtype: str, shape: Sequence[int]) -> "Tensor":
    """A tensor that owns `memory`, which is a buffer or a device's bytes. Stored pickles call this by name."""
    import torch

    if type(memory) is torch.Tensor:
        return view_bytes(memory, getattr(torch, dtype), shape)
    if len(memory) == 0:
        return torch.empty(tuple(shape), dtype=getattr(torch, dtype), device="cpu")
    flat = torch.frombuffer(memory, dtype=getattr(torch, dtype))
    return flat if len(shape) == 1 else flat.view(tuple(shape))


class Offsets(NamedTuple):
    # Where the values are.
    tensor: "Tensor"
    on_host: "Tensor"
    total: int
    length_bounds: dict[str, Any]


def _length_bounds(least: int, greatest: int) -> dict[str, Any]:
    """For a jagged tensor's cache. Without them, padding would pad to the total length, and attention would wait."""
    import torch
    from torch.nested._internal import nested_tensor

    bounds = {"min_seqlen": least, "max_seqlen": greatest}
    if not hasattr(nested_tensor, "_store_val_in_tensor"):
        return bounds
    # After 2.4, torch keeps them as the sizes of empty tensors.
    return {name: torch.empty(bound, 0, device="cpu") for name, bound in bounds.items()}


class SharedOffsets:
    """Columns with equal row lengths share their offsets: only then can torch combine them, as in `ids * mask`."""

    def __init__(self, place: Callable[["Tensor"], "Tensor"] = lambda offsets: offsets) -> None:
        self._place = place
        self._known: dict[bytes, Offsets] = {}

    def of(self, column: Column, axis: int) -> Offsets:
        import torch

        encoded, least, greatest = column.offsets(axis)
        if encoded not in self._known:
            tensor = torch.frombuffer(bytearray(encoded), dtype=torch.int64)
            total = int.from_bytes(encoded[-8:], sys.byteorder)
            self._known[encoded] = Offsets(self._place(tensor), tensor, total, _length_bounds(least, greatest))
        return self._known[encoded]

    def placed(self) -> list["Tensor"]:
        return [offsets.tensor for offsets in self._known.values()]


def jagged(memory: Any, dtype: str, shape: Sequence[int], axis: int, offsets: Offsets) -> "Tensor":
    """From rows that lie end to end, and have `shape` on every axis but `axis`."""
    from torch.nested._internal.nested_tensor import NestedTensor

    before, after = shape[:axis], shape[axis + 1 :]
    values = rebuild(memory, dtype, (*before, offsets.total, *after))
    if math.prod(before) > 1 and len(memory) > 0:
        values = _interleave(values, math.prod(before), math.prod(after), offsets.on_host)
    nested = NestedTensor(values, offsets.tensor, _ragged_idx=axis + 1)
    nested._metadata_cache = dict(offsets.length_bounds)
    return nested


def _interleave(rows: "Tensor", outer: int, inner: int, offsets: "Tensor") -> "Tensor":
    """Turn rows that lie end to end into their concatenation on an inner axis."""
    import torch

    parts = rows.view(-1).view(torch.uint8).split((offsets.diff() * (outer * inner * rows.itemsize)).tolist())
    joined = torch.cat([part.view(outer, -1) for part in parts if len(part)], dim=1)
    return joined.view(-1).view(rows.dtype).view(rows.shape)


def strided(rows: list["Tensor"]) -> Any:
    import torch

    try:
        return torch.nested.as_nested_tensor(rows, layout=torch.strided)
    except (RuntimeError, NotImplementedError) as error:  # not every dtype can be nested
        raise_if_machine_failure(error)
        return rows


def pack(rows: list["Tensor"], *, prefer_dense: bool = False, axis: int = 0) -> Any:
    """The tensor that can hold the rows together, or else the list. `axis` is called ragged if they do not differ."""
    import torch

    first = rows[0]
    if any(row.dtype != first.dtype or row.dim() != first.dim() or row.is_nested for row in rows):
        return rows
    varying = [index for index, size in enumerate(first.shape) if any(row.shape[index] != size for row in rows)]
    if not varying and (prefer_dense or first.dim() == 0):
        return torch.stack(rows)
    if not all(map(has_plain_memory, rows)):
        return rows
    if len(varying) > 1:
        return strided(rows)
    axis = varying[0] if varying else axis if axis < first.dim() else 0
    lengths = [row.shape[axis] for row in rows]
    offsets = torch.tensor([0, *lengths], device=first.device).cumsum(0)
    nested: Any = torch.nested.nested_tensor_from_jagged(torch.cat(rows, dim=axis), offsets, jagged_dim=axis + 1)
    # Torch 2.4 has no arguments for them.
    nested._metadata_cache = _length_bounds(min(lengths), max(lengths))
    return nested
