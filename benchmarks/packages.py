"""Runs a benchmark on another `headrace` package, such as a release's."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import headrace

OWN = Path(headrace.__file__).parents[1]


def add_beside_option(parser: argparse.ArgumentParser) -> None:
    explanation = "also measure the package `headrace` in each of these folders"
    parser.add_argument("--beside", type=_folder, nargs="+", default=[], metavar="FOLDER", help=explanation)


def run_once(folder: Path, script: str, *options: str) -> Any:
    """What the script prints with `--once`, which is JSON."""
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, script, "--once", *options]
    return json.loads(subprocess.check_output(command, env={**os.environ, "PYTHONPATH": path}))


def _folder(text: str) -> Path:
    if not Path(text, "headrace").is_dir():
        raise argparse.ArgumentTypeError(f"{text} has no package `headrace`")
    return Path(text)
