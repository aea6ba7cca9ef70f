"""What publishing and loading both need to know of tensors."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _native
from .._codec.classifying import has_plain_memory, is_tensor
from .._codec.copying import check_storage
from .._errors import InvalidInputError

if TYPE_CHECKING:
    from torch import Tensor

# The most of a tensor that is copied at a time, which bounds the memory that a large one needs.
SLAB_BYTES = 32 << 20
_ALIGNMENT = 64


class Place(NamedTuple):
    """A published tensor. Its elements lie in row-major order in its version's stream of bytes."""

    name: str
    dtype: str
    shape: list[int]
    start: int
    length: int


def checked(name: object, tensor: Any, remedy: str) -> Tensor:
    """The tensor, detached. `remedy` is for one that only wraps others."""
    if not isinstance(name, str):
        raise InvalidInputError(f"a tensor's name must be a string, not {type(name).__name__}")
    if not is_tensor(tensor):
        raise InvalidInputError(f"{name!r} must be a tensor, not {type(tensor).__name__}")
    if tensor.is_nested or not has_plain_memory(tensor):
        raise InvalidInputError(f"{name!r} must be a dense tensor with elements: not nested, sparse, quantized or meta")
    try:
        check_storage(tensor)
    except (ValueError, RuntimeError) as error:
        is_wrapper = "__torch_dispatch__" in vars(type(tensor)) and type(tensor) is not sys.modules["torch"].Tensor
        cause = f"this {type(tensor).__name__} has no memory of its own; {remedy}" if is_wrapper else error
        raise InvalidInputError(f"{name!r}: {cause}") from None
    detached: Tensor = tensor.detach()
    return detached


def is_empty_extra_state(name: object, value: object) -> bool:
    """Many modules of Megatron and Transformer Engine have one in their `state_dict()`."""
    return value is None and isinstance(name, str) and name.endswith("_extra_state")


def is_module(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def lies_in_order(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def is_direct(tensor: Tensor) -> bool:
    """Whether the store can copy to and from its own memory."""
    return tensor.is_cpu and lies_in_order(tensor)


def memory_of(direct: Tensor) -> _native.Memory:
    return _native.Memory(direct.data_ptr(), direct.nbytes, direct.untyped_storage())


def identify(tensor: Tensor) -> Hashable:
    """It is equal for tensors that have the same bytes in the same order, for as long as both live."""
    if lies_in_order(tensor):
        return tensor.device, tensor.data_ptr(), tensor.nbytes
    layout = tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()
    return tensor.device, tensor.data_ptr(), layout


def slabs(tensor: Tensor, bytes_max: int = SLAB_BYTES) -> Iterator[Tensor]:
    """Views that have all of its elements, in row-major order."""
    if tensor.nbytes <= bytes_max:
        yield from [tensor] if tensor.nbytes else []
        return
    rows = tensor.view(-1) if tensor.is_contiguous() else tensor
    step = bytes_max // (rows.nbytes // len(rows))
    for start in range(0, len(rows), max(step, 1)):
        yield from slabs(rows[start : start + step] if step else rows[start], bytes_max)


class Scratch:
    """Host memory for slabs that the store cannot reach as they are."""

    def __init__(self) -> None:
        self._memory: _native.Memory | None = None
        self._used = 0

    def fits(self, slab: Tensor) -> bool:
        return self._used + slab.nbytes <= SLAB_BYTES

    def take(self, slab: Tensor) -> Tensor:
        """A contiguous tensor like the slab."""
        import torch

        if self._memory is None:
            self._memory = _native.allocate(SLAB_BYTES)
        start, self._used = self._used, self._used + slab.nbytes + -slab.nbytes % _ALIGNMENT
        return torch.frombuffer(self._memory.part(start, slab.nbytes), dtype=slab.dtype).view(slab.shape)

    def clear(self) -> None:
        self._used = 0
