import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from tensordict import TensorDict
from torch.utils.data import IterableDataset, get_worker_info

from headrace import DeadlineError, _codec, _running

from .._backends.relay import IS_GUEST
from .._wiring.configuration import number_from_environment
from ..client import TransferQueueClient
from ..metadata import BatchMeta

# However fast rows arrive, an idle dataset asks no more often than this.
_FETCH_PERIOD_MIN = 0.002
_NO_ITEM = object()


def default_fetch_batch_fn(
    tq_client: TransferQueueClient,
    data_fields: list[str],
    batch_size: int,
    partition_id: str,
    task_name: str,
    sampling_config: dict[str, Any],
    batch_index: int,
) -> tuple[Any, BatchMeta]:
    """The data is `None` if there are no rows yet."""
    config = {**sampling_config, "batch_index": batch_index, "partition_id": partition_id}
    meta = tq_client.get_meta(
        data_fields=data_fields,
        batch_size=batch_size,
        partition_id=partition_id,
        task_name=task_name,
        sampling_config=config,
    )
    return tq_client.get_data(meta) if meta.size else None, meta


def chunk_batch_fn(td: Any, batch_meta: BatchMeta, micro_batch_size: int = 1) -> list[tuple[Any, BatchMeta]]:
    """Cut the data and its metadata alike into runs of `micro_batch_size` rows. The last may be shorter."""
    if not isinstance(td, TensorDict):
        raise TypeError(f"expected a TensorDict, not {type(td).__name__}")
    if not td.batch_size:
        raise ValueError("the TensorDict must have at least one batch dimension")
    size = td.batch_size[0]
    if not isinstance(micro_batch_size, int) or micro_batch_size < 1:
        raise ValueError(f"micro_batch_size must be a positive integer, not {micro_batch_size!r}")
    if micro_batch_size > size:
        raise ValueError(f"micro_batch_size ({micro_batch_size}) exceeds total batch size ({size})")
    runs = [slice(start, min(start + micro_batch_size, size)) for start in range(0, size, micro_batch_size)]
    return list(zip(_cut(td, runs), [batch_meta[run] for run in runs], strict=True))


def _cut(batch: Any, runs: list[slice]) -> list[Any]:
    columns = {field: _cut_column(column, runs) for field, column in batch.items()}
    return [
        TensorDict(
            {field: pieces[index] for field, pieces in columns.items()}, (run.stop - run.start, *batch.batch_size[1:])
        )
        for index, run in enumerate(runs)
    ]


def _cut_column(column: Any, runs: list[slice]) -> list[Any]:
    if type(column) is TensorDict:
        return _cut(column, runs)
    if not (isinstance(column, torch.Tensor) and column.is_nested):
        return [column[run] for run in runs]
    rows, axis = list(_codec.nested_rows(column)), _codec.ragged_axis(column)
    return [_codec.strided(rows[run]) if axis is None else _codec.pack_tensors(rows[run], axis=axis) for run in runs]


