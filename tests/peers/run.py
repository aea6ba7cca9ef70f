"""Runs the tests, tutorials and recipes that TransferQueue ships, unchanged, on Headrace."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from isolation import LAUNCHER, execute, loopback_only
from suites import (
    CACHE,
    REPOSITORY,
    SUITES,
    Suite,
    fetch_old_mooncake,
    fetch_original,
    fetch_tied_model,
    fetch_verl,
    fetch_wheel,
    read_exclusions,
)

VERDICTS = ("passed", "failed", "excluded", "skipped")
LOG_TAIL_LINES = 60


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="run only the suites whose names contain one of these")
    parser.add_argument("--python", help="another interpreter, such as one that has the original installed")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for each suite (default: %(default)s)")
    parser.add_argument("--fetch", action="store_true", help="only download what is needed, for a later run offline")
    arguments = parser.parse_args()
    for text in arguments.filters:
        if not any(text in suite.name for suite in SUITES):
            parser.error(f"no suite's name contains {text!r}")
    return arguments


def locate_package(python: str) -> Path:
    with tempfile.TemporaryDirectory() as folder:
        command = [python, "-c", "import transfer_queue; print(transfer_queue.__file__)"]
        found = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, timeout=120)
    if found.returncode:
        sys.exit(f"{python} cannot import transfer_queue")
    return Path(found.stdout.splitlines()[-1]).resolve().parent


def read_report(suite: Suite, report: Path) -> Iterator[tuple[str, str]]:
    """The name and verdict of each test."""
    for case in ElementTree.parse(report).iter("testcase"):
        classes = case.attrib["classname"].partition(Path(suite.path).stem)[2].split(".")[1:]
        notes = {note.tag for note in case}
        verdict = "failed" if notes & {"failure", "error"} else "skipped" if "skipped" in notes else "passed"
        yield "::".join([suite.name, *classes, case.attrib["name"]]), verdict


def run_suite(suite: Suite, python: str, log: Path, timeout: float) -> list[tuple[str, str]]:
    prefix = loopback_only() if suite.backend == "MooncakeStore" else []
    if prefix is None:
        return [(suite.name, "skipped")]
    variables = {"TQ_TEST_BACKEND": suite.backend} if suite.backend else {}
    # The name is short because Ray puts Unix sockets far below it.
    with tempfile.TemporaryDirectory(prefix="", ignore_cleanup_errors=True) as folder:
        file, report = suite.unpack(Path(folder, "peer")), Path(folder, "report.xml")
        test_options = ["-c", os.devnull, f"--rootdir={folder}", f"--junitxml={report}", "--noconftest", "--tb=short"]
        target = [str(file)] if suite.is_script else ["pytest", *test_options, str(file)]
        status = execute([*prefix, python, LAUNCHER, *target], folder, log, timeout, **variables)
        if suite.is_script and status == 0:
            return [(suite.name, "passed")]
        results = list(read_report(suite, report)) if report.exists() else []
    # Failed tests account for status 1, and for nothing else.
    if not results or status != int(any(verdict == "failed" for _, verdict in results)):
        results.append((f"{suite.name} ({'timed out' if status is None else f'exit status {status}'})", "failed"))
    return results


def format_row(name: str, counts: Counter[str], seconds: float) -> str:
    return f"{name:<70}" + "".join(f"{counts[verdict]:>10}" for verdict in VERDICTS) + f"{seconds:>10.0f}"


def main() -> int:
    arguments = parse_arguments()
    chosen = [suite for suite in SUITES if any(text in suite.name for text in arguments.filters or [""])]
    for version in {suite.version for suite in chosen}:
        fetch_wheel(version)
    if arguments.fetch:
        fetch_old_mooncake()
        fetch_original()
        fetch_verl()
        fetch_tied_model()
        return 0

    python = os.path.abspath(shutil.which(arguments.python) or arguments.python) if arguments.python else sys.executable
    package = locate_package(python)
    if not arguments.python and package != REPOSITORY / "python" / "transfer_queue":
        sys.exit(f"transfer_queue comes from {package}, not from this repository; run `make build`")
    print(f"Testing {package}\n\n{'':<70}" + "".join(f"{title:>10}" for title in (*VERDICTS, "seconds")), flush=True)

    exclusions = read_exclusions()
    totals: Counter[str] = Counter()
    failures = []
    began = time.monotonic()
    for suite in chosen:
        log = CACHE / "logs" / ("-".join(filter(None, [suite.version, Path(suite.path).stem, suite.backend])) + ".log")
        log.parent.mkdir(exist_ok=True)
        start = time.monotonic()
        results = [(suite.name, "excluded")]
        if suite.name not in exclusions:
            results = run_suite(suite, python, log, arguments.timeout)
        counts = Counter("excluded" if name in exclusions and got == "failed" else got for name, got in results)
        totals += counts
        print(format_row(suite.name, counts, time.monotonic() - start), flush=True)
        if counts["failed"]:
            failures.append((log, [name for name, got in results if got == "failed" and name not in exclusions]))
    print(format_row("total", totals, time.monotonic() - began))

    for log, names in failures:
        tail = log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:]
        print(f"\nThe end of {log}:", *tail, *(f"FAILED {name}" for name in names), sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
