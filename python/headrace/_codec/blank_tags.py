"""Dicts whose copies share one table of names (PEP 412). From Python 3.11 on, that nearly halves their memory."""

import functools
from typing import Any

# CPython leaves room for this many attributes in a class's first instance, and one less in each further one.
_ATTRIBUTES_MAX = 30


# Only the cycle collector frees a class, and trainers turn that off.
@functools.lru_cache(maxsize=64)
def blank_tag(names: tuple[str, ...]) -> dict[str, None]:
    """To be copied, and not changed."""
    if len(names) >= _ATTRIBUTES_MAX:
        return dict.fromkeys(names)

    # Only the attributes of a class's instances get such a table.
    class Tag:
        pass

    def as_attributes() -> dict[str, Any]:
        attributes = vars(Tag())
        # `update` would give it a table of its own.
        for name in names:
            attributes[name] = None
        return attributes

    as_attributes()
    for _ in range(_ATTRIBUTES_MAX):
        Tag()
    return as_attributes()
