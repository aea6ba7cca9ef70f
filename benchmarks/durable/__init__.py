"""The parts of `durability.py`. Each has `ROUNDS`, and a `run` that returns whether its targets are met."""
