"""Decodes each page of a list while the controller makes the next."""

from collections.abc import Mapping
from typing import Any

from .. import _native
from .._running import Steps


def list_tags(
    client: _native.Client, partition: str | None, where: Mapping[str, Any] | None
) -> Steps[dict[str, dict[str, Any]]]:
    """`{partition: {key: tag}}`, for one partition or all."""
    partitions: dict[str, dict[str, Any]] = {}
    call: _native.Call | None = client.list(partition, where)
    while call is not None:
        page, call = yield call
        page.add_to(partitions)
    return partitions
