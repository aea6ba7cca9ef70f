"""verl's own trainer on Headrace. `benchmarks/verl_training.py` compares it with TransferQueue, and sees it learn."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import torch

from examples import tiny_models
from peers.isolation import execute
from peers.verl_trainer.runs import EXAMPLE, RUN_SECONDS_MAX, read_history, run_example, search_path

HELPERS = Path(__file__).with_name("verl_trainer")
pytestmark = pytest.mark.timeout(2 * RUN_SECONDS_MAX + 60)


def test_the_sampler(tmp_path):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", str(HELPERS / "check_replay_buffer.py")]
    status = execute(command, str(tmp_path), tmp_path / "log", RUN_SECONDS_MAX, PYTHONPATH=search_path())
    assert status == 0, (tmp_path / "log").read_text()[-20000:]


def test_an_asynchronous_job_that_is_killed_whole_resumes_and_trains_on_each_prompt_once(tmp_path):
    torch.manual_seed(0)
    tiny_models.publish(tmp_path, " ".join(runpy.run_path(str(EXAMPLE / "task.py"))["PROMPTS"]), "policy")
    [model] = tmp_path.glob("models--policy/snapshots/*")
    folder, resumed, group = tmp_path / "the job, (1)", tmp_path / "resumed", 3
    checkpoints = folder / "checkpoints"
    # With 2 prompts a step, prompt 5 is under way in the checkpoint of step 2. Step 3 is then lost, and step 4 waits.
    gates = f"[[5,'{checkpoints}/latest_checkpointed_iteration.txt'],[6,'{resumed}']]"
    arguments = [
        *["--asynchronous", "--steps", 5, "--model", model, "--data-dir", folder],
        *["data.train_batch_size=2", "data.shuffle=false", f"actor_rollout_ref.rollout.n={group}"],
        *["trainer.save_freq=2", "actor_rollout_ref.actor.optim.lr=0.02"],
        f"reward.custom_reward_function.path={HELPERS / 'gated_reward.py'}",
        f"+reward.custom_reward_function.reward_kwargs.gates={gates}",
    ]

    run_example(*arguments, kill_at="step   3/5")
    saved = read_history(checkpoints, 2)
    resumed.touch()
    output = run_example(*arguments)

    assert re.findall(r"step +(\d)/5", output) == ["3", "4", "5"]
    history = read_history(checkpoints, 5)
    assert history[:2] == saved
    assert sorted(prompt for update in history for prompt in update["prompts"]) == sorted([*range(10)] * group)
    # The new rollout server has got the checkpoint's weights, which are not the initial ones.
    assert all(update["grad_norm"] > 0 for update in saved)
    assert history[2]["on_policy_rows"] >= group
