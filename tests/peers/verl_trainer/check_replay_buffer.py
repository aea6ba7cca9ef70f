"""`test_verl.py` runs this, in a process that can import verl."""

import copy
import random
import subprocess
import sys
import threading

import pytest
from omegaconf import OmegaConf
from verl.trainer.main_ppo import TaskRunnerV1

import headrace
import headrace.verl
import transfer_queue as tq
from peers.verl_trainer.buffers import ASYNCHRONOUS, SAMPLER, build_buffer, configure, set_status, submit, write_session
from support.waiting import PATIENCE, in_background, wait_until

BATCH, STEPS, SESSIONS = 3, 12, 3
DAPO = {"algorithm.filter_groups.enable": True}
STALE = {**ASYNCHRONOUS, "trainer.v1.sampler.max_off_policy_threshold": 2}
# Each with a kind of eviction that it must come to, or the comparison would say little.
MODES = {
    "sync": ({}, None),
    "sync with DAPO": (DAPO, "filter_groups/discarded_surplus_samples"),
    "sync with refills": ({"trainer.v1.sampler.sync_refill_failed_groups": True}, "rollout_failure/evicted_samples"),
    "async, dropping": (STALE, "off_policy/evicted_samples"),
    "async, waiting": (
        {**STALE, "trainer.v1.sampler.max_off_policy_strategy": "wait"},
        "rollout_failure/evicted_samples",
    ),
    "async with DAPO": ({**ASYNCHRONOUS, **DAPO}, "filter_groups/evicted_samples"),
}
VIEW = ["partitions", "prompt_global_steps", "pending_keys", "running_keys", "finished_keys", "failure_keys"]


