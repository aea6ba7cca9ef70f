"""The values that storage units saved: in one pickle each, and in a file for each value that was offloaded."""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

from . import arrays, tensors
from .files import inside, reading, unpickle

_OFFLOAD_FORMAT = "transfer_queue_hybrid_storage_v1"


class Blob(NamedTuple):
    """An offloaded value, which is read only when its turn comes."""

    path: Path
    nbytes: int
    codec: str
    dtype: Any
    shape: Any

    def read(self) -> Any:
        with reading(self.path):
            if (size := self.path.stat().st_size) != self.nbytes:
                raise ValueError(f"it has {size} bytes, and was saved with {self.nbytes}")
            match self.codec:
                case "tensor":
                    return tensors.from_buffer(
                        bytearray(self.path.read_bytes()), tensors.DTYPES[self.dtype], self.shape
                    )
                case "numpy":
                    return arrays.from_buffer(self.path.read_bytes(), self.dtype, self.shape)
                case "bytes":
                    return self.path.read_bytes()
                case "pickle":
                    return unpickle(self.path)
            raise ValueError(f"its codec {self.codec!r} is unknown")


def unit_files(listing: Path) -> list[Path]:
    with reading(listing):
        units = json.loads(listing.read_bytes())
        if not isinstance(units, list):
            raise ValueError("it is not a list of units")
        return [inside(listing.parent, f"su_{unit['position']:d}_{unit['storage_unit_id']}.pkl") for unit in units]


def read_unit(path: Path) -> dict[int, dict[str, Any]]:
    """Each row's values and blobs, by field."""
    state, blobs = unpickle(path), path.with_name(f"{path.name}.blobs")
    if state.get("format", _OFFLOAD_FORMAT) != _OFFLOAD_FORMAT:
        raise ValueError(f"its format {state['format']!r} is unknown")
    rows: dict[int, dict[str, Any]] = {}
    for field, values in state["field_data"].items():
        for index, value in values.items():
            rows.setdefault(index, {})[field] = value
    for field, entries in state.get("ssd_index", {}).items():
        for index, entry in entries.items():
            described = (entry[name] for name in ("size_bytes", "codec", "dtype", "shape"))
            rows.setdefault(index, {})[field] = Blob(inside(blobs, entry["filename"]), *described)
    return rows


def rough_size(value: Any) -> int:
    if isinstance(value, dict):
        return sum(map(_own_size, value.values()))
    return sum(map(_own_size, value)) if type(value) is list else _own_size(value)


def _own_size(value: Any) -> int:
    return getattr(value, "nbytes", None) or sys.getsizeof(value)
