"""Pairs a target's tensors with a version's, before anything is changed."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .. import _native
from .._codec.copying import name_torch_dtype
from .._errors import InvalidInputError
from .._running import Steps
from .tensors import Place, checked, identify, is_empty_extra_state, is_module

if TYPE_CHECKING:
    from torch import Tensor

_COMPARED_BYTES = 8 << 20


def check_target(target: Any) -> None:
    if not (is_module(target) or hasattr(target, "items")):
        raise InvalidInputError(f"the target must be a module or a dict of tensors, not {type(target).__name__}")


def tensors_of(target: Any, names: Sequence[str] | None) -> dict[str, Tensor]:
    """Those that a load would write to."""
    entries = target.state_dict() if is_module(target) else target
    wanted = None if names is None else set(names)
    chosen = [it for it in entries.items() if (wanted is None or it[0] in wanted) and not is_empty_extra_state(*it)]
    remedy = "read the tensors with `open`, and hand each to the model, as with distribute_tensor"
    tensors = {name: checked(name, value, remedy) for name, value in chosen}
    for name, tensor in tensors.items():
        is_expanded = any(size > 1 and step == 0 for size, step in zip(tensor.shape, tensor.stride(), strict=True))
        if tensor.numel() and (is_expanded or tensor.is_conj() or tensor.is_neg()):
            raise InvalidInputError(f"{name!r} is an expanded or conjugate view, which cannot be loaded into")
    if is_module(target):
        _check_are_own(tensors, target)
    return tensors


def _check_are_own(tensors: dict[str, Tensor], module: Any) -> None:
    """A hook can make a `state_dict()` of copies. To load into those would leave the module as it was."""
    again = module.state_dict()
    if copies := [name for name, it in tensors.items() if it.numel() and identify(it) != identify(again[name])]:
        raise InvalidInputError(
            f"the module's state_dict() has copies of {_listed(copies)}; use `open` and its load_state_dict"
        )


def match(
    reader: _native.VersionReader, tensors: dict[str, Tensor], names: Sequence[str] | None
) -> Steps[list[tuple[int, Tensor]]]:
    """Each tensor to be loaded, with its start in the stream. Of those that are tied, there is one."""
    places = {place.name: place for place in map(Place._make, reader.tensors())}
    loads: dict[Hashable, tuple[Place, Tensor]] = {}
    ties = []
    for name, place in places.items():
        if name in tensors and place.length:
            first, _ = loads.setdefault(identify(tensors[name]), (place, tensors[name]))
            ties += [(first, place)] if first.start != place.start else []
    differences = [*_differences(places, tensors, [*tensors] if names is None else names, loads)]
    for first, second in [] if differences else ties:
        if not (yield from _are_equal(reader, first, second)):
            differences.append(f"the target ties {second.name!r} to {first.name!r}, and the version's two differ")
    if differences:
        raise InvalidInputError(
            f"version {reader.version()} does not fit the target, which is unchanged: {'; '.join(differences)}"
        )
    return sorted(((place.start, tensor) for place, tensor in loads.values()), key=lambda load: load[0])


def _differences(
    places: dict[str, Place], tensors: dict[str, Tensor], wanted: Sequence[str], loads: dict[Hashable, Any]
) -> Iterator[str]:
    if lacking := [name for name in dict.fromkeys([*places, *wanted]) if name not in tensors]:
        yield f"the target lacks {_listed(lacking)}"
    # `named_parameters()` has only the first name of a tied tensor.
    absent = [name for name in wanted if name not in places]
    if absent := [name for name in absent if name not in tensors or identify(tensors[name]) not in loads]:
        yield f"the version lacks {_listed(absent)}"
    for name, place in places.items():
        if name in tensors and (own := (name_torch_dtype(tensors[name].dtype), [*tensors[name].shape])) != place[1:3]:
            yield f"{name!r} is {place.dtype} {place.shape} in the version and {own[0]} {own[1]} in the target"


def _are_equal(reader: _native.VersionReader, first: Place, second: Place) -> Steps[bool]:
    for offset in range(0, first.length, _COMPARED_BYTES):
        one, other = (_native.allocate(min(_COMPARED_BYTES, first.length - offset)) for _ in range(2))
        yield reader.read([(first.start + offset, one), (second.start + offset, other)])
        if bytes(one) != bytes(other):
            return False
    return True


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))
