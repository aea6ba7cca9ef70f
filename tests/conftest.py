import os
import secrets
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.processes import Processes  # noqa: E402

_FOLDERS_WITH_RAY = [Path(__file__).parent / folder for folder in ("cluster", "drop_in/on_ray")]


def pytest_itemcollected(item):
    """Has one worker run all tests that share servers: those of a file, or of a folder with a Ray cluster."""
    group = item.path.parent if item.path.parent in _FOLDERS_WITH_RAY else item.path
    if item.config.pluginmanager.hasplugin("xdist"):
        item.add_marker(pytest.mark.xdist_group(str(group.relative_to(Path(__file__).parent))))


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Keeps the tests, and the processes that they start, off the user's settings and token."""
    configuration = tmp_path_factory.mktemp("configuration")
    # Without a token here, one in the temporary folder would be looked for.
    token_file = configuration / "headrace" / "token"
    token_file.parent.mkdir()
    token_file.touch(mode=0o600)
    token_file.write_text(secrets.token_hex(32))
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("HEADRACE_")]:
            patch.delenv(name)
        patch.setenv("XDG_CONFIG_HOME", str(configuration))
        yield


@pytest.fixture
def processes():
    with Processes() as started:
        yield started
