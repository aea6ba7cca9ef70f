"""Runs a benchmark on another `headrace` package, such as a release's."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import headrace

OWN = Path(headrace.__file__).parents[1]


def add_options(parser: argparse.ArgumentParser) -> None:
    explanation = "also measure the package `headrace` in each of these folders"
    parser.add_argument("--beside", type=_folder, nargs="+", default=[], metavar="FOLDER", help=explanation)
    parser.add_argument("--once", action="store_true", help="print one round of this package as JSON")


def run_on_each(beside: Sequence[Path], script: str, *options: str) -> list[Any]:
    """The JSON that the script prints with `--once`, for this package and then for the others."""
    return [_run_once(folder, script, *options) for folder in [OWN, *beside]]


def _run_once(folder: Path, script: str, *options: str) -> Any:
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, script, "--once", *options]
    return json.loads(subprocess.check_output(command, env={**os.environ, "PYTHONPATH": path}))


def print_table(title: str, beside: Sequence[Path], figures: Sequence[dict[str, str]]) -> None:
    """`figures` are this package's, and then those of the others, which may lack some."""
    print(f"| {title} | {' | '.join(['This package', *map(str, beside)])} |\n|---|{'---|' * len(figures)}")
    for name in figures[0]:
        print(f"| {name} | {' | '.join(package.get(name, '') for package in figures)} |")


def median_figures(rounds: Sequence[Sequence[dict[str, float]]]) -> list[dict[str, float]]:
    """For each package, of its figures in each round."""
    return [{name: median(it[name] for it in own) for name in own[0]} for own in zip(*rounds, strict=True)]


def in_whole_numbers(figures: dict[str, float]) -> dict[str, str]:
    return {name: f"{value:,.0f}" for name, value in figures.items()}


def _folder(text: str) -> Path:
    if not Path(text, "headrace").is_dir():
        raise argparse.ArgumentTypeError(f"{text} has no package `headrace`")
    return Path(text)
