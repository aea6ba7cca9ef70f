"""Stand-ins for what torch's pickles call. Torch's own would unpickle a storage's header with no restriction."""

import io
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy
import torch

from headrace import _codec

_MAGIC = 0x1950A86A20F9469CFC6C

DTYPES = {name: value for name, value in vars(torch).items() if isinstance(value, torch.dtype) and name[0] != "q"}
# A storage's class stands for its dtype.
STORAGE_DTYPES = {
    "BFloat16Storage": torch.bfloat16,
    "BoolStorage": torch.bool,
    "ByteStorage": torch.uint8,
    "CharStorage": torch.int8,
    "ComplexDoubleStorage": torch.complex128,
    "ComplexFloatStorage": torch.complex64,
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
    "ShortStorage": torch.int16,
}


class Storage(NamedTuple):
    dtype: torch.dtype
    memory: memoryview


def read_storage(saved: bytes, unpickle: Callable[[BinaryIO], Any]) -> Storage:
    """`saved` is five pickles, the number of elements in 8 bytes, and the elements."""
    file = io.BytesIO(saved)
    magic, _, host, (_, dtype, _, _, count, _), _ = (unpickle(file) for _ in range(5))
    memory = memoryview(saved)[file.tell() + 8 :]
    if magic != _MAGIC or not host["little_endian"] or len(memory) != count * dtype.itemsize:
        raise ValueError("a tensor's storage is malformed")
    return Storage(dtype, memory)


def rebuild_typed(
    storage: Storage, offset: int, shape: Any, strides: Any, needs_grad: bool, hooks: Any, flags: Any = None
) -> torch.Tensor:
    return rebuild(storage, offset, shape, strides, needs_grad, hooks, storage.dtype, flags)


def rebuild(
    storage: Storage,
    offset: int,
    shape: Sequence[int],
    strides: Sequence[int],
    _needs_grad: bool,
    _hooks: Any,
    dtype: torch.dtype,
    flags: dict[str, bool] | None = None,
) -> torch.Tensor:
    """Copies the elements, since each row is saved with the storage of its whole batch."""
    if type(storage) is not Storage:
        raise ValueError(f"a tensor's storage is a {type(storage).__name__}")
    if 0 in shape:
        return torch.empty(tuple(shape), dtype=dtype, device="cpu")
    size, memory = dtype.itemsize, storage.memory
    reach = offset + 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    if min((offset, *shape, *strides)) < 0 or reach * size > len(memory):
        raise ValueError("a tensor reaches beyond its storage")
    view: Any = numpy.ndarray(shape, f"V{size}", memory, offset * size, [stride * size for stride in strides])
    tensor = from_buffer(view.flatten().view(numpy.uint8), dtype, shape)
    tensor = tensor.conj().resolve_conj() if flags and flags.get("conj") else tensor
    return -tensor if flags and flags.get("neg") else tensor


def from_buffer(buffer: Any, dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor:
    return _codec.rebuild(buffer, str(dtype).removeprefix("torch."), shape).view(tuple(shape))
