"""The first stage of a put: what kind of thing a column or a value is. It looks at no elements."""

import sys
from typing import Any, Literal

from .._errors import InvalidInputError

# A tensor or an array is "other" if it is not plain memory, as when it is sparse or holds objects.
Kind = Literal[
    "list", "non_tensors", "tensor", "jagged", "strided", "other_tensor", "array", "other_array", "tensordict"
]

# A subclass that defines one of these is more than its elements and its attributes.
_OWN_STATE = {"__torch_dispatch__", "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__slots__"}


def classify(column: Any) -> Kind:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(column, torch.Tensor):
        # Asking a jagged tensor whether it is nested goes through torch's Python dispatch.
        if type(column) is not torch.Tensor and has_offsets(column) and hasattr(column, "_ragged_idx"):
            return "jagged"
        if column.is_nested:
            return "strided"
        return "tensor" if has_plain_memory(column) else "other_tensor"
    if isinstance(column, (list, tuple)):
        return "list"
    numpy = sys.modules.get("numpy")
    if numpy is not None and type(column) in (numpy.ndarray, numpy.memmap):
        return "array" if _has_plain_dtype(column) else "other_array"
    if is_non_tensor(column):
        return "non_tensors"
    if is_tensordict(column):
        return "tensordict"
    raise InvalidInputError(f"a column must be a tensor, a NumPy array or a list of rows, not {type(column).__name__}")


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_plain_tensor(value: Any) -> bool:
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


def has_plain_memory(tensor: Any) -> bool:
    return tensor.layout is sys.modules["torch"].strided and not tensor.is_quantized and not tensor.is_meta


def is_jagged(value: Any) -> bool:
    return is_tensor(value) and value.is_nested and has_offsets(value)


def has_offsets(nested: Any) -> bool:
    """Whether a nested tensor is jagged. Asking for its layout would go through torch's Python dispatch."""
    return hasattr(nested, "_offsets")


def is_plain_array(value: object) -> bool:
    """Whether it is exactly an array, which its dtype, shape and elements describe in full."""
    numpy = sys.modules.get("numpy")
    return numpy is not None and type(value) is numpy.ndarray and _has_plain_dtype(value)


def _has_plain_dtype(array: Any) -> bool:
    return not array.dtype.hasobject and array.dtype.itemsize > 0


def is_tensordict(value: object) -> bool:
    tensordict = sys.modules.get("tensordict")
    return tensordict is not None and isinstance(value, tensordict.TensorDictBase)


def is_lazy_stack(batch: Any) -> bool:
    return isinstance(batch, sys.modules["tensordict"].LazyStackedTensorDict)


def is_non_tensor(value: object) -> bool:
    tensordict = sys.modules.get("tensordict")
    return tensordict is not None and isinstance(value, (tensordict.NonTensorStack, tensordict.NonTensorData))
