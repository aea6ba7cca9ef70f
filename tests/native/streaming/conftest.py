import pytest

from support.twins import Twin


@pytest.fixture(params=["blocking", "async"])
def train(request, partition):
    """`partition`, through the blocking calls and then through their twins."""
    return partition if request.param == "blocking" else Twin(partition)
