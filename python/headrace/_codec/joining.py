"""Makes a column of rows again: the container that a put described, or tensordict's stack of other values."""

import functools
import gc
import json
from collections.abc import Callable, Sequence
from typing import Any

from .._device import raise_if_machine_failure
from . import arrays, tensors
from .classifying import is_lazy_stack, is_non_tensor, is_tensor, is_tensordict
from .describing import NO_AXIS, Notes, note_key

# `NonTensorData` keeps a value of these types as it is.
_KEPT_TYPES = frozenset({str, bytes, int, float, bool, list, dict})
_MANY_ROWS = 256


def join_rows(descriptions: Sequence[str], rows: list[Any]) -> Any:
    """The container of the rows. Rows from containers that do not match stay a list."""
    described = [json.loads(description) for description in descriptions]
    kind, detail = described[0]
    if all(other == "tensordict" for other, _ in described):
        return _join_tensordicts(rows, [], {key: note for _, notes in described for key, note in notes.items()})
    if any(other != described[0] for other in described):
        return rows
    return _join_sparse(rows, *detail) if kind == "sparse" else _join_array(rows, *detail)


def _join_sparse(rows: list[Any], layout: str, sparse_dimensions: int) -> Any:
    import torch

    if len({(row.shape, row.dtype, row.layout) for row in rows}) > 1:
        return rows
    stacked = torch.stack(rows)
    coordinates = stacked.coalesce() if stacked.is_sparse else stacked.to_sparse(sparse_dimensions)
    if layout == "sparse_coo":
        return coordinates
    # Torch cannot go straight to a compressed layout that has batch dimensions.
    source = coordinates if sparse_dimensions == 2 else coordinates.to_dense()
    try:
        return source.to_sparse(layout=getattr(torch, layout))
    except RuntimeError as error:  # its matrices must all have the same number of elements
        raise_if_machine_failure(error)
        return rows


def _join_array(rows: list[Any], dtype: str, row_shape: list[int]) -> Any:
    import numpy

    joined = numpy.empty((len(rows), *row_shape), arrays.parse_dtype(dtype))
    for index, row in enumerate(rows):
        joined[index] = row
    return joined


def _join_tensordicts(rows: list[Any], path: list[str], notes: Notes) -> Any:
    from tensordict import NonTensorStack, TensorDict

    first, names = rows[0], set(rows[0].keys())
    if any(is_lazy_stack(row) or row.batch_size != first.batch_size or set(row.keys()) != names for row in rows):
        return rows
    columns = {}
    for name, _ in first.items():
        values = [row.get(name) for row in rows]
        column: Any = values
        if all(map(is_non_tensor, values)):
            column = NonTensorStack(*values)
        elif all(is_tensordict(value) and not is_non_tensor(value) for value in values):
            column = _join_tensordicts(values, [*path, name], notes)
        elif all(map(is_tensor, values)):
            column = _join_tensors(values, [*path, name], notes)
        if isinstance(column, list):
            return rows
        columns[name] = column
    return TensorDict(columns, batch_size=(len(rows), *first.batch_size), names=notes.get(note_key("names", path)))


def _join_tensors(rows: list[Any], path: list[str], notes: Notes) -> Any:
    if sparse := notes.get(note_key("sparse", path)):
        return join_rows([sparse], rows)
    axis = notes.get(note_key("axis", path))
    packed = tensors.pack_tensors(rows, prefer_dense=axis is None, axis=max(axis or 0, 0))
    return tensors.strided(rows) if axis == NO_AXIS and packed is not rows else packed


def stack_non_tensors(rows: Sequence[Any]) -> Any:
    from tensordict import NonTensorData

    # Each row is five containers. Collections on the way would age them, and so bring on a collection of the whole
    # process, which with torch loaded takes longer than the get.
    wrap, pauses_collector = _quick_wrapper(), len(rows) >= _MANY_ROWS and gc.isenabled()
    try:
        if pauses_collector:
            gc.disable()
        if all(type(row) in _KEPT_TYPES for row in rows):
            return _stack_alike([wrap(row) for row in rows])
        return _stack([wrap(row) if type(row) in _KEPT_TYPES else NonTensorData(row) for row in rows])
    finally:
        if pauses_collector:
            gc.enable()


def _stack(wrapped: list[Any]) -> Any:
    from tensordict import NonTensorStack

    return NonTensorStack(*wrapped)


def _stack_alike(wrapped: list[Any]) -> Any:
    """The constructor asks each row for its shape and its device, which takes longer than making the row."""
    stack = _stack(wrapped[:1] if _can_extend_stacks() else wrapped)
    return _extended(stack, wrapped) if len(stack.tensordicts) < len(wrapped) else stack


def _extended(stack: Any, wrapped: list[Any]) -> Any:
    vars(stack).update(tensordicts=wrapped, _batch_size=type(stack.batch_size)([len(wrapped)]))
    return stack


@functools.cache
def _can_extend_stacks() -> bool:
    wrapped = [_quick_wrapper()(text) for text in "abc"]
    return bool(vars(_extended(_stack(wrapped[:1]), wrapped)) == vars(_stack(wrapped)))


@functools.cache
def _quick_wrapper() -> Callable[[Any], Any]:
    """Copies one `NonTensorData`, which is ten times faster than making one, if its attributes are the known ones."""
    from tensordict import NonTensorData, TensorDict

    outer = dict(vars(NonTensorData("")))
    if outer.keys() != {"_tensordict", "_non_tensordict", "_is_initialized"}:
        return NonTensorData  # type: ignore[no-any-return]
    inner, entries = dict(vars(outer["_tensordict"])), outer["_non_tensordict"]
    is_known = inner == {"_device": None, "_tensordict": {}, "_batch_size": (), "_td_dim_names": None}
    if not is_known or entries != {"data": "", "_metadata": None, "_is_non_tensor": True}:
        return NonTensorData  # type: ignore[no-any-return]

    def wrap(value: Any) -> Any:
        wrapper, empty = object.__new__(NonTensorData), object.__new__(TensorDict)
        vars(empty).update(inner, _tensordict={})
        vars(wrapper).update(outer, _tensordict=empty, _non_tensordict={**entries, "data": value})
        return wrapper

    return wrap
