from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

if TYPE_CHECKING:
    import torch

Device: TypeAlias = "torch.device | str | int | None"

Slices = Mapping[str, slice | Sequence[slice]]


class TakeOptions(TypedDict, total=False):
    """The keywords of `take` and `stream`."""

    timeout: float
    """Seconds to wait for a batch before a `DeadlineError` that says what was missing. The default is 600."""
    where: Mapping[str, Any] | None
    """Only rows whose tags pass, such as `{"status": "done", "version": {">=": 7}}`."""
    group_size: int | None
    """Only whole groups of this many rows, each with its rows side by side."""
    device: Device
    """Tensors land on this device, such as `"cuda"`, ready for use on the current stream."""
    min_rows: int | None
    """A short batch will do, as soon as this many rows are ready."""
    slices: Slices | None
    """Only part of a field's values, on their first axis, such as `{"ids": slice(0, 512)}`."""
    jagged: bool
    """Tensor columns whose rows have a dimension are jagged, whatever their lengths."""
    copy: bool
    """If false, large tensor and array columns are views of the store where that is possible."""

    order_by: str | None
    """In the order of this tag entry, rather than of arrival. Rows that lack it come last."""
    descending: bool
    seed: int | None
    """Drawn at random from the rows that are ready."""
    weight_by: str | None
    """With `seed`, drawn in proportion to this tag entry. Rows with no weight come last."""
    uses: int | None
    """Each row is offered until it has been acknowledged this many times."""

    max_tokens: int | None
    """As many rows as fit in this budget, and at most `rows`. A row or group that exceeds it comes alone."""
    token_field: str | None
    """A row's tokens are its size on this field's ragged axis. The default is the longest of the fields."""
    token_tag: str | None
    """A row's tokens are this tag entry."""

    rank: int | None
    ranks: int | None
    """This rank's share of a batch that is split with tokens balanced. `rows` and `max_tokens` are for each rank."""
    replica: int | None
    replicas: int | None
    """This process is one of several that make up its rank. All of them get the same rows."""

    lease: float | None
    """Seconds after which the rows are taken back, unless they have been acknowledged."""
    max_attempts: int | None
    """A row is set aside once this many deliveries in a row have failed."""
