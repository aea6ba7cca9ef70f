"""A batch on its way to a device. Any thread can land it, and the one that will use it then hands it over."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _native
from .._device import Staging
from .._running import Steps
from .classifying import is_tensor, is_tensordict
from .decoding import Decoder, describe_stored
from .tensors import SharedOffsets


class Landed(NamedTuple):
    """Columns whose copies to the device have been queued."""

    staging: Staging
    columns: Sequence[_native.Column]
    bytes_by_field: dict[str, Any]
    offsets: SharedOffsets
    fence: Any
    jagged: bool

    def hand_over(self) -> None:
        self.staging.hand_over([*self.bytes_by_field.values(), *self.offsets.placed()], self.fence)

    def decode(self) -> dict[str, Any]:
        """After `hand_over`, since some layouts take a kernel to build."""
        decoded = Decoder(jagged=self.jagged, offsets=self.offsets).decode(self.columns, self.bytes_by_field)
        device = self.staging.accelerator.device
        return {
            field: column if field in self.bytes_by_field else _move(column, device)
            for field, column in decoded.items()
        }


def land(staging: Staging, columns: Sequence[_native.Column], reader: _native.Reader, jagged: bool) -> Steps[Landed]:
    try:
        landed = yield from staging.read(reader)
    finally:
        # A traceback would otherwise keep the store from freeing anything.
        reader.close()
    bytes_by_field = {field: flat for (field, _), flat in zip(reader.lengths, landed, strict=True)}
    offsets = SharedOffsets(place=staging.upload)
    for column in columns:
        kind, _, _, axis = describe_stored(column, jagged=jagged)
        if kind == "jagged":
            offsets.of(column, axis)
    return Landed(staging, columns, bytes_by_field, offsets, staging.fence(), jagged)


def _move(column: Any, device: Any) -> Any:
    """By torch's own copy, for tensors that are not stored as one dtype's plain elements."""
    return [_move_value(row, device) for row in column] if isinstance(column, list) else _move_value(column, device)


def _move_value(value: Any, device: Any) -> Any:
    if is_tensordict(value):
        # Its entries are on the host, but it may still name the device that it was put from, and would then not move.
        return value.clear_device_().to(device)
    return value.to(device) if is_tensor(value) and not value.is_meta else value
