"""Which version there is, and who gets which."""

import pickle

import pytest
import torch

import headrace
from support.waiting import PATIENCE, in_background, wait_until
from support.weights import MIB, is_stamped, read, stamped


def test_a_reader_loads_the_newest_and_then_only_newer_ones(policy):
    model = stamped(0)
    assert (policy.version(), policy.load_into(model, timeout=0)) == (None, None)
    for version in [-3, 0, 7]:
        policy.publish(stamped(version), version=version)
        assert (policy.version(), policy.load_into(model)) == (version, version)
        assert policy.load_into(model, newer_than=version, timeout=0.01) is None
        assert is_stamped(model, version)


def test_readers_wait_for_their_versions(policy):
    newer, exact = stamped(0), stamped(0)
    waits = [
        in_background(policy.load_into, newer, newer_than=2, timeout=PATIENCE),
        in_background(policy.load_into, exact, version=2, timeout=PATIENCE),
    ]
    for version in [1, 2, 3]:
        policy.publish(stamped(version), version)
    assert [wait.result(PATIENCE) for wait in waits] == [3, 2]
    assert is_stamped(newer, 3)
    assert is_stamped(exact, 2)


def test_versions_only_go_up_until_they_are_removed(policy):
    def unread():
        pytest.fail("it is refused before anything is copied")
        yield

    policy.publish(stamped(7), 7)
    for version in [7, 6]:
        with pytest.raises(headrace.InvalidInputError, match=r"newest, 7.*remove"):
            policy.publish(unread(), version)
    policy.remove()
    assert policy.version() is None
    policy.publish(stamped(3), 3)
    assert is_stamped(read(policy), 3)


@pytest.mark.parametrize("keep", [1, 2, 3])
def test_so_many_versions_are_kept(policy, meter, keep):
    for version in range(1, 6):
        policy.publish(stamped(version), version, keep=keep)
    assert all(is_stamped(read(policy, version=version), version) for version in range(6 - keep, 6))
    with pytest.raises(headrace.NotFoundError, match=f"no version {5 - keep}; those kept are 5"):
        read(policy, version=5 - keep)
    wait_until(lambda: meter.used() == keep * 4 * MIB)


def test_what_is_open_stays_whatever_is_published_or_removed(policy, meter):
    policy.publish(stamped(1), 1)
    with policy.open() as opened:
        for version in [2, 3, 4]:
            policy.publish(stamped(version), version)
        policy.remove()
        policy.publish(stamped(9), 1)
        tensors = dict(opened.items())
    assert is_stamped(tensors, 1)
    wait_until(lambda: meter.used() == 4 * MIB)
    with pytest.raises(headrace.InvalidInputError, match="version 1 is closed"):
        dict(opened.items())


def test_a_version_appears_with_its_last_part(policy):
    tensors = [*stamped(1).items()]
    for part in [2, 0]:
        policy.publish(tensors[part : part + 1], 1, part=part, parts=3, metadata={f"from {part}": part, "step": 1})
    assert policy.version() is None
    with pytest.raises(headrace.DeadlineError, match="version 1 lacks part 1 of its 3"):
        read(policy)
    with pytest.raises(headrace.InvalidInputError, match='another part has the tensors "t0"'):
        policy.publish(tensors[:2], 1, part=1, parts=3)
    with pytest.raises(headrace.InvalidInputError, match="begun with `parts=3`, not 2"):
        policy.publish(tensors[1::2], 1, part=1, parts=2)
    policy.publish(tensors[1::2], 1, part=1, parts=3)
    with policy.open() as opened:
        assert (opened.version, opened.names, len(opened)) == (1, ["t0", "t1", "t3", "t2"], 4)
        assert opened.metadata == {"from 0": 0, "from 2": 2, "step": 1}
        assert is_stamped(dict(opened.items()), 1)


def test_a_part_that_is_begun_again_no_longer_counts(policy):
    def second_attempt():
        policy_of_another.publish({"b": torch.tensor(2)}, 1, part=1, parts=2)
        assert policy_of_another.version() is None
        yield "a", torch.tensor(2)

    policy_of_another = pickle.loads(pickle.dumps(getattr(policy, "_target", policy)))
    policy.publish({"a": torch.tensor(1)}, 1, part=0, parts=2)
    policy.publish(second_attempt(), 1, part=0, parts=2)
    assert read(policy) == {"a": 2, "b": 2}


