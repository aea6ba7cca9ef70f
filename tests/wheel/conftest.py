from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--wheel", required=True, type=Path, help="the wheel of Headrace to install")


@pytest.fixture(scope="session")
def wheel(request):
    return request.config.getoption("--wheel").resolve()
