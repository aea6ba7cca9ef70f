"""The wheel at work beside TransferQueue, outside the checkout. Torch and Ray are borrowed, not installed again."""

import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest

from peers.isolation import LAUNCHER, execute
from peers.suites import ORIGINAL_VERSION, fetch_wheel
from support.environments import Environment
from support.installers import Installer


@pytest.fixture(scope="module")
def environment(tmp_path_factory, wheel):
    environment = Environment(tmp_path_factory.mktemp("environment"))
    Installer("uv", environment).install("--no-deps", wheel)
    with zipfile.ZipFile(fetch_wheel(ORIGINAL_VERSION)) as original:
        original.extractall(environment.packages)
    environment.borrow_packages()
    return environment


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("launcher", "script"), [([], "job.py"), ([LAUNCHER], "ray_job.py")])
def test_a_job_runs(environment, launcher, script):
    # The name is short because Ray puts Unix sockets far below it.
    with tempfile.TemporaryDirectory(prefix="", ignore_cleanup_errors=True) as folder:
        command = [environment.python, *launcher, shutil.copy(Path(__file__).with_name(script), folder)]
        log = Path(folder, "log")
        status = execute(command, folder, log, 600, PYTHONPATH="", RAY_raylet_start_wait_time_s="120")
        assert status == 0, log.read_text()
