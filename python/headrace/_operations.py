"""What partitions and batches share: the put, and the types of their arguments."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import _native
from ._codec.encoding import encode_columns, sample_values
from ._device import wait_for_producers
from ._errors import InvalidInputError
from ._running import IS_AWAITED, Steps

# A dict of columns, or a TensorDict.
Columns = Mapping[str, Any]
Tag = dict[Any, Any]
# One dict serves for all rows.
Tags = Sequence[Mapping[Any, Any]] | Mapping[Any, Any]
Group = str | int
Groups = Iterable[Group]
Where = Mapping[str, Any]
# Of rows in a batch.
Positions = Iterable[int]


def check_flag(name: str, value: Any) -> bool:
    """NumPy's will do too."""
    if type(value).__name__ not in ("bool", "bool_"):
        raise InvalidInputError(f"`{name}` must be a bool, not {type(value).__name__}")
    return bool(value)


def put(
    client: _native.Client,
    partition: str,
    rows: _native.Rows | None,
    columns: Columns | None,
    tags: Tags | None,
    groups: Groups | None,
    timeout: float | None,
    finish: bool | None = None,
    acknowledge: bool | None = None,
) -> Steps[None]:
    """With any `finish`, it appends."""
    if (yield IS_AWAITED):
        # The copy would otherwise stall the event loop while a device computes the columns.
        yield from wait_for_producers(sample_values(columns))
    yield client.put(partition, rows, tags, encode_columns(columns), timeout, False, groups, finish, acknowledge)
