"""The game: find out where someone is, by asking a SQLite database. Every question has facts of its own."""

import random
import re
import sqlite3
from contextlib import closing
from itertools import pairwise
from pathlib import Path

from settings import MAX_TURNS, SEED

# One token each, so that all prompts have the same length.
VERBS = ["ask", "answer"]
PEOPLE = ["Alice", "Ben", "Carl", "Diana", "Emma", "Frank", "Grace", "Henry", "Jack", "Kate", "Laura", "Mike"]
CITIES = ["Berlin", "Boston", "Cairo", "Dublin", "Lima", "London", "Madrid", "Moscow", "Oslo", "Sydney", "Tokyo"]
PROMPT = "Where is Tom? ask Tom, who says ask Anna, ask Anna, who says Paris, answer Paris.\nWhere is {}?"


def create(database: Path, questions: int) -> None:
    """For each question, make a chain of people who each refer to the next. The last knows the city."""
    chance = random.Random(SEED)
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("CREATE TABLE questions (question INTEGER PRIMARY KEY, person, city)")
        connection.execute("CREATE TABLE facts (question, person, fact, PRIMARY KEY (question, person))")
        for question in range(questions):
            chain, city = chance.sample(PEOPLE, chance.randrange(1, MAX_TURNS)), chance.choice(CITIES)
            facts = [(question, person, f"ask {other}") for person, other in pairwise(chain)]
            connection.executemany("INSERT INTO facts VALUES (?, ?, ?)", [*facts, (question, chain[-1], city)])
            connection.execute("INSERT INTO questions VALUES (?, ?, ?)", (question, chain[0], city))


def prompt(database: Path, question: int) -> str:
    return PROMPT.format(select(database, "SELECT person FROM questions WHERE question = ?", question))


def reply(database: Path, question: int, action: str) -> str:
    """The tool. It has no reply to an answer, which ends the rollout. The model's text is only ever a parameter."""
    match action.split():
        case ["answer", _]:
            return ""
        case ["ask", person]:
            fact = select(database, "SELECT fact FROM facts WHERE question = ? AND person = ?", question, person)
            return f", who says {fact or 'nothing'},"
    return ", which is no action,"


def grade(database: Path, question: int, text: str) -> float:
    answer = re.search(r"answer (\w+)$", text)
    city = select(database, "SELECT city FROM questions WHERE question = ?", question)
    return 1.0 if answer and answer[1] == city else 0.0


def select(database: Path, query: str, *parameters: object) -> str | None:
    with closing(sqlite3.connect(database)) as connection:
        row = connection.execute(query, parameters).fetchone()
    return row[0] if row else None
