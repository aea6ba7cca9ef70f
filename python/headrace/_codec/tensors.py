"""Builds torch tensors.

A jagged one is built through `NestedTensor`'s own attributes: the public functions go through torch's Python dispatch,
which costs more than copying a typical batch.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._device import raise_if_machine_failure
from .._device.staging import view_bytes
from .._native import Column
from .classifying import has_plain_memory
from .ties import Tie

if TYPE_CHECKING:
    from torch import Tensor


def rebuild(memory: Any, dtype: str, shape: Sequence[int]) -> "Tensor":
    """A tensor that owns `memory`, which is a buffer, a device's bytes or a `Tie`. Stored pickles call this by name."""
    import torch

    if type(memory) is torch.Tensor:
        return view_bytes(memory, getattr(torch, dtype), shape)
    if type(memory) is Tie:
        return memory.tensor(getattr(torch, dtype), shape)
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
    if needs_interleaving(shape, axis) and len(memory) > 0:
        values = _interleave(values, math.prod(before), math.prod(after), offsets.on_host)
    nested = NestedTensor(values, offsets.tensor, _ragged_idx=axis + 1)
    nested._metadata_cache = dict(offsets.length_bounds)
    return nested


def needs_interleaving(shape: Sequence[int], axis: int) -> bool:
    """Only then does `jagged` read the bytes."""
    return math.prod(shape[:axis]) > 1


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


def no_strided_rows(dtype: str, on_device: Any) -> Any:
    import torch

    device = "cpu" if on_device is None else on_device.device
    return torch.nested.nested_tensor([], dtype=getattr(torch, dtype), layout=torch.strided, device=device)


def pack_tensors(rows: list["Tensor"], *, prefer_dense: bool = False, axis: int = 0) -> Any:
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
