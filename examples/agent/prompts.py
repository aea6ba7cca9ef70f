"""Prompts: open a group of rollouts for each question. They share one stored prompt."""

import math
from pathlib import Path

import game
from settings import GROUP_SIZE, POLICY_MODEL
from transformers import AutoTokenizer

import headrace


def run(address: str, database: Path, questions: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained(POLICY_MODEL)

    with headrace.connect(address) as client:
        train, prompts = client.partition("train"), client.partition("prompts")
        for question in range(questions):
            key = str(question)
            prompts.put({"prompt": tokenizer(game.prompt(database, question), return_tensors="pt").input_ids}, [key])
            train.link(
                [f"{key}-{number}" for number in range(GROUP_SIZE)],
                ["prompt"],
                to=key,
                partition=prompts,
                groups=[question] * GROUP_SIZE,
                # `version` is that of the oldest weights that have played a turn, and none have yet.
                tags={"question": question, "turns": 0, "version": math.inf},
                timeout=600,  # for the partition's limit
            )
            prompts.clear([key])  # the bytes stay until the group's last row has gone
        train.seal()  # the other stages end once they have had every row
