"""verl's own trainer on Headrace, with a tiny model. `benchmarks/verl_training.py` sees a real one learn."""

import re
import runpy
import sys

import pytest
import torch

import headrace
from examples import tiny_models
from peers.isolation import execute
from peers.suites import REPOSITORY
from peers.verl_trainer.runs import EXAMPLE, HELPERS, RUN_SECONDS_MAX, read_history, run_example, search_path

GROUP = 4
pytestmark = pytest.mark.timeout(2 * RUN_SECONDS_MAX + 60)


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    cache = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    tiny_models.publish(cache, " ".join(runpy.run_path(str(EXAMPLE / "task.py"))["PROMPTS"]), "policy")
    [model] = cache.glob("*/snapshots/*")
    settings = [
        *["data.train_batch_size=2", f"actor_rollout_ref.rollout.n={GROUP}", "actor_rollout_ref.actor.optim.lr=0.02"],
        f"reward.custom_reward_function.path={HELPERS / 'gated_reward.py'}",
    ]
    return lambda *arguments, **options: run_example("--model", model, *arguments, *settings, **options)


def test_the_sampler(tmp_path):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", str(HELPERS / "check_replay_buffer.py")]
    status = execute(command, str(tmp_path), tmp_path / "log", RUN_SECONDS_MAX, PYTHONPATH=search_path())
    assert status == 0, (tmp_path / "log").read_text()[-20000:]


def leave_closed_groups(data_dir):
    """As a killed job does. They have no tensors, so a job that takes one fails."""
    prompt = {"is_prompt": True, "status": "finished", "global_steps": 0}
    trajectory = {"status": "success", "seq_len": 1, "global_steps": 0}
    with headrace.serve("64MiB", data_dir=data_dir) as server, headrace.connect(server.address) as client:
        for partition in ("train", "val"):
            keys, tags = ["a", "b", "a_0_0", "b_0_0"], [prompt, prompt, trajectory, trajectory]
            client.partition(partition).put({"uid": ["a", "b", "a", "b"]}, keys=keys, tags=tags)


def test_a_synchronous_job_on_a_used_folder_has_the_batches_and_losses_of_transfer_queue(train, original, tmp_path):
    def history(side, package, *options):
        validation = ["trainer.val_before_train=true", "data.val_max_samples=2"]
        saving = ["trainer.save_freq=3", f"trainer.default_local_dir={tmp_path / side}"]
        output = train("--steps", 3, "--polling", *options, *validation, *saving, paths=[package])
        assert f"with {package}/transfer_queue" in output
        return read_history(tmp_path / side, 3)

    samples = tmp_path / "job" / "samples"
    leave_closed_groups(samples)
    ours = history("ours", REPOSITORY / "python", "--data-dir", samples.parent)
    assert ours == history("theirs", original)
    with headrace.serve("64MiB", data_dir=samples) as server, headrace.connect(server.address) as client:
        assert not client.partition("train").list()
    assert len({update["tensors"] for update in ours}) == 3
    assert all(update["grad_norm"] > 0 and update["on_policy_rows"] == 2 * GROUP for update in ours)


def test_an_asynchronous_job_that_is_killed_whole_resumes_and_trains_on_each_prompt_once(train, tmp_path):
    folder, resumed = tmp_path / "the job, (1)", tmp_path / "resumed"
    checkpoints = folder / "checkpoints"
    # Prompt 5 is under way in the checkpoint of step 2. Step 3 is lost in the kill, and step 4 waits for it.
    gates = f"[[5,'{checkpoints}/latest_checkpointed_iteration.txt'],[6,'{resumed}']]"
    arguments = [
        *["--asynchronous", "--steps", 5, "--data-dir", folder, "data.shuffle=false", "trainer.save_freq=2"],
        f"+reward.custom_reward_function.reward_kwargs.gates={gates}",
    ]

    train(*arguments, kill_at="step   3/5")
    saved = read_history(checkpoints, 2)
    resumed.touch()
    output = train(*arguments)

    assert re.findall(r"step +(\d)/5", output) == ["3", "4", "5"]
    history = read_history(checkpoints, 5)
    assert history[:2] == saved
    assert sorted(prompt for update in history for prompt in update["prompts"]) == sorted([*range(10)] * GROUP)
    # The new rollout server has got the checkpoint's weights, which are not the initial ones.
    assert all(update["grad_norm"] > 0 for update in saved)
    assert history[2]["on_policy_rows"] >= GROUP
