"""Parses a pickle into records of the calls that it asks for. Nothing that it names is imported or called."""

import functools
import io
import pickle
from collections.abc import Iterable
from typing import Any, ClassVar

# Those that give a class, each with the argument that names it.
_CLASS_MAKERS = {
    "headrace._codec.pickling.find_in_main": 1,
    "cloudpickle.cloudpickle._make_skeleton_class": 1,
    "cloudpickle.cloudpickle._make_skeleton_enum": 1,
}


class Record:
    """A subclass stands for each class or function, and an instance for what that returns."""

    name: ClassVar[str]
    arguments: tuple[Any, ...]
    state: Any
    items: list[Any]
    entries: dict[Any, Any]

    def __new__(cls, /, *arguments: Any, **keywords: Any) -> Any:
        if cls.name in _CLASS_MAKERS:
            return _stand_in(str(arguments[_CLASS_MAKERS[cls.name]]))
        record = super().__new__(cls)
        record.arguments, record.state, record.items, record.entries = arguments, None, [], {}
        return record

    def __call__(self, /, *arguments: Any) -> Any:
        """What `getattr` gives is called in turn, as for time zones."""
        owner = self.arguments[0] if self.name == "builtins.getattr" else None
        return (owner if isinstance(owner, type) else type(self))(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, items: Iterable[Any]) -> None:
        self.items.extend(items)


@functools.lru_cache(maxsize=1024)
def _stand_in(name: str) -> type[Record]:
    return type("Record", (Record,), {"name": name})


class _Parser(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Record]:
        return _stand_in(f"{module}.{name}")


def parse(pickled: Any, buffers: Iterable[Any] = ()) -> Any:
    return _Parser(io.BytesIO(pickled), buffers=buffers).load()
