"""tensordict's wrappers for values that are no tensors."""

import functools
import gc
import sys
from collections.abc import Callable, Sequence
from typing import Any

# `NonTensorData` keeps a value of these types as it is.
_KEPT_TYPES = frozenset({str, bytes, int, float, bool, list, dict})
_MANY_ROWS = 256


def is_non_tensor(value: object) -> bool:
    tensordict = sys.modules.get("tensordict")
    return tensordict is not None and isinstance(value, (tensordict.NonTensorStack, tensordict.NonTensorData))


def rows_of(column: Any) -> list[Any]:
    """Of a `NonTensorStack`, or of a `NonTensorData`, whose one value stands for every row."""
    tensordict = sys.modules["tensordict"]
    if type(column) is tensordict.NonTensorStack and column.stack_dim == 0 and not column.tensordicts[0].batch_size:
        # Much faster than `tolist`.
        return [row._non_tensordict["data"] for row in column.tensordicts]
    if not column.batch_size:
        raise ValueError("it has no dimensions, so it has no rows")
    return column.tolist()  # type: ignore[no-any-return]


def stack(rows: Sequence[Any]) -> Any:
    from tensordict import NonTensorData, NonTensorStack

    # Each row is five containers. Collections on the way would age them, and so bring on a collection of the whole
    # process, which with torch loaded takes longer than the get.
    wrap, pauses_collector = _quick_wrapper(), len(rows) >= _MANY_ROWS and gc.isenabled()
    try:
        if pauses_collector:
            gc.disable()
        return NonTensorStack(*[wrap(row) if type(row) in _KEPT_TYPES else NonTensorData(row) for row in rows])
    finally:
        if pauses_collector:
            gc.enable()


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
