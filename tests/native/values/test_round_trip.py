"""Whatever was put comes back, bit for bit, for any choice of its rows."""

import numpy
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st

from support.equality import assert_identical
from support.tensors import every_dtype, jagged, noise

# `round_trip` empties its partition for each example.
seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

sizes = st.integers(0, 4)


def choices(count):
    return st.lists(st.integers(0, count - 1), min_size=1, max_size=6)


@st.composite
def tensors(draw, shapes):
    """With their axes stored in any order, and with gaps."""
    shape = draw(shapes)
    order, step = draw(st.permutations(range(len(shape)))), draw(st.integers(1, 2))
    stored = noise(*(shape[axis] for axis in order), step, dtype=draw(st.sampled_from(every_dtype())))
    return stored[..., -1].permute([order.index(axis) for axis in range(len(shape))])


@st.composite
def arrays(draw, min_dims=0):
    dtype = draw(numpy_st.scalar_dtypes() | numpy_st.array_dtypes(allow_subarrays=True))
    shape = draw(numpy_st.array_shapes(min_dims=min_dims, max_dims=3, max_side=3))
    length = dtype.itemsize * int(numpy.prod(shape))
    array = numpy.ndarray(shape, dtype, bytearray(noise(length, dtype=torch.uint8).numpy()))
    return array.T if draw(st.booleans()) else array


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.binary() | st.text(st.characters())
values = st.recursive(
    scalars | tensors(st.lists(sizes, max_size=3)) | arrays(),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@seeded
@given(column=tensors(st.builds(lambda rows, rest: [rows + 1, *rest], sizes, st.lists(sizes, max_size=3))))
def test_dense_tensors(round_trip, column):
    assert_identical(round_trip(column), column)


@seeded
@given(column=arrays(min_dims=1), data=st.data())
def test_arrays(round_trip, column, data):
    chosen = data.draw(choices(len(column)))
    assert_identical(round_trip(column, chosen), column[chosen])


@seeded
@given(shape=st.lists(sizes, min_size=1, max_size=3), lengths=st.lists(sizes, min_size=1, max_size=5), data=st.data())
def test_jagged_tensors(round_trip, shape, lengths, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    dtype = data.draw(st.sampled_from([torch.bool, torch.bfloat16, torch.int64, torch.complex128]))
    shapes = [[*shape[:axis], length, *shape[axis + 1 :]] for length in lengths]
    rows = [noise(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    chosen = data.draw(choices(len(rows)))
    assert_identical(round_trip(jagged(rows, axis), chosen), jagged([rows[row] for row in chosen], axis))


@seeded
@given(rows=st.lists(values, max_size=5))
def test_lists_of_anything(round_trip, rows):
    # Tensors alone would come back nested.
    rows = [*rows, None]
    assert_identical(round_trip(rows), rows)
