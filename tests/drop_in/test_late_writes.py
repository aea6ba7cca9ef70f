"""A put that has timed out leaves nothing in the backend, even if its write lands later."""

import threading

import pytest

import transfer_queue as tq
from headrace import UnavailableError
from support.batches import batch
from support.waiting import PATIENCE, wait_until
from transfer_queue.storage.clients._blobs import BlobClient, BlobStore
from transfer_queue.storage.clients.base import StorageClientFactory
from transfer_queue.storage.managers._versioned import VersionedManager
from transfer_queue.storage.managers.base import StorageManagerFactory


class StallingStore(BlobStore):
    """After `prompt_writes` requests, a write waits to be let through."""

    name = "Stalling"

    @classmethod
    def can_open_here(cls):
        return True

    def __init__(self, settings):
        self.values, self.late_keys, self.prompt_writes = {}, set(), settings["prompt_writes"]
        self.may_land, self.has_landed, self.was_overtaken = (threading.Event() for _ in range(3))

    def write(self, keys, blobs):
        self.prompt_writes -= 1
        if is_late := self.prompt_writes < 0:
            self.late_keys.update(keys)
            self.may_land.wait(PATIENCE)
        self.values.update(zip(keys, blobs, strict=True))
        if is_late:
            self.has_landed.set()

    def read(self, keys, sizes):
        raise NotImplementedError

    def delete(self, keys):
        for key in keys:
            self.values.pop(key, None)
        if self.late_keys.intersection(keys):
            self.was_overtaken.set()

    def close(self):
        pass


@StorageClientFactory.register("StallingClient")
class StallingClient(BlobClient):
    store_class = StallingStore

    def _ask(self, *request):
        """The short timeout is only for what stalls."""
        self._timeout = PATIENCE if self._connection().prompt_writes > 0 else self._settings["timeout"]
        return super()._ask(*request)


@StorageManagerFactory.register("Stalling")
class StallingManager(VersionedManager):
    client_name = "StallingClient"


# A request has at most 1,000 keys.
@pytest.mark.parametrize(("rows", "prompt_writes"), [(2, 0), (2500, 1)])
def test_a_write_that_lands_after_its_timeout_is_cleared(server, rows, prompt_writes):
    tq.init({"backend": {"storage_backend": "Stalling", "Stalling": {"timeout": 0.3, "prompt_writes": prompt_writes}}})
    store = tq.get_client().storage_manager.storage_client._connection()
    with pytest.raises(UnavailableError, match="has not answered"):
        tq.kv_batch_put([str(row) for row in range(rows)], "train", batch(x=[1] * rows))
    # Time for a clear to overtake the write, and then to time out itself.
    store.was_overtaken.wait(0.6)
    store.may_land.set()
    assert store.has_landed.wait(PATIENCE)
    wait_until(lambda: not store.values)
    assert not tq.kv_list().get("train")
