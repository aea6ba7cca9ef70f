"""Teach a small language model to use a tool over several turns, with asynchronous GRPO."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import game
from settings import KILLED_AFTER_TURNS, POLICY_MODEL, QUESTIONS, ROW_LIMIT
from stages import download_models, running_stages

import headrace


def run(address: str, database: Path, questions: int) -> None:
    with headrace.connect(address) as client:
        train = client.partition("train")
        train.set_limit(rows=ROW_LIMIT)  # a new question waits until older ones have left
        train.set_lifetime(tasks=["update"])  # and they leave once they have been trained on
    stages = {
        "prompts": (address, database, questions),
        "rollout 1": (address, database, 1, KILLED_AFTER_TURNS),
        "rollout 2": (address, database, 2, None),
        "reward": (address, database),
        "update": (address,),
    }
    with running_stages(stages, may_be_killed="rollout 1"):
        pass  # each stage ends by itself, after the last question


def main() -> None:
    parser = argparse.ArgumentParser(prog="python examples/agent", description=__doc__)
    parser.add_argument("--questions", type=int, default=QUESTIONS, help="questions to ask (default: %(default)s)")
    questions = parser.parse_args().questions
    if questions < 1:
        parser.error("--questions must be at least 1")

    os.environ.pop("HEADRACE_DATA_DIR", None)  # this example starts afresh; examples/grpo shows how to resume
    download_models(POLICY_MODEL)
    with tempfile.TemporaryDirectory() as folder, headrace.serve(memory="1GiB") as server:
        database = Path(folder, "facts.sqlite")
        game.create(database, questions)
        run(server.address, database, questions)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
