"""Tensors to test with."""

import math
import random


def every_dtype():
    """But the quantized ones, whose tensors are more than their elements."""
    import torch

    dtypes = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
    return sorted((dtype for dtype in dtypes if not str(dtype).startswith("torch.q")), key=str)


def noise(*shape, dtype=None, seed=0):
    """Random bits, so that NaNs of every kind occur."""
    import torch

    dtype = dtype or torch.float32
    bits = bytearray(random.Random(f"{seed}{shape}").randbytes(math.prod(shape) * dtype.itemsize))
    if not bits:
        return torch.empty(shape, dtype=dtype)
    flat = torch.frombuffer(bits, dtype=torch.uint8)
    return (flat % 2 if dtype is torch.bool else flat).view(dtype).view(shape)


def jagged_noise(row_shape, axis, lengths, dtype=None):
    """Its rows have `row_shape`, but for their `lengths` on `axis`."""
    values = noise(*row_shape[:axis], sum(lengths), *row_shape[axis + 1 :], dtype=dtype)
    return _from_values(values, lengths, axis)


def jagged(rows, axis=0):
    import torch

    return _from_values(torch.cat(list(rows), dim=axis), [row.shape[axis] for row in rows], axis)


def forced(rows):
    """As verl leaves position ids. Torch joins rows of one shape on their first axis."""
    import torch

    nested = torch.nested.as_nested_tensor(list(rows), layout=torch.jagged)
    nested._ragged_idx = 2
    return nested


def _from_values(values, lengths, axis):
    import torch

    return torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, *lengths]).cumsum(0), jagged_dim=axis + 1)


def while_building(action):
    """A context in which this thread does that, once, as it begins to build a tensor that it has read."""
    import torch

    actions = [action]

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _types, arguments=(), keywords=None):
            if actions:
                actions.pop()()
            return function(*arguments, **keywords or {})

    return Mode()
