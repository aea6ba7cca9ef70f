"""The ranks and batch indexes in a `sampling_config`."""

import hashlib
import operator
from typing import Any


def as_number(label: Any) -> int | None:
    """Ranks and batch indexes only have to be told apart, so any other label stands for its hash."""
    try:
        return None if label is None else operator.index(label)
    except TypeError:
        return int.from_bytes(hashlib.blake2b(repr(label).encode(), digest_size=7).digest(), "little")
