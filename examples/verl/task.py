"""The task: go on from a prompt with as many digits as possible."""

import itertools
import json
from pathlib import Path

THINGS = "ships trees books birds cars songs roads farms games doors lakes rooms towns bikes shops films"
PLACES = "Paris London Tokyo Berlin Madrid Rome Cairo Sydney Boston Delhi Moscow Dublin Vienna Chicago Toronto Seoul"
PROMPTS = [f"The number of {thing} in {place} is" for thing, place in itertools.product(THINGS.split(), PLACES.split())]
# A power of two, so that the mean of a group's rewards is exact in any order.
DIGITS_MAX = 16


def write_prompts(path: Path) -> None:
    with path.open("w") as file:
        for index, prompt in enumerate(PROMPTS):
            row = {"prompt": [{"role": "user", "content": prompt}], "extra_info": {"index": index}}
            print(json.dumps({**row, "data_source": "digits", "reward_model": {"ground_truth": ""}}), file=file)


def compute_score(solution_str: str, **_: object) -> float:
    return min(sum(character.isdigit() for character in solution_str), DIGITS_MAX) / DIGITS_MAX
