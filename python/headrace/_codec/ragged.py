"""Where a jagged tensor's rows lie in its values.

Its `_ragged_idx` cannot be taken on trust. tensordict resets it to 1 when it pickles a consolidated batch, and verl
therefore sets it to 2, also on tensors whose rows were joined on another axis.
"""

import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from .._errors import InvalidInputError
from .classifying import has_offsets, is_jagged, is_lazy_stack, is_non_tensor, is_tensordict
from .copying import check_storage
from .tensors import pack_tensors


class Cut(NamedTuple):
    # The axis of the values along which the rows lie.
    axis: int
    offsets: list[int]
    # Only if there may be holes between the rows.
    lengths: list[int] | None
    # The axis of a row that is called ragged. It differs from `axis` only for rows of one shape.
    ragged_axis: int

    def spans(self) -> list[tuple[int, int]]:
        """Each row's start and length."""
        if self.lengths is None:
            return [(start, end - start) for start, end in pairwise(self.offsets)]
        return list(zip(self.offsets, self.lengths, strict=False))

    def rows_of(self, values: Any) -> list[Any]:
        check_storage(values)
        return [values.narrow(self.axis, start, length) for start, length in self.spans()]


def _is_as_built(jagged: Any) -> bool:
    """Whether its `_ragged_idx` still names the symbolic one of its sizes."""
    return 0 < jagged._ragged_idx < len(jagged._size) and type(jagged._size[jagged._ragged_idx]) is not int


def find_cut(jagged: Any) -> Cut:
    """Refuses a tensor whose rows can be read in no way, or in several."""
    named, offsets, shape = jagged._ragged_idx - 1, jagged._offsets.tolist(), jagged._values.shape
    cut = Cut(named, offsets, None if jagged._lengths is None else jagged._lengths.tolist(), named)
    if cut.lengths is None and offsets != sorted(offsets):
        raise ValueError("its offsets do not ascend")
    if _is_as_built(jagged) and _fills(cut, shape[named]):
        return cut

    spans = cut.spans()
    if min((offsets[0], *map(min, spans))) < 0:
        raise ValueError("it has a negative offset or length")
    reach = max(map(sum, spans), default=0)
    built = [type(size) is int for size in jagged._size].index(False) - 1
    claimed = [axis for axis in dict.fromkeys([named, built]) if 0 <= axis < len(shape) and shape[axis] >= reach]
    filled = [axis for axis, size in enumerate(shape) if _fills(cut, size)]
    # A copy of a mislabelled tensor claims only the wrong axis, so an axis that the rows fill counts as well.
    axes = [axis for axis in claimed if axis in filled] or claimed + filled
    if not axes:
        raise ValueError(f"its rows reach to {reach} on axis {named} of values that have the shape {list(shape)}")
    # One row that fills its values is the same along any axis.
    if len(axes) > 1 and not (len(spans) == 1 and set(axes) <= set(filled)):
        raise ValueError(
            f"its _ragged_idx is {named + 1}, but its rows may lie along axis {axes[0]} or {axes[1]} of its values, "
            f"which have the shape {list(shape)}; put a list of the rows, or build it anew with the right jagged_dim"
        )
    # Rows of one shape can be called ragged on the axis that was asked for.
    keeps_name = 0 < named < len(shape) and len({length for _, length in spans}) == 1
    return cut._replace(axis=axes[0], ragged_axis=named if keeps_name else axes[0])


def _fills(cut: Cut, size: int) -> bool:
    return cut.lengths is None and cut.offsets[0] == 0 and cut.offsets[-1] == size


def ragged_axis(nested: Any) -> int | None:
    """The axis of a row on which a jagged tensor is ragged. `None` for a strided nested tensor."""
    return find_cut(nested).ragged_axis if has_offsets(nested) else None


def row_shapes(nested: Any) -> list[tuple[int, ...]]:
    # Unbinding would build a tensor for each row.
    if not has_offsets(nested):
        return [tuple(shape) for shape in nested._nested_tensor_size().tolist()]
    cut, shape = find_cut(nested), tuple(nested._values.shape)
    return [(*shape[: cut.axis], length, *shape[cut.axis + 1 :]) for _, length in cut.spans()]


def nested_rows(nested: Any) -> Sequence[Any]:
    return find_cut(nested).rows_of(nested._values) if has_offsets(nested) else nested.unbind()


def relabel(jagged: Any) -> Any:
    """A tensor in which torch finds the rows that were meant. It is the same one if that holds already."""
    from torch.nested._internal.nested_tensor import NestedTensor

    cut = find_cut(jagged)
    if cut.axis == jagged._ragged_idx - 1 and _is_as_built(jagged):
        return jagged
    if cut.axis != cut.ragged_axis:
        return pack_tensors(cut.rows_of(jagged._values), axis=cut.ragged_axis)
    return NestedTensor(jagged._values, jagged._offsets, lengths=jagged._lengths, _ragged_idx=cut.axis + 1)


def relabel_jagged(batch: Any) -> Any:
    """The `TensorDict` after `relabel` of its jagged entries. It is the same one if none has changed."""
    if is_lazy_stack(batch):
        parts = [relabel_jagged(part) for part in batch.tensordicts]
        is_same = all(map(operator.is_, parts, batch.tensordicts))
        return batch if is_same else type(batch)(*parts, stack_dim=batch.stack_dim)
    changed = {}
    for name, entry in batch.items():
        try:
            if is_jagged(entry):
                relabelled = relabel(entry)
            else:
                relabelled = relabel_jagged(entry) if is_tensordict(entry) and not is_non_tensor(entry) else entry
        except ValueError as error:
            raise InvalidInputError(f"field {name!r}: {error}") from None
        if relabelled is not entry:
            changed[name] = relabelled
    if changed:
        batch = batch.copy()
        for name, entry in changed.items():
            batch.set(name, entry)
    return batch
