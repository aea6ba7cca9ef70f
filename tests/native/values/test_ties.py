"""Tensors and arrays that share storage inside one object."""

import base64
import copy
import pickle
import random
import zlib

import numpy
import pytest
import torch

from headrace._codec import dump_cell, load_bundle
from support.equality import assert_identical
from support.tensors import every_dtype, noise


def stored_bytes(value):
    return sum(map(len, dump_cell(value)[1]))


def storage_of(tensor):
    return tensor.untyped_storage().data_ptr()


def tied_model():
    model = torch.nn.Sequential(torch.nn.Embedding(500, 64), torch.nn.Linear(64, 500, bias=False))
    model[1].weight = model[0].weight
    return model


@pytest.mark.parametrize("keep_vars", [False, True])
def test_tied_weights_are_stored_once_and_come_back_tied(round_trip, keep_vars):
    state = tied_model().state_dict(keep_vars=keep_vars)
    [result] = round_trip([state])
    assert_identical(result, state)
    assert result["0.weight"].is_set_to(result["1.weight"])
    assert stored_bytes(state) < 1.02 * state["0.weight"].nbytes
    copied = copy.deepcopy(result)
    assert copied["0.weight"].is_set_to(copied["1.weight"])
    assert stored_bytes(result) == stored_bytes(state)


def test_parameters_that_view_a_flat_buffer_train_through_it(round_trip):
    flat = torch.zeros(12)
    [(flat, weight, bias)] = round_trip([(flat, *map(torch.nn.Parameter, (flat[:9].view(3, 3), flat[9:])))])
    (weight.sum() + 2 * bias.sum()).backward()
    torch.optim.SGD([weight, bias], lr=1).step()
    assert flat.tolist() == [-1] * 9 + [-2] * 3


# Each gives views of a matrix of 400 by 500, and how many of its elements need be stored.
VIEWS = {
    "the same view twice": (lambda m: [m[3], m[3]], 500),
    "a transpose": (lambda m: [m.T, m], 200_000),
    "overlapping": (lambda m: [m[2:6], m[4:9]], 3500),
    "one inside another": (lambda m: [m[5, 7:9], m[4:7]], 1500),
    "neighbours": (lambda m: [m[1], m[0], m[2]], 1500),
    "far apart": (lambda m: [m[0], m[-1]], 1000),
    "the same column twice": (lambda m: [m[:, 7], m[:, 7]], 400),
    "columns far apart": (lambda m: [m[:, 0], m[:, 499], m[:, :2]], 1200),
    "overlapping blocks": (lambda m: [m[:200, 1:3], m[100:300, :2].T], 900),
    "interleaved": (lambda m: [m[0, ::2], m[0, 1::2]], 500),
    "fused projections": (lambda m: [m[:, :100], m[:, 100:300], m[:, 300:]], 200_000),
    "a row and a column of a corner": (lambda m: [m[0], m[:3, 0]], 1001),
}


def makers():
    return {
        "torch": lambda: torch.arange(200_000).view(400, 500),
        "numpy": lambda: numpy.arange(200_000).reshape(400, 500),
    }


@pytest.mark.parametrize("library", makers())
@pytest.mark.parametrize("name", VIEWS)
def test_views_take_the_room_of_what_they_cover_and_see_each_others_changes(round_trip, library, name):
    cut, elements = VIEWS[name]
    views = cut(makers()[library]())
    assert stored_bytes(views) < 8 * elements + 1024
    [result] = round_trip([views])
    for changed in range(len(views)):
        assert_identical(result, views)
        views[changed] += 1_000_000
        result[changed] += 1_000_000
    assert_identical(result, views)
    assert library == "numpy" or len(set(map(storage_of, result))) == 1


def test_views_that_cross_a_large_storage_do_not_drag_it_along(round_trip):
    matrix = noise(1000, 1000)
    views = [matrix[0], matrix[:, 0], matrix[:, 0]]
    assert stored_bytes(views) < 10_000
    [result] = round_trip([views])
    assert_identical(result, views)
    assert result[1].is_set_to(result[2])


def test_a_view_that_meets_no_other_comes_back_contiguous(round_trip):
    base = noise(4, 3, 5)
    [result] = round_trip([[base[0].T, base[2, :1].expand(4, 5)]])
    assert [view.is_contiguous() for view in result] == [True, True]