class StreamingDataset(IterableDataset[Any]):
    """Fetches batches for one data-parallel rank, and yields them as `(data, metadata)` micro-batches.

    `config` is what the creating `init` returned. The dataset makes its own client from it, so it works in loader
    workers, with no Ray; only a loader's first worker fetches. Fetched batches stay in `buffer` until `step`.
    """

    # The rest of the batch that is being played, with which the next loop begins.
    _unplayed: Iterator[Any] = iter(())

    def __init__(
        self,
        config: Any,
        batch_size: int,
        micro_batch_size: int,
        data_fields: list[str],
        partition_id: str,
        task_name: str,
        dp_rank: int,
        should_check_consumption_status: bool = False,
        fetch_batch_fn: Callable[..., Any] | None = None,
        process_batch_fn: Callable[..., Any] | None = None,
    ) -> None:
        if micro_batch_size < 1:
            raise ValueError(f"micro_batch_size must be at least 1, not {micro_batch_size}")
        if not data_fields:
            raise ValueError("data_fields must name at least one field")
        if dp_rank < 0:
            raise ValueError(f"dp_rank must be greater than or equal to 0, not {dp_rank}")
        self.config = config
        self.batch_size = batch_size
        self.micro_batch_size = micro_batch_size
        self.data_fields = data_fields
        self.partition_id = partition_id
        self.task_name = task_name
        self.dp_rank = dp_rank
        self.should_check_consumption_status = should_check_consumption_status
        self.fetch_batch_fn = fetch_batch_fn or default_fetch_batch_fn
        self.process_batch_fn = process_batch_fn or chunk_batch_fn
        self.sampling_config = {"dp_rank": dp_rank, "task_name": task_name}
        self.buffer: list[tuple[Any, BatchMeta]] = []
        self.batch_index = 0
        self._tq_client: TransferQueueClient | None = None

    def __iter__(self) -> Iterator[Any]:
        # Copies in several workers would ask for the same batch indexes. Nor can they share the batches out: a loader
        # takes from its workers in turn, so one that waits for rows would hold back those that the others have.
        if (worker := get_worker_info()) is not None and worker.id > 0:
            return
        client = self._tq_client = self._tq_client or self._create_client()
        version = None
        while True:
            if (item := next(self._unplayed, _NO_ITEM)) is not _NO_ITEM:
                yield item
            elif self.batch_index < len(self.buffer):
                data, meta = self.buffer[self.batch_index]
                self._unplayed = iter(self.process_batch_fn(data, meta, micro_batch_size=self.micro_batch_size))
                self.batch_index += 1
            elif self.should_check_consumption_status and client.check_consumption_status(
                self.task_name, self.partition_id
            ):
                if not self._fetch_kept(client):
                    return
            elif not self._fetch(client):
                version = self._wait_for_change(client, version)

    def reset(self) -> None:
        """Play the buffered batches again."""
        self.batch_index, self._unplayed = 0, iter(())

    def step(self, partition_id: str) -> None:
        """Drop the buffered batches, and go on to another partition."""
        self.buffer, self.partition_id = [], partition_id
        self.reset()

    def __getstate__(self) -> dict[str, Any]:
        # A generator cannot be pickled.
        unplayed = list(self._unplayed)
        self._unplayed = iter(unplayed)
        return {**vars(self), "_tq_client": None, "_unplayed": iter(unplayed)}

    def _create_client(self) -> TransferQueueClient:
        client = TransferQueueClient(f"StreamingDataset_{os.getpid()}", self.config["controller"]["zmq_info"])
        backend = self.config["backend"]["storage_backend"]
        block = self.config["backend"][backend]
        # A loader's workers end with each epoch, so they must not hold a share of the values.
        client.initialize_storage_manager(backend, {**block, IS_GUEST: True} if backend == "MooncakeStore" else block)
        return client

    def _fetch(self, client: TransferQueueClient) -> bool:
        data, meta = self.fetch_batch_fn(
            tq_client=client,
            data_fields=self.data_fields,
            batch_size=self.batch_size,
            partition_id=self.partition_id,
            task_name=self.task_name,
            sampling_config=self.sampling_config,
            batch_index=self.batch_index,
        )
        if data is not None:
            self.buffer.append((data, meta))
        return data is not None

    def _fetch_kept(self, client: TransferQueueClient) -> bool:
        """Rows count as consumed once any process of the rank has them, and the sampler keeps them for the others."""
        # A user's function may wait for rows, or for other processes, so it is not called once all are consumed.
        if self.fetch_batch_fn is not default_fetch_batch_fn:
            return False
        if self.config["controller"].get("polling_mode"):
            return self._fetch(client)
        config = {**self.sampling_config, "batch_index": self.batch_index, "partition_id": self.partition_id}
        wanted = self.data_fields, self.batch_size, self.partition_id, self.task_name
        try:
            meta = _running.run(client._operations.fetch(*wanted, config, timeout=0))
        except DeadlineError:
            return False
        if meta:
            self.buffer.append((client.get_data(meta), meta))
        return bool(meta)

    def _wait_for_change(self, client: TransferQueueClient, version: int | None) -> int:
        """The wait is bounded, since a custom `fetch_batch_fn` may depend on more than the partition."""
        longest = number_from_environment("TQ_STREAMING_DATASET_EMPTY_BATCH_SLEEP_INTERVAL")
        time.sleep(_FETCH_PERIOD_MIN)
        return int(
            client._operations.sampling.watch(self.partition_id, version, 1 if longest is None else longest).wait()
        )
