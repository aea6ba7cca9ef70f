"""The same seeded calls give the same results on the original and on Headrace."""

import os
import pickle
import sys
import tempfile
from pathlib import Path

import pytest

from peers.differential.differences import comparable
from peers.differential.outcomes import agree
from peers.differential.plan import RESERVED_IDS, SEEDS
from peers.isolation import LAUNCHER, execute
from peers.suites import REPOSITORY
from support.waiting import in_background

SECONDS_MAX = 900
pytestmark = pytest.mark.timeout(2 * SECONDS_MAX)


def play(package_folder):
    script = Path(__file__).parent / "differential" / "play.py"
    # The name is short because Ray puts Unix sockets far below it.
    with tempfile.TemporaryDirectory(prefix="", ignore_cleanup_errors=True) as folder:
        log, result = Path(folder, "log"), Path(folder, "result")
        search_path = os.pathsep.join(map(str, [package_folder, REPOSITORY / "tests"]))
        command = [sys.executable, LAUNCHER, str(script), str(result)]
        variables = {"PYTHONPATH": search_path, "TQ_PRE_ALLOC_SAMPLE_NUM": str(RESERVED_IDS)}
        status = execute(command, folder, log, SECONDS_MAX, **variables)
        assert status == 0, log.read_text(errors="replace")[-5000:]
        package, transcripts = pickle.loads(result.read_bytes())
    assert Path(package).is_relative_to(package_folder)
    return transcripts


@pytest.fixture(scope="module")
def transcripts(original):
    plays = [in_background(play, folder) for folder in (original, REPOSITORY / "python")]
    return [finished.result() for finished in plays]


@pytest.mark.parametrize(("kind", "seed"), [(kind, seed) for kind, seeds in SEEDS.items() for seed in seeds])
def test_results_agree(transcripts, kind, seed):
    expected, actual = (played[kind, seed] for played in transcripts)
    assert expected
    for step, (theirs, ours) in enumerate(zip(expected, actual, strict=True)):
        assert ours.call == theirs.call
        is_alike = agree(comparable(theirs.outcome), comparable(ours.outcome))
        assert is_alike, f"call {step}, {ours.call}{ours.arguments}:\n{theirs.outcome} became\n{ours.outcome}"
