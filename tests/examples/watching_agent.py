"""Runs the agent example with a tiny model, and logs what its stages do.

    watching_agent.py FOLDER QUESTIONS CLEARED_IN_PLAY GRADED_LATE

The example is unchanged, but its processes are forked, so that torch is imported only once, and some are held up, so
that every run meets every case. Each event is a line of JSON in `FOLDER/events`.
"""

import json
import multiprocessing
import os
import runpy
import sys
from pathlib import Path

import psutil
import tiny_models
import torch

import headrace
from support.processes import run_command
from support.waiting import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "agent"
forking = multiprocessing.get_context("fork")


def wrap(owner, name):
    """The decorated function takes the call's place, and gets the original as its first argument."""
    original = getattr(owner, name)
    return lambda wrapper: setattr(owner, name, lambda *given, **options: wrapper(original, *given, **options))


def train():
    return headrace.connect(os.environ["HEADRACE_ADDRESS"]).partition("train")


def status():
    return json.loads(run_command("status", "--json").stdout)


def status_once_freed(kept_bytes):
    """Units free space in the background."""

    def settled():
        report = status()
        return all(unit["error"] is None and unit["used_bytes"] <= kept_bytes for unit in report["units"]) and report

    return wait_until(settled)


def watch(log, cleared_in_play, graded_late):
    import game
    import rollout
    import settings
    import update

    first_worker, late_calls = forking.Value("i", 0), forking.Semaphore(1)

    def note(event, **facts):
        os.write(log, json.dumps({"event": event, **facts}, default=lambda it: it.tolist()).encode() + b"\n")

    @wrap(headrace, "serve")
    def _(serve, **options):
        server = serve(**options)
        os.environ["HEADRACE_ADDRESS"] = server.address
        return server

    @wrap(headrace.Server, "close")
    def _(close, server):
        with headrace.connect(server.address) as client, client.weights("policy").open(timeout=0) as newest:
            weights_bytes = sum(tensor.nbytes for _, tensor in newest.items())
            note("ended", weights_bytes=weights_bytes, **status_once_freed(weights_bytes))
        close(server)

    @wrap(headrace.Partition, "link")
    def _(link, rows, *arguments, **options):
        link(rows, *arguments, **options)
        note("linked", rows=rows.count())

    # The first worker starts on a full partition, and the second once the first is dead.
    @wrap(rollout, "run")
    def _(run, address, database, number, killed_after_turns):
        if killed_after_turns:
            first_worker.value, rows = os.getpid(), train()
            wait_until(lambda: rows.count() >= settings.ROW_LIMIT)
            note("full", **status())
        else:
            wait_until(lambda: first_worker.value and not psutil.pid_exists(first_worker.value))
        run(address, database, number, killed_after_turns)

    # The first worker's groups are trained on first, so that no slow call can make one of them stale.
    @wrap(update, "run")
    def _(run, address):
        rows, first = train(), {"question": {"<": settings.BATCH_ROWS // settings.GROUP_SIZE}}
        wait_until(lambda: rows.count(fields=["reward"], where=first) == settings.BATCH_ROWS)
        run(address)

    # One group is cleared under its worker's hands.
    @wrap(headrace.Batch, "append")
    def _(append, batch, turn, rows, tags, finish, **options):
        append(batch, turn, rows=rows, tags=tags, finish=finish, **options)
        stage, [ids] = multiprocessing.current_process().name, turn["ids"]
        note("turn", key=batch.keys[rows[0]], stage=stage, ids=ids, number=tags["turns"], is_last=finish)
        if tags["question"] == cleared_in_play:
            train().clear(groups=[cleared_in_play])

    # One call lasts until the trainer has gone on so far that the call's group is stale.
    @wrap(game, "grade")
    def _(grade, database, question, text):
        if question == graded_late and late_calls.acquire(block=False):
            rows = train()
            wait_until(lambda: not rows.count(where={"question": question}))
        return grade(database, question, text)

    @wrap(update, "grpo_loss")
    def _(grpo_loss, policy, batch):
        columns = {
            field: column if isinstance(column, list) else column.unbind() for field, column in batch.data.items()
        }
        scored = policy.log_probs(columns["prompt"], columns["ids"], columns["is_sampled"])
        rows = [{field: column[row] for field, column in columns.items()} for row in range(len(batch))]
        rows = [{"key": key, **tag, **row} for key, tag, row in zip(batch.keys, batch.tags, rows, strict=True)]
        note("trained", rows=rows, log_probs=scored)
        return grpo_loss(policy, batch)


def main(folder, questions, *held_up):
    sys.path.insert(0, str(EXAMPLE))
    import game
    import settings

    # With so few words, chance makes some valid calls and right answers.
    game.PEOPLE, game.CITIES = game.PEOPLE[:3], game.CITIES[:2]
    settings.KILLED_AFTER_TURNS = 2
    torch.manual_seed(0)
    text = " ".join([game.PROMPT, *game.PEOPLE, *game.CITIES])
    tiny_models.publish(Path(os.environ["HF_HUB_CACHE"]), text, settings.POLICY_MODEL)
    multiprocessing.get_context = lambda _: forking
    watch(os.open(Path(folder, "events"), os.O_WRONLY | os.O_CREAT | os.O_APPEND), *map(int, held_up))
    sys.argv[1:] = ["--questions", questions]
    runpy.run_path(str(EXAMPLE), run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
