import pytest

from support.twins import Twin


@pytest.fixture
def path(tmp_path):
    return tmp_path / "step.headrace"


@pytest.fixture(params=["blocking", "async"])
def saver(request, client):
    """The client, with each form of its calls."""
    return client if request.param == "blocking" else Twin(client)
