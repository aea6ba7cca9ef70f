"""Saves to one folder where locks do nothing, stopped or overtaken at each of their steps."""

import contextlib
import fcntl
import itertools
import json
import os
import shutil
import stat

import pytest

import headrace
import transfer_queue as tq

# Each moves a folder, or ends the emptying of one.
STEPS = ["rename", "rmdir"]


class Died(BaseException):
    pass


@pytest.fixture
def folder(client, tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    return tmp_path / "step"


def save(folder, name):
    tq.kv_put("key", "train", {"x": name})
    tq.save_checkpoint(folder, metadata={"name": name})


def load(folder):
    """The name of the save, which the rows and the metadata must agree on."""
    tq.kv_put("key", "train", {"x": "unsaved"})
    tq.load_checkpoint(folder)
    name = json.loads((folder / "metadata.json").read_text())["user_metadata"]["name"]
    assert tq.kv_batch_get("key", "train")["x"][0] == name
    return name


@contextlib.contextmanager
def before_each_step(hook):
    """Calls `hook` with the step's number. The steps that the hook itself takes are not counted."""
    numbers, is_inside = itertools.count(), False

    def hooked(step):
        def call(*arguments, **options):
            nonlocal is_inside
            if not is_inside:
                is_inside = True
                try:
                    hook(next(numbers))
                finally:
                    is_inside = False
            return step(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in STEPS:
            patch.setattr(os, name, hooked(getattr(os, name)))
        yield


def save_and_die(folder, name, step):
    """Whether it got to the end first. A dead save takes no more steps, so it cleans nothing up."""

    def die(number):
        if number >= step:
            raise Died

    with contextlib.suppress(Died), before_each_step(die):
        save(folder, name)
        return True
    return False


def test_saves_that_die_at_any_step_leave_a_checkpoint_and_no_pile(folder):
    save(folder, "first")
    latest = "first"
    for step in itertools.count():
        has_ended = save_and_die(folder, f"save {step}", step)
        before, latest = latest, load(folder)
        assert latest in (before, f"save {step}")
        assert len(list(folder.parent.rglob("checkpoint.headrace"))) <= 4
        if has_ended:
            break
    assert (latest, os.listdir(folder.parent)) == (f"save {step}", [folder.name])


def test_a_rival_that_comes_and_dies_at_any_step_never_mixes_or_loses_the_checkpoint(folder):
    def race(own_step, rivals_step):
        """Who has ended well; `None` for a rival that never started."""
        has_ended = {"own": False, "rival": None}

        def intrude(number):
            if number == own_step:
                has_ended["rival"] = save_and_die(folder, "rival", rivals_step)
                tq.kv_put("key", "train", {"x": "own"})

        try:
            with before_each_step(intrude):
                save(folder, "own")
            has_ended["own"] = True
        except headrace.InvalidInputError as error:
            if "another save" not in str(error):
                raise
        return has_ended

    for own_step in itertools.count():
        for rivals_step in itertools.count():
            shutil.rmtree(folder.parent)
            save(folder, "previous")
            has_ended = race(own_step, rivals_step)
            assert load(folder) in ["own", "rival"] + ["previous"] * (not any(has_ended.values()))
            save(folder, "next")
            assert os.listdir(folder.parent) == [folder.name]
            if has_ended["rival"] is not False:
                break
        if has_ended["rival"] is None:
            break
    assert own_step > 5


def test_a_draft_that_a_rival_discarded_is_not_published_in_part(client, folder, monkeypatch):
    save_storage = client.save_storage_checkpoint

    def in_two_parts(draft):
        monkeypatch.setattr(client, "save_storage_checkpoint", save_storage)
        save_storage(draft)
        save(folder, "rival")
        os.makedirs(f"{draft}/second part")

    monkeypatch.setattr(client, "save_storage_checkpoint", in_two_parts)
    with pytest.raises(headrace.InvalidInputError, match="another save"):
        save(folder, "own")
    assert (load(folder), os.listdir(folder.parent)) == ("rival", [folder.name])


def test_a_checkpoints_folder_is_for_its_owner_only(folder):
    save(folder, "private")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
