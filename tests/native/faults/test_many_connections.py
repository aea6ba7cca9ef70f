import re
import subprocess
import sys
from pathlib import Path

from support.waiting import PATIENCE

BENCHMARK = Path(__file__).parents[3] / "benchmarks" / "connections.py"


def test_hundreds_of_connections_are_served_and_cost_little_when_idle():
    command = [sys.executable, BENCHMARK, "--connections", "600"]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    results = re.findall(r"^(\w+): (\d+) connections .* ([\d.]+) KiB", finished.stdout, re.MULTILINE)
    assert [transport for transport, _, _ in results] == ["shm", "tcp"]
    assert all(int(count) >= 600 and 0 < float(kibibytes) <= 64 for _, count, kibibytes in results)
