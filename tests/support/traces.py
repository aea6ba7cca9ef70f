"""Making, reading and replaying traces."""

import json

from support.processes import run_command


def write_azure(path, requests):
    """One a second, each with 100 prompt tokens and 10 response tokens: 920 bytes."""
    rows = [f"2024-03-01 {at // 3600:02}:{at // 60 % 60:02}:{at % 60:02}.5,100,10\n" for at in range(requests)]
    path.write_text("TIMESTAMP,ContextTokens,GeneratedTokens\n" + "".join(rows))
    return path


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def replay(*arguments, duration="50ms"):
    """The report of a replay that must succeed."""
    finished = run_command("replay", *map(str, arguments), "--duration", duration, "--json")
    assert finished.returncode == 0, finished.stderr + finished.stdout
    report = json.loads(finished.stdout)
    assert report["errors"] == 0
    return report


def counts(report):
    return {operation: latency["count"] for operation, latency in report["latency_ms_by_operation"].items()}