def test_a_removal_ends_a_publish_that_is_under_way(policy):
    def abandoned():
        yield "x", torch.tensor(100)
        same.remove()
        same.publish({"x": torch.tensor(50)}, 50)

    same = getattr(policy, "_target", policy)
    with pytest.raises(headrace.InvalidInputError, match="`remove` was called while version 100"):
        policy.publish(abandoned(), 100)
    assert read(policy) == {"x": 50}


def test_metadata_that_is_too_long_together_is_refused(policy):
    policy.publish({"a": torch.ones(1)}, 1, parts=2, metadata={"a": "x" * 600_000})
    with pytest.raises(headrace.InvalidInputError, match="the parts' metadata together"):
        policy.publish({"b": torch.ones(1), "b._extra_state": None}, 1, part=1, parts=2, metadata={"b": "x" * 600_000})


def test_a_whole_version_ends_older_ones_that_lack_parts(policy, meter):
    policy.publish(stamped(1), 1, parts=2)
    policy.publish(stamped(2), 2)
    wait_until(lambda: meter.used() == 4 * MIB)


def test_an_iterator_that_raises_leaves_nothing(policy, meter):
    def failing():
        yield from stamped(1, 8).items()
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError) as kept:
        policy.publish(failing(), 1)
    wait_until(meter.is_empty)
    assert (kept.type, policy.version()) == (ZeroDivisionError, None)


def test_readers_never_see_a_mix_while_versions_come_and_go(policy):
    def follow():
        model, version = stamped(0, 1), 0
        while version < 40:
            version = policy.load_into(model, newer_than=version, timeout=PATIENCE)
            assert is_stamped(model, version)

    readers = [in_background(follow) for _ in range(3)]
    for version in range(1, 41):
        policy.publish(stamped(version, 1), version, keep=1)
    for reader in readers:
        reader.result(PATIENCE)


def test_names_of_models_are_apart_from_each_other_and_from_partitions(embed):
    _, client, _ = embed(16 * MIB)
    client.weights("a").publish({"x": torch.tensor(1)}, 5)
    client.partition("a").put({"x": [2]}, ["k"])
    client.partition("a").remove()
    assert (client.weights("a").version(), client.weights("b").version(), client.partitions()) == (5, None, [])


ONE = {"x": torch.ones(1)}


@pytest.mark.parametrize(
    ("tensors", "options", "cause"),
    [
        (ONE, {"version": 1.5}, "`version` must be a 64-bit integer"),
        (ONE, {"version": True}, "`version` must be a 64-bit integer"),
        (ONE, {"part": 2, "parts": 2}, "`part` must be less than `parts`"),
        (ONE, {"parts": 0}, "`parts` must be from 1"),
        (ONE, {"keep": 0}, "`keep` must be more than 0"),
        (ONE, {"metadata": [1]}, "dict"),
        ({}, {}, "no tensors"),
        (torch.ones(2, 2), {}, "must be a dict of tensors.*not Tensor"),
        ([torch.ones(2)], {}, "pairs, not Tensor"),
        ([("x", torch.ones(1))] * 2, {}, "'x' is repeated"),
        ({1: torch.ones(1)}, {}, "name must be a string"),
        ({"\ud800": torch.ones(1)}, {}, "not valid Unicode"),
        ({"x" * 2000: torch.ones(1)}, {}, "the limit is 1024"),
        ({"x": [1.0]}, {}, "'x' must be a tensor, not list"),
        ({"x": torch.ones(1, device="meta")}, {}, "'x' must be a dense tensor"),
        ({"x": torch.ones(1).to_sparse()}, {}, "'x' must be a dense tensor"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(embed, tensors, options, cause):
    policy = embed(MIB)[1].weights("policy")
    with pytest.raises(headrace.InvalidInputError, match=cause):
        policy.publish(tensors, **{"version": 1, **options})
    assert policy.version() is None


def test_bad_wishes_are_named(policy):
    policy.publish(ONE, 1)
    for options, cause in [({"version": 1, "newer_than": 0}, "not both"), ({"names": "x"}, "list of strings")]:
        with pytest.raises(headrace.InvalidInputError, match=cause):
            read(policy, **options)
    with pytest.raises(headrace.NotFoundError, match="lacks 'y', 'z'"):
        read(policy, names=["z", "x", "y"])
    with pytest.raises(headrace.InvalidInputError, match="module or a dict"):
        policy.load_into([torch.ones(1)], newer_than=1)
