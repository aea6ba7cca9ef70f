"""Prints figures beside their targets."""

from collections.abc import Iterable
from statistics import median


def spread(values: Iterable[float], form: str = ".2f") -> str:
    values = list(values)
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def judge(figures: str, target: str, is_met: bool) -> bool:
    print(f"{figures}; target {target}: {'met' if is_met else 'MISSED'}", flush=True)
    return is_met


def compare(ours: list[float], theirs: list[float], least: float) -> bool:
    """For speeds, one of each side in each round."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return judge(f"  ratio within a round {spread(ratios)}", f"at least {least}", median(ratios) >= least)
