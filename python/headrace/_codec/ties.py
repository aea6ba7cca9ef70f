"""Rebuilds tensors and arrays that share one region of memory."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor


class Shared:
    """A region of a cell, of which several values are views."""

    def __init__(self, memory: Any) -> None:
        self._memory = memory

    @functools.cached_property
    def storage(self) -> Any:
        """One for all tensors, since torch tells ties by it when it saves or copies them."""
        import torch

        return torch.frombuffer(self._memory, dtype=torch.uint8).untyped_storage()

    @functools.cached_property
    def array(self) -> Any:
        """Its views are found to be tied if they are put again."""
        import numpy

        return numpy.frombuffer(self._memory, numpy.uint8)


class Tie(NamedTuple):
    """Stands in for a value's own memory. Its offset and strides are in bytes."""

    shared: Shared
    offset: int
    strides: tuple[int, ...]

    def tensor(self, dtype: Any, shape: Sequence[int]) -> "Tensor":
        import torch

        size, tensor = dtype.itemsize, torch.empty(0, dtype=dtype, device="cpu")
        return tensor.set_(self.shared.storage, self.offset // size, shape, [it // size for it in self.strides])

    def array(self, dtype: Any, shape: Sequence[int]) -> Any:
        import numpy

        return numpy.ndarray(shape, dtype, self.shared.array, self.offset, self.strides)
