"""The backends' contract, on a user's key-value client."""

from types import SimpleNamespace

import pytest

import support.plug_ins  # noqa: F401
import transfer_queue as tq
from support.backend_contract import *  # noqa: F403


@pytest.fixture
def backend(server, tmp_path):
    settings = {"storage_backend": "Files", "Files": {"parent": str(tmp_path)}}
    config, folder = tq.init({"controller": {"polling_mode": True}, "backend": settings}), tmp_path / "values"
    return SimpleNamespace(
        config=config,
        count=lambda: len(list(folder.iterdir())),
        evict=lambda: [path.unlink() for path in folder.iterdir()],
    )
