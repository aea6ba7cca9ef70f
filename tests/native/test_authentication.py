import ipaddress
import re
import stat

import psutil
import pytest

import headrace
from support.processes import run_command


@pytest.fixture(autouse=True)
def token_file(tmp_path, monkeypatch):
    """A user who has no token yet, and connects over TCP."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "configuration"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("HEADRACE_TRANSPORT", "tcp")
    return tmp_path / "configuration" / "headrace" / "token"


@pytest.fixture
def guarded():
    with headrace.serve("16M", token="right-secret") as server:
        yield server.address


def assert_admitted(address, **options):
    with headrace.connect(address, **options) as client:
        client.partition("train").put({"x": [1]}, ["a"])
        assert client.partition("train").get(["a"]) == {"x": [1]}


def test_a_wrong_token_is_refused_without_showing_either(guarded):
    with pytest.raises(headrace.AuthenticationError, match="wrong token") as refusal:
        headrace.connect(guarded, token="wrong-secret")
    assert "-secret" not in str(refusal.value)
    assert_admitted(guarded, token="right-secret")


def test_a_missing_token_says_where_to_put_one(guarded, token_file):
    with pytest.raises(headrace.AuthenticationError, match=f"HEADRACE_TOKEN.*{re.escape(str(token_file))}"):
        headrace.connect(guarded)
    assert not token_file.exists()


def test_an_empty_token_is_refused():
    with pytest.raises(headrace.AuthenticationError, match="empty"):
        headrace.serve("16M", token=" ")


def test_the_argument_comes_before_the_variable_and_that_before_the_file(address, guarded, monkeypatch):
    monkeypatch.setenv("HEADRACE_TOKEN", "right-secret")
    assert_admitted(guarded)
    for refusing, token in [(address, None), (guarded, "wrong-secret")]:
        with pytest.raises(headrace.AuthenticationError):
            headrace.connect(refusing, token=token)


def test_the_same_user_on_the_same_host_needs_no_token(guarded, monkeypatch):
    monkeypatch.delenv("HEADRACE_TRANSPORT")
    assert_admitted(guarded)


def test_the_generated_token_is_for_its_owner_only_and_is_kept(address, token_file):
    assert [stat.S_IMODE(path.stat().st_mode) for path in (token_file, token_file.parent)] == [0o600, 0o700]
    token = token_file.read_text()
    assert len(token) >= 32
    assert_admitted(address)
    with headrace.serve("16M") as second:
        assert_admitted(second.address, token=token)


@pytest.mark.parametrize("mode", [0o640, 0o604, 0o620], ids=oct)
def test_a_token_file_open_to_others_is_refused(address, token_file, mode):
    token_file.chmod(mode)
    for call in [headrace.serve, lambda: headrace.connect(address)]:
        with pytest.raises(headrace.AuthenticationError, match="chmod 600"):
            call()


def test_the_command_needs_the_token_too(guarded, monkeypatch):
    monkeypatch.setenv("HEADRACE_TOKEN", "wrong-secret")
    for arguments in [("status", guarded), ("serve", "--join", guarded, "--memory", "16M")]:
        finished = run_command(*arguments)
        assert (finished.returncode, finished.stdout) == (1, "")
        assert "wrong token" in finished.stderr


def test_the_default_listener_is_on_loopback(address):
    listening = [it.laddr for it in psutil.Process().net_connections() if it.status == psutil.CONN_LISTEN]
    [bound] = [it for it in listening if address.endswith(f":{it.port}")]
    assert ipaddress.ip_address(bound.ip).is_loopback