@pytest.fixture(autouse=True)
def store(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    tq.init({"backend": {"SimpleStorage": {"memory": "64MiB"}}})
    yield
    tq.close()


def listing(partition):
    return tq.kv_list(partition).get(partition, {})


class Job:
    """Rollout moves on only while the buffer waits, so equal choices give equal records."""

    def __init__(self, settings, seed):
        self.choose, self.record, self.step, self.submitted = random.Random(seed), [], 0, 0
        self.buffer = buffer = build_buffer({**settings, "data.train_batch_size": BATCH}, self.add_prompts)
        wait, select = buffer._wait_for_next_poll, buffer._select_prompt_uids
        buffer.poll_interval = 0
        buffer._wait_for_next_poll = lambda partition, since: (self.roll_out(partition), wait(partition, since))[1]
        # verl leaves the choice among equally old groups to the order of a set.
        buffer._select_prompt_uids = lambda partition, uids, count: select(partition, sorted(uids), count)

    def add_prompts(self, count, partition="train"):
        self.record.append(("added", count))
        submit([f"p{self.submitted + number}" for number in range(count)], self.step, partition)
        self.submitted += count

    def roll_out(self, partition):
        self.record.append(("saw", copy.deepcopy({name: getattr(self.buffer, name)[partition] for name in VIEW})))
        rows = listing(partition)
        for uid in self.choose.sample(sorted(rows), len(rows)):
            sessions = len({key.split("_")[1] for key in rows if key.startswith(f"{uid}_")})
            if self.choose.random() < 0.5:
                continue
            if rows[uid]["status"] == "pending":
                set_status(uid, "running", partition)
            elif rows[uid]["status"] != "running":
                continue
            elif self.choose.random() < 0.1:
                set_status(uid, "failure", partition)
            elif sessions == SESSIONS:
                set_status(uid, "finished", partition)
            else:
                write_session(uid, sessions, [self.choose.randrange(2)] * self.choose.randint(1, 3), partition)

    def sample(self, partition):
        self.add_prompts(BATCH, partition)
        batch, metrics = self.buffer.sample(self.step, partition, BATCH)
        self.record.append(("sampled", batch, len(batch), metrics))
        if batch.keys:
            tq.kv_clear(batch.keys, partition)
        self.record.append(("left", listing(partition)))

    def run(self, checkpoint):
        is_asynchronous = self.buffer.trainer_mode != "sync"
        if is_asynchronous:
            self.add_prompts(BATCH)
        for self.step in range(1, STEPS + 1):
            self.sample("train")
            if is_asynchronous:
                self.record.append(("count", self.buffer.get_sampleable_count(self.step, "train")))
            if self.step % 5 == 0:
                self.sample("val")
            if self.step == 4:
                tq.save_checkpoint(checkpoint)
            if self.step == 7:
                tq.load_checkpoint(checkpoint)
        for partition in ("train", "val"):
            tq.get_client().clear_partition(partition)
        return self.record


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("mode", MODES)
def test_it_makes_the_choices_of_verls_own_buffer(mode, seed, tmp_path):
    settings, eviction = MODES[mode]
    theirs, ours = (Job({**settings, **sampler}, seed).run(tmp_path / "saved") for sampler in ({}, SAMPLER))
    assert ours == theirs
    metrics = {name for entry in ours if entry[0] == "sampled" for name in entry[3]}
    assert f"training/{eviction}" in metrics if eviction else not metrics


@pytest.mark.parametrize("status", ["finished", "failure"])
@pytest.mark.parametrize(("mode", "partition"), [({}, "train"), (ASYNCHRONOUS, "val")])
def test_closing_a_group_ends_the_wait_and_nothing_is_listed(mode, partition, status, monkeypatch):
    buffer, is_waiting, changes = build_buffer({**mode, **SAMPLER}), threading.Event(), tq.kv_changes
    buffer.poll_interval = 2 * PATIENCE

    def noting_waits(*arguments, **options):
        if options.get("timeout"):
            is_waiting.set()
        return changes(*arguments, **options)

    monkeypatch.delattr(tq, "kv_list")
    monkeypatch.setattr(tq, "kv_changes", noting_waits)
    submit(["a"], 1, partition)
    sampling = in_background(buffer.sample, 1, partition, 1)
    assert is_waiting.wait(PATIENCE)
    keys = write_session("a", 0, [1, 1], partition) + write_session("a", 1, [0], partition)
    set_status("a", status, partition)
    assert sampling.result(PATIENCE)[0].keys == keys
    assert buffer.poll_interval == 2 * PATIENCE


def trainers_block(**storage):
    """What verl's trainer gives `init`."""
    settings = {"enable": True, "backend.SimpleStorage": {"memory": "64MiB", **storage}}
    return configure({f"transfer_queue.{name}": value for name, value in settings.items()}).transfer_queue


def leave_groups(partition):
    submit(["closed", "open"], 0, partition)
    write_session("closed", 0, [1], partition)
    write_session("open", 0, [1], partition)
    set_status("closed", "finished", partition)


@pytest.mark.parametrize("mode", [{}, ASYNCHRONOUS, SAMPLER])
def test_a_new_job_gets_nothing_of_the_last_ones_and_other_programs_get_all(mode, tmp_path):
    def start_job(conf):
        tq.close()
        tq.init(conf)

    block = trainers_block(data_dir=str(tmp_path))
    plain = OmegaConf.to_container(block)
    start_job(plain)
    for partition in ("train", "val", "other"):
        leave_groups(partition)
        tq.kv_put("foreign_0_0", partition, tag={"status": "success", "seq_len": 1})
    left = tq.kv_list()
    unused = configure({"transfer_queue": {**plain, "enable": False}}).transfer_queue
    for conf in (unused, OmegaConf.create(plain), OmegaConf.create({"queue": plain, "trainer": {}}).queue):
        start_job(conf)
        assert tq.kv_list() == left
    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(sys.modules, "verl.trainer.ppo.v1")
        start_job(block)
        assert tq.kv_list() == left

    start_job(plain if mode is SAMPLER else block)
    buffer = build_buffer(mode)
    assert [*listing("train")] == [*listing("val")] == ["foreign_0_0"]
    assert listing("other") == left["other"]
    submit(["new"], 1)
    keys = write_session("new", 0, [1])
    set_status("new", "finished")
    tq.init(block)
    assert buffer.sample(1, "train", 1)[0].keys == keys


def test_a_job_is_refused_until_the_one_that_has_the_deployment_is_dead(monkeypatch):
    def is_admitted():
        try:
            return tq.init(block)
        except headrace.InvalidInputError:
            return False

    tq.close()
    block, refusal = trainers_block(), "this one is in use.*End the other job"
    command = [sys.executable, "-c", "import transfer_queue as tq; tq.init({}); print(flush=True); input()"]
    with headrace.serve("64MiB") as server:
        monkeypatch.setenv("HEADRACE_ADDRESS", server.address)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
            assert first.stdout.readline() == b"\n"
            # The first job may still be loading its model.
            with pytest.raises(headrace.InvalidInputError, match=refusal):
                TaskRunnerV1.__ray_actor_class__().run(configure({}))
            leave_groups("train")
            rows = listing("train")
            for start in (lambda: tq.init(block), lambda: build_buffer(SAMPLER)):
                with pytest.raises(headrace.InvalidInputError, match=refusal):
                    start()
                assert listing("train") == rows
            first.kill()
        tq.close()
        wait_until(is_admitted)
        assert listing("train") == {}
        tq.close()


def test_an_unknown_status_is_an_error_until_it_is_mended():
    buffer = build_buffer(SAMPLER)
    submit(["a"], 1)
    keys = write_session("a", 0, [1])
    set_status("a", "done")
    for _ in range(2):
        with pytest.raises(ValueError, match="prompt 'a' has the status 'done'"):
            buffer.sample(1, "train", 1)
    set_status("a", "finished")
    assert buffer.sample(1, "train", 1)[0].keys == keys


def test_it_says_what_it_needs(monkeypatch):
    with pytest.raises(headrace.InvalidInputError, match="must be a method of verl's trainer"):
        headrace.verl.replay_buffer(refill_fn=print)
    monkeypatch.delattr(tq, "kv_changes")
    with pytest.raises(headrace.InvalidInputError, match="needs Headrace's transfer_queue"):
        build_buffer(SAMPLER)
