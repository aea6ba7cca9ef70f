"""Chooses which bytes of a storage to keep for its views: all that they cover, and little else. It is only arithmetic.

All offsets and strides are in bytes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

# Views that cross, as a row and a column do, stay tied only through the bytes between them. This much is worth it.
_WASTE_FACTOR_MAX = 4
_WASTE_BYTES_FREE = 64 << 10

Interval = tuple[int, int]


class View(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    element_bytes: int

    def steps(self) -> list[tuple[int, int]]:
        """The length and the number of the steps on each axis that moves, the bytes of an element included."""
        axes = zip((*self.strides, 1), (*self.shape, self.element_bytes), strict=True)
        return sorted((abs(stride), size - 1) for stride, size in axes if stride and size > 1)

    def span(self) -> Interval:
        reaches = [stride * (size - 1) for stride, size in zip(self.strides, self.shape, strict=True)]
        start = self.offset + sum(reach for reach in reaches if reach < 0)
        return start, start + sum(map(abs, reaches)) + self.element_bytes

    def footprint(self) -> tuple[int, tuple[tuple[int, int], ...]]:
        """Equal for views of the same bytes, such as a matrix and its transpose."""
        return self.span()[0], tuple(self.steps())


class Piece(NamedTuple):
    """Bytes to keep, as a view of the storage, and how each view lies in their contiguous copy."""

    source: View
    places: dict[View, View]


def choose_pieces(views: Sequence[View], storage_bytes: int) -> Iterator[Piece]:
    """Views that overlap or touch come to lie in one piece. None is repeated in `views`, and none is empty."""
    for run in _runs(views, View.span):
        yield from _pieces_of_run(run, storage_bytes)


def _runs(views: Sequence[View], interval_of: Callable[[View], Interval]) -> list[list[View]]:
    """The groups that gaps separate."""
    runs: list[list[View]] = []
    reached = -1
    for (start, end), view in sorted((interval_of(view), view) for view in views):
        if start > reached:
            runs.append([])
        runs[-1].append(view)
        reached = max(reached, end)
    return runs


def _pieces_of_run(views: list[View], storage_bytes: int) -> Iterator[Piece]:
    by_footprint: dict[object, list[View]] = {}
    for view in views:
        by_footprint.setdefault(view.footprint(), []).append(view)
    covered = sum(math.prod(count + 1 for _, count in same[0].steps()) for same in by_footprint.values())
    choices = [_span(views)]
    if _size(choices[0]) > covered:
        grid = _Grid(views)
        if parts := grid.split():
            for part in parts:
                yield from choose_pieces(part, storage_bytes)
            return
        box = grid.box()
        choices += [box] if box and box.source.span()[1] <= storage_bytes else []
    best = min(choices, key=_size)
    if _size(best) <= _WASTE_FACTOR_MAX * covered + _WASTE_BYTES_FREE:
        yield best
    elif len(by_footprint) > 1:
        for same in by_footprint.values():
            yield from _pieces_of_run(same, storage_bytes)
    else:
        yield from (Piece(view, {view: packed(view)}) for view in views)


def packed(view: View) -> View:
    """As it lies in a contiguous copy of its own."""
    return view._replace(offset=0, strides=_contiguous_strides(view.shape, view.element_bytes))


def _contiguous_strides(shape: Sequence[int], element_bytes: int) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) * element_bytes for axis in range(len(shape)))


def _size(piece: Piece) -> int:
    return math.prod(piece.source.shape)


def _span(views: list[View]) -> Piece:
    starts, ends = zip(*map(View.span, views), strict=True)
    # Torch counts offsets in elements, of at most 16 bytes.
    start = min(starts) - min(starts) % max(math.gcd(view.element_bytes, 16) for view in views)
    places = {view: view._replace(offset=view.offset - start) for view in views}
    return Piece(View(start, (max(ends) - start,), (1,), 1), places)


class _Grid:
    """The storage as an array that has an axis for each of the views' strides. Each view is a box in it."""

    def __init__(self, views: list[View]) -> None:
        self._strides = sorted({1, *(length for view in views for length, _ in view.steps())}, reverse=True)
        self._boxes = {view: self._box_of(view) for view in views}
        axes = [[*zip(*axis, strict=True)] for axis in zip(*self._boxes.values(), strict=True)]
        self._corner = [min(starts) for starts, _ in axes]
        self._shape = [max(ends) - min(starts) for starts, ends in axes]
        # Otherwise two of its points could be the same byte.
        self._is_sound = all(
            stride > _dot([size - 1 for size in self._shape[axis + 1 :]], self._strides[axis + 1 :])
            for axis, stride in enumerate(self._strides)
        )

    def split(self) -> list[list[View]] | None:
        """Into groups that have no byte in common, as distant columns of a matrix do."""
        for axis in range(len(self._strides)) if self._is_sound else ():
            intervals = {view: box[axis] for view, box in self._boxes.items()}
            if len(parts := _runs([*intervals], intervals.__getitem__)) > 1:
                return parts
        return None

    def box(self) -> Piece | None:
        """The least one around all of the views."""
        source = View(_dot(self._corner, self._strides), tuple(self._shape), tuple(self._strides), 1)
        new_strides = dict(zip(self._strides, packed(source).strides, strict=True))
        places = {}
        for view, box in self._boxes.items():
            start = _dot(
                [low - corner for (low, _), corner in zip(box, self._corner, strict=True)], [*new_strides.values()]
            )
            strides = tuple(new_strides.get(abs(stride), 0) * (-1 if stride < 0 else 1) for stride in view.strides)
            place = view._replace(offset=0, strides=strides)
            places[view] = place._replace(offset=start - place.span()[0])
        is_aligned = all(
            it % place.element_bytes == 0 for place in places.values() for it in (place.offset, *place.strides)
        )
        return Piece(source, places) if self._is_sound and is_aligned else None

    def _box_of(self, view: View) -> list[Interval]:
        box, rest, steps = [], view.span()[0], view.steps()
        for stride in self._strides:
            start, rest = divmod(rest, stride)
            box.append((start, start + 1 + sum(count for length, count in steps if length == stride)))
        return box


def _dot(left: Sequence[int], right: Sequence[int]) -> int:
    return sum(a * b for a, b in zip(left, right, strict=True))
