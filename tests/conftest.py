import os
import secrets

import pytest

pytest.register_assert_rewrite("support")

from support.processes import Processes  # noqa: E402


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
