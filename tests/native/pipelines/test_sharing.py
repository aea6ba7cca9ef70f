"""Values that several rows have."""

import numpy
import pytest
import torch
from tensordict import TensorDict

import headrace
from support.deployments import MIB
from support.equality import assert_identical
from support.rows import contents, numbered, take_keys
from support.tensors import noise
from support.waiting import wait_until

KEYS = numbered(8)
IMAGE = noise(4, 256, 256)

REPEATED = {
    "one tensor": lambda: [IMAGE] * 8,
    "one transposed tensor": lambda: [IMAGE.mT] * 8,
    "views of one tensor": lambda: [IMAGE[:] for _ in KEYS],
    "expand": lambda: IMAGE.expand(8, *IMAGE.shape),
    "expand in a TensorDict": lambda: TensorDict({"x": IMAGE}).expand(8)["x"],
    "one array": lambda: [IMAGE.numpy()] * 8,
    "broadcast_to": lambda: numpy.broadcast_to(IMAGE.numpy(), (8, *IMAGE.shape)),
    "bytes": lambda: [bytes(MIB)] * 8,
    "text": lambda: ["é" * (MIB // 2)] * 8,
    "an object": lambda: [{"pixels": IMAGE}] * 8,
}


def rows_of(column):
    return [*column.unbind()] if isinstance(column, torch.Tensor) else [*column]


@pytest.mark.parametrize("name", REPEATED)
def test_a_repeated_value_is_written_kept_and_read_once(train, meter, name):
    column, written, read = REPEATED[name](), meter.moved("write"), meter.moved("read")
    train.put({"x": column}, KEYS)
    result = train.get(KEYS)["x"]
    assert_identical(rows_of(result), rows_of(column))
    assert isinstance(column, list) or (type(result), result.shape) == (type(column), column.shape)
    wait_until(lambda: meter.moved("read") >= read + MIB and meter.moved("write") >= written + MIB)
    assert max(meter.used(), meter.moved("write") - written, meter.moved("read") - read) < 1.05 * MIB


@pytest.mark.parametrize("name", ["one tensor", "expand", "one array", "broadcast_to", "an object"])
def test_each_row_of_a_result_is_its_own(train, name):
    train.put({"x": REPEATED[name]()}, KEYS)
    for column in (train.get(KEYS)["x"], train.take("task", ["x"], 8).data["x"]):
        rows = [row["pixels"] if isinstance(row, dict) else row for row in rows_of(column)]
        rows[0][:] = rows[5][:] = 0
        assert [bool((row != 0).any()) for row in rows] == [index not in (0, 5) for index in range(8)]


def test_repeats_of_several_values_in_any_order(train, meter):
    values = [noise(100_000, seed=seed) for seed in range(3)]
    column = [values[index] for index in (0, 1, 0, 2, 2, 1, 0, 2)]
    train.put({"x": column, "n": [*range(8)]}, KEYS)
    assert meter.used() < 1.3 * MIB
    assert_identical(rows_of(train.get(KEYS[::-1])["x"]), column[::-1])


def test_views_of_one_memory_keep_their_own_shapes_and_dtypes(train):
    column = [IMAGE, IMAGE.view(-1), IMAGE.view(torch.int32), IMAGE.numpy()]
    train.put({"x": column}, KEYS[:4])
    assert_identical(train.get(KEYS[:4])["x"], column)


def test_links_share_bytes_until_the_last_row_goes(client, train, meter):
    prompts = client.partition("prompts")
    prompts.put({"image": [IMAGE], "text": ["look"], "other": [1]}, ["p0"])
    train.link(KEYS[:4], ["image", "text"], to="p0", partition=prompts, tags={"n": 1}, groups=[7] * 4)
    train.link(KEYS[4:], ["image", "text"], to=KEYS[:4], tags=[{"n": 2}] * 4)
    assert train.list() == {key: {"n": 1 + index // 4} for index, key in enumerate(KEYS)}
    assert take_keys(train, 4, ["image"], group_size=4) == KEYS[:4]
    prompts.remove()
    train.put({"image": [torch.zeros(1)]}, KEYS[:1])
    train.clear(KEYS[1:3])
    read = meter.moved("read")
    result = train.get(KEYS[3:])
    assert_identical({**result, "image": rows_of(result["image"])}, {"image": [IMAGE] * 5, "text": ["look"] * 5})
    assert max(meter.used(), meter.moved("read") - read) < 1.05 * MIB
    train.clear(KEYS[3:7], fields=["image"])
    assert_identical(train.get(KEYS[7:])["image"][0], IMAGE)
    train.clear(KEYS[7:])
    wait_until(lambda: meter.used() < MIB / 2)


def test_a_link_has_the_value_as_it_was(train):
    train.put({"x": ["old a", "old b"]}, ["a", "b"])
    train.link(["c"], ["x"], to="a", partition="train")
    train.link(["a", "b"], ["x"], to=["b", "a"])
    train.link(["c"], ["x"], to="c")
    train.put({"x": ["new"]}, ["b"])
    assert train.get(["a", "b", "c"]) == {"x": ["old b", "new", "old a"]}


def test_a_link_serves_a_waiting_take_and_keeps_the_layout(train):
    train.put({"x": noise(1, 3)}, ["source"])
    train.put({"y": [1, 2]}, ["a", "b"])
    train.link(["a", "b"], ["x"], to="source")
    assert_identical(train.take("task", ["x", "y"], 2, timeout=0).data["x"], noise(1, 3).repeat(2, 1))


REFUSED = {
    "key": (headrace.NotFoundError, "absent", {"to": ["a", "absent"]}),
    "field": (headrace.NotFoundError, "absent", {"fields": ["x", "absent"]}),
    "unfinished field": (headrace.NotFoundError, "unfinished", {"fields": ["growing"]}),
    "partition": (headrace.NotFoundError, "nowhere", {"partition": "nowhere"}),
    "count": (headrace.InvalidInputError, "3", {"to": ["a"] * 3}),
    "no source": (headrace.InvalidInputError, "0", {"to": []}),
    "unordered": (headrace.InvalidInputError, "set", {"to": {"a", "b"}}),
    "to": (headrace.InvalidInputError, "`to`", {"to": None}),
    "lone field": (headrace.InvalidInputError, "fields", {"fields": "x"}),
    "repeated field": (headrace.InvalidInputError, "x", {"fields": ["x", "x"]}),
    "repeated key": (headrace.InvalidInputError, "new", {"keys": ["new", "new"]}),
    "partition's type": (headrace.InvalidInputError, "partition", {"partition": 3}),
    "tags": (headrace.InvalidInputError, "tags", {"tags": [{}]}),
}


def test_a_refused_link_changes_nothing(client, train):
    train.put({"x": [1, 2]}, ["a", "b"])
    train.append({"growing": ["text"]}, ["a"])
    before = contents(train)
    for error, cause, arguments in REFUSED.values():
        with pytest.raises(error, match=cause):
            train.link(**{"keys": ["new", "b"], "fields": ["x"], "to": "a", "tags": {"n": 1}, **arguments})
    train.seal()
    with pytest.raises(headrace.InvalidInputError, match="sealed"):
        train.link(["new"], ["x"], to="a")
    assert (contents(train), client.partitions()) == (before, ["train"])


def test_a_link_to_another_deployments_partition_is_refused(embed):
    (near, _), (far, _) = embed(MIB), embed(MIB)
    near.partition("prompts").put({"x": ["near"]}, ["p"])
    far.partition("prompts").put({"x": ["far"]}, ["p"])
    with pytest.raises(headrace.InvalidInputError, match="another deployment"):
        near.partition("train").link(["a"], ["x"], to="p", partition=far.partition("prompts"))


def test_shared_bytes_count_once_in_the_budget_and_in_a_checkpoint(embed, tmp_path):
    client, meter = embed(3 * MIB)
    train = client.partition("train")
    train.put({"x": [IMAGE] * 8}, KEYS, timeout=0)
    client.partition("other").link(KEYS, ["x"], to=KEYS, partition=train, timeout=0)
    client.save_checkpoint(tmp_path / "saved")
    assert (tmp_path / "saved").stat().st_size < 1.05 * MIB
    client.load_checkpoint(tmp_path / "saved")
    wait_until(lambda: meter.used() < 1.05 * MIB)
    train.remove()
    assert_identical(rows_of(client.partition("other").get(KEYS)["x"]), [IMAGE] * 8)