def test_views_of_every_dtype_share_one_storage(round_trip):
    base = noise(256, dtype=torch.uint8) % 2
    views = [base[3:], *(base[16:80].view(dtype) for dtype in every_dtype())]
    [result] = round_trip([views])
    assert_identical(result, views)
    assert {view.data_ptr() - result[0].data_ptr() for view in result[1:]} == {13}


def test_odd_views_and_other_buffers_beside_tied_ones(round_trip):
    numbers, records = noise(6, dtype=torch.complex64), numpy.array([(1, 2.5)] * 5, dtype="i1,f8")
    value = [
        *(numbers, numbers.conj(), numbers.conj().imag, numbers.real, numbers[2], numbers[3:3], numbers.expand(2, 6)),
        *(noise(3), records[1:], records["f1"][::-1], numpy.broadcast_to(records, (2, 5))),
        numpy.lib.stride_tricks.sliding_window_view(records["f0"], 2),
    ]
    [(result, raw)] = round_trip([(value, pickle.PickleBuffer(b"raw"))])
    assert_identical(result, value)
    assert bytes(raw) == b"raw"
    result[3][2], result[9][0] = 7, 8
    assert (result[4].real, result[8][-1]["f1"]) == (7, 8)


def test_rows_and_results_are_not_tied_to_each_other(round_trip, partition):
    state = tied_model().state_dict()
    first, second = round_trip([state, state])
    first["0.weight"].zero_()
    assert not first["1.weight"].any()
    assert_identical([second, *partition.get(["k0"])["x"]], [state, state])


def test_a_freed_storage_is_refused(round_trip):
    base = torch.ones(100)
    views = [base[:60], base[40:]]
    base.untyped_storage().resize_(8)
    with pytest.raises(ValueError, match="storage has been freed"):
        round_trip([views])


# As it was first written. It is never made again.
STORED = (
    "eNqlTrFOwzAUfLGTFCQGJuATOkUCoU58Ad66V5VJrNolSpCTDmwsgcUbr8rEzlcSbMdLI1ja83B3T893L4ERu8DfgS8Cp4HP4G+8JfttkOZGCl5o"
    "notsndeFyLMXlT+XqtqgOS9rXqxbJQr8xPkK5wzsSxl5xw/0mrDUa9Ihi5zvnItY/PgzDIMzordocYnZYf9XkDbVXE9PaEXV1LpBM9PiaadK19+b"
    "RFXt7cKWMepKlyhpL2NGx3u89TuLe3tC50fmahrNteavDUriEumDukNGx115ORmIDP5FBAQoxJDAcXD/j8cMTsMv+rdptg=="
)


def test_a_stored_bundle_with_ties_still_opens():
    matrix, array = torch.arange(6, dtype=torch.int16).view(2, 3), numpy.arange(3, dtype="<i2")
    result = load_bundle(bytearray(zlib.decompress(base64.b64decode(STORED))))
    assert_identical(result, [matrix, matrix.T, torch.tensor([7]), array, array[::-1]])
    assert result[0].is_set_to(result[1].T)
    assert numpy.shares_memory(result[3], result[4])


def random_view(base, choices, can_reverse):
    cuts = []
    for size in base.shape:
        start = choices.randrange(size)
        step = choices.choice([1, 1, 2, 3])
        cuts.append(slice(start, choices.randint(start + 1, size), step) if choices.random() < 0.8 else start)
    view = base[(*cuts, None)]
    view = view[::-1] if can_reverse and choices.random() < 0.3 else view
    return view.swapaxes(0, choices.randrange(view.ndim))


@pytest.mark.parametrize("library", [torch, numpy], ids=["torch", "numpy"])
def test_any_views_of_a_small_storage_keep_their_values_and_their_ties(library):
    choices = random.Random(1)
    for _ in range(400):
        base = library.arange(730)[choices.randrange(10) :][:720]
        shapes = choices.sample([(720,), (24, 30), (8, 9, 10), (6, 120)], choices.choice([1, 1, 2]))
        views = [
            random_view(base.reshape(choices.choice(shapes)), choices, library is numpy)
            for _ in range(choices.randint(2, 5))
        ]
        result = load_bundle(bytearray(b"".join(dump_cell(views)[1])))
        for view, returned in zip(views, result, strict=True):
            assert [it.tolist() for it in result] == [it.tolist() for it in views]
            view += 1000
            returned += 1000
        assert [it.tolist() for it in result] == [it.tolist() for it in views]
