"""Lets an actor keep a value and hand it on, without importing what it is made of."""

import io
import pickle
from dataclasses import dataclass
from typing import Any

import ray
from ray import cloudpickle


@dataclass(frozen=True)
class Packed:
    """Its own pickle loads as the value, so it goes to the actor as its two parts."""

    pickled: bytes
    # They stay outside, where Ray counts them. It would never free one that was pickled behind its back.
    references: list[Any]

    def unpack(self) -> Any:
        return _unpack(self.pickled, self.references)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self.pickled, self.references)


def pack(value: Any) -> tuple[bytes, list[Any]]:
    """The parts of a `Packed`."""
    references: list[Any] = []

    class Pickler(cloudpickle.CloudPickler):
        def persistent_id(self, part: Any) -> int | None:
            if not isinstance(part, ray.ObjectRef | ray.actor.ActorHandle):
                return None
            references.append(part)
            return len(references) - 1

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue(), references


def _unpack(pickled: bytes, references: list[Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: int) -> Any:
            return references[position]

    return Unpickler(io.BytesIO(pickled)).load()
