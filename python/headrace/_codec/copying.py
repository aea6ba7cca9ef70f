"""The last stage of a put: a tensor's or an array's elements, in row-major order in host memory.

The extension copies them from there to the store. They are copied here only if they do not lie like that already.
"""

import base64
import functools
import pickle
from collections.abc import Sequence
from typing import Any

from .._device import to_host
from .._native import Memory
from .arrays import PICKLED_DTYPE

# The dtype, the element size, the shape and the bytes.
Elements = tuple[str, int, Sequence[int], Memory]


def tensor_elements(tensor: Any) -> Elements:
    return name_torch_dtype(tensor.dtype), tensor.itemsize, tensor.shape, tensor_memory(tensor, check_storage(tensor))


def tensor_memory(tensor: Any, storage: Any) -> Memory:
    """`storage` is its own, and has been checked."""
    if not (tensor.is_cpu and tensor.is_contiguous()) or tensor.is_conj() or tensor.is_neg():
        tensor = to_host(tensor)
        storage = tensor.untyped_storage()
    return Memory(tensor.data_ptr(), tensor.nbytes, storage)


def check_storage(tensor: Any) -> Any:
    """The storage. It is refused if the shape promises elements that are not in it: reading them would crash."""
    storage = tensor.untyped_storage()
    stored = storage.nbytes()
    try:
        has_memory = not stored or storage.data_ptr()
    except RuntimeError:  # that of a wrapper around other tensors
        has_memory = False
    if not has_memory:
        kind = type(tensor).__name__
        raise ValueError(f"this {kind} has no memory of its own; put a plain tensor, such as a DTensor's full_tensor()")
    if tensor.is_contiguous():
        reach = tensor.nbytes
    else:
        last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        reach = (last + 1) * tensor.itemsize
    # Sharded training frees a tensor by shrinking its storage, and leaves its shape.
    if stored < tensor.storage_offset() * tensor.itemsize + reach and tensor.numel():
        raise ValueError("the tensor's storage has been freed")
    return storage


@functools.cache
def name_torch_dtype(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def array_elements(array: Any) -> Elements:
    return name_dtype(array.dtype), array.itemsize, array.shape, array_memory(array)


def array_memory(array: Any) -> Memory:
    if not array.flags.c_contiguous:
        array = array.copy(order="C")
    return Memory(array.ctypes.data, array.nbytes, array)


def name_dtype(dtype: Any) -> str:
    # The short name of a structured or user-defined dtype gives only its size.
    if dtype.kind in "biufcmMSUO" and dtype.isbuiltin != 2 and dtype.metadata is None and dtype.names is None:
        return str(dtype.str)
    return PICKLED_DTYPE + base64.b64encode(pickle.dumps(dtype, protocol=4)).decode()
