"""Rollout: play turn after turn and append each, so that any worker can go on where another has stopped."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import game
import torch
from policy import Policy
from settings import BATCH_ROWS, LEASE_SECONDS, MAX_TURNS, SEED

import headrace

Rollouts = dict[int, list[int]]  # the tokens so far of those that are not over, by their position in the batch


class Worker:
    def __init__(self, database: Path, name: str) -> None:
        self.database, self.name, self.policy = database, name, Policy()
        self.version = 0  # the number of updates that the weights have had

    def load_newest(self, weights: headrace.Weights) -> None:
        self.version = weights.load_into(self.policy.blocks, newer_than=self.version, timeout=0) or self.version

    def pick_up(self, train: headrace.Partition, batch: headrace.Batch) -> Rollouts:
        rollouts: Rollouts = {row: [] for row, tag in enumerate(batch.tags) if not tag["turns"]}
        for row, (key, tag) in enumerate(zip(batch.keys, batch.tags, strict=True)):
            if tag["turns"]:
                with suppress(headrace.NotFoundError):  # it has just been cleared as stale
                    rollouts[row] = train.get([key], ["ids"], unfinished=True)["ids"][0].tolist()
                    print(f"{self.name} picks up rollout {key} after turn {tag['turns']}", flush=True)
        return rollouts

    def play_turn(self, batch: headrace.Batch, rollouts: Rollouts) -> Rollouts:
        """Add an action and the tool's reply to each rollout, and return those that go on."""
        tokenizer, prompts = self.policy.tokenizer, [batch["prompt"][row] for row in rollouts]
        so_far = [torch.tensor(ids, dtype=torch.long) for ids in rollouts.values()]
        actions, log_probs = self.policy.sample_turn(prompts, so_far)
        going_on: Rollouts = {}
        for row, action, action_log_probs in zip(rollouts, actions.tolist(), log_probs, strict=True):
            tag = batch.tags[row]
            tag.update(turns=tag["turns"] + 1, version=min(tag["version"], self.version))
            reply = game.reply(self.database, tag["question"], tokenizer.decode(action))
            ids = action + tokenizer.encode(reply)
            turn = {
                "ids": [torch.tensor(ids)],
                "is_sampled": [torch.arange(len(ids)) < len(action)],  # the tool's tokens are not trained on
                "log_probs": [action_log_probs],
                "text": [tokenizer.decode(ids)],
            }
            is_over = not reply or tag["turns"] == MAX_TURNS
            with suppress(headrace.NotFoundError):  # it has been cleared as stale
                # One step, so a kill never leaves half a turn, or a finished rollout that is offered again.
                batch.append(turn, rows=[row], tags=tag, finish=is_over, acknowledge=is_over)
                if not is_over:
                    going_on[row] = rollouts[row] + ids
        return going_on


def run(address: str, database: Path, number: int, killed_after_turns: int | None) -> None:
    worker, turns = Worker(database, f"worker {number}"), 0
    torch.manual_seed(SEED + number)

    with headrace.connect(address) as client:
        train, weights = client.partition("train"), client.weights("policy")
        for batch in train.stream("rollout", ["prompt"], rows=BATCH_ROWS, min_rows=1, lease=LEASE_SECONDS):
            worker.load_newest(weights)
            rollouts = worker.pick_up(train, batch)
            try:
                while rollouts:
                    batch.renew()
                    rollouts, turns = worker.play_turn(batch, rollouts), turns + 1
                    if rollouts and killed_after_turns and turns >= killed_after_turns:
                        print(f"{worker.name} is killed in the middle of {len(rollouts)} rollouts", flush=True)
                        os.kill(os.getpid(), signal.SIGKILL)  # as a preemption would
            except headrace.DeadlineError:
                batch.release()  # a turn outlasted the lease, so the rollouts have been offered again
