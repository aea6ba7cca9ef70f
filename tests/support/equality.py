"""Comparing values bit for bit, types included."""

import struct
import sys


def assert_identical(actual, expected):
    assert fingerprint(actual) == fingerprint(expected)


def fingerprint(value):
    """A plain value that differs whenever type, shape, layout or any bit does."""
    torch, numpy, tensordict = map(sys.modules.get, ["torch", "numpy", "tensordict"])
    if torch and isinstance(value, torch.Tensor):
        detail = _of_tensor(value, torch)
    elif numpy and isinstance(value, numpy.ndarray | numpy.generic):
        detail = value.dtype, value.shape, _of_elements(value)
    elif tensordict and isinstance(value, tensordict.NonTensorData | tensordict.NonTensorStack):
        # One value that stands for every row is as good as a stack of it.
        return "non-tensor", tuple(value.batch_size), fingerprint(value.tolist())
    elif tensordict and isinstance(value, tensordict.TensorDictBase):
        detail = tuple(value.batch_size), fingerprint(dict(value.items()))
    elif isinstance(value, dict):
        detail = {key: fingerprint(item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        detail = [fingerprint(item) for item in value]
    elif isinstance(value, float):
        detail = struct.pack("d", value)
    else:
        detail = value
    return type(value), detail


def _of_elements(array):
    if array.dtype.names:
        # The padding between fields is no part of the value.
        return [_of_elements(array[name]) for name in array.dtype.names]
    return fingerprint(array.tolist()) if array.dtype.hasobject else array.tobytes()


def _of_tensor(tensor, torch):
    if tensor.is_nested and tensor.layout is torch.jagged:
        axis = [isinstance(size, int) for size in tensor.shape].index(False) - 1
        starts = tensor.offsets().tolist()
        lengths = tensor.offsets().diff() if tensor.lengths() is None else tensor.lengths()
        values = tensor.values()
        rows = [values.narrow(axis, starts[row], length) for row, length in enumerate(lengths.tolist())]
        return "jagged", axis, fingerprint(rows)
    if tensor.is_nested:
        return "strided", fingerprint(tensor.unbind())
    if tensor.layout is not torch.strided:
        return tensor.layout, tensor.sparse_dim(), fingerprint(tensor.to_dense())
    if tensor.is_quantized:
        return tensor.dtype, fingerprint(tensor.int_repr()), fingerprint(tensor.dequantize())
    return tensor.dtype, tuple(tensor.shape), _bytes_of(tensor.detach().resolve_conj().resolve_neg(), torch)


def _bytes_of(tensor, torch):
    # Through NumPy, since torch cannot copy all of its dtypes.
    if tensor.numel() == 0:
        return b""
    size = tensor.itemsize
    storage = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()
    strides = [stride * size for stride in tensor.stride()]
    ndarray = sys.modules["numpy"].ndarray
    return ndarray(tensor.shape, f"V{size}", storage, tensor.storage_offset() * size, strides).tobytes()
