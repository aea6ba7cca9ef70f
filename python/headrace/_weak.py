"""Walks weak collections that other threads add to. Their own iterators would raise an error."""

import weakref
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def alive(references: Sequence[weakref.ref[T]]) -> list[T]:
    """Takes a weak dictionary's `keyrefs` or `valuerefs`, which copy it in one go."""
    return [it for reference in references if (it := reference()) is not None]
