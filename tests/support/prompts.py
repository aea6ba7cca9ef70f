"""A made-up prompt set, with the columns of verl's recipes."""

import pyarrow


def prompt_set(count):
    def row(index):
        question = f"Zoë has {index} apples and buys 2 more.\nHow many has she?"
        return {
            "data_source": "arithmetic",
            "prompt": [{"content": "Think first.", "role": "system"}, {"content": question, "role": "user"}],
            "ability": "math",
            "reward_model": {"ground_truth": str(index + 2), "style": "rule"},
            "extra_info": {"index": index, "question": question, "split": "train"},
        }

    return pyarrow.Table.from_pylist([*map(row, range(count))])
